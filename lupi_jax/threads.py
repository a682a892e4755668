"""How many threads to use: a pool's, and BLAS's on small matrices."""

import contextlib
import functools
import os

from threadpoolctl import ThreadpoolController

LEAST_THREADED_SIDE = 4000


def cores() -> int:
    """The CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded to be found.

    return ThreadpoolController().select(user_api="blas")


def blas_threads(side: int) -> contextlib.AbstractContextManager:
    """A scope for work on matrices of this side.

    On small ones, BLAS's spinning threads gain nothing, and compete with XLA's: on a busy machine
    that makes a fit tens of times slower.
    """
    if side >= LEAST_THREADED_SIDE:
        return contextlib.nullcontext()
    return _controller().limit(limits=1)
