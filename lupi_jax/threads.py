"""Work on threads, and how many to use: a pool's, and BLAS's on small matrices."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from threadpoolctl import ThreadpoolController

LEAST_THREADED_SIDE = 4000


def cores() -> int:
    """The CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_ahead[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int, pending: int
) -> Generator[R]:
    """`map` on threads, in order. The consumer's thread draws items, at most `pending` ahead.

    An error, or closing it, waits for the work on the items that it has drawn.
    """
    queue = collections.deque[Future[R]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            queue.append(pool.submit(function, item))
            if len(queue) >= pending:
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()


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
