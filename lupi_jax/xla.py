"""Compiler options that make this package's code faster."""

import functools
from typing import Any

import jax

CPU_OPTIONS = (
    # XLA stops at 256 bits even where there is AVX-512.
    ("xla_cpu_prefer_vector_width", 512),
    # Operations run in order, and so reuse their buffers early.
    ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"),
)


def compiler_options(**for_cpu: Any) -> dict[str, Any]:
    """The options for the backend in use. A CPU also gets those that are given."""
    if jax.default_backend() != "cpu":
        return {}
    options = (*CPU_OPTIONS, *for_cpu.items())
    return dict(options) if _accepted(options) else {}


@functools.cache
def _accepted(options: tuple[tuple[str, Any], ...]) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases.
        return False
    return True
