"""Compiles a solver with the options that suit a loop of many small operations."""

import functools
from collections.abc import Callable
from typing import Any

import jax

Function = Callable[..., Any]

CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # Operations run in order: handing a small one to another thread costs more than doing it.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # The kernel library gets products alone: its sums over a short axis are many times slower.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def compiled(*static: str) -> Callable[[Function], Function]:
    """`jax.jit` with CPU_OPTIONS, unless this release of XLA refuses them."""

    def decorate(function: Function) -> Function:
        plain = jax.jit(function, static_argnames=static)
        tuned = jax.jit(function, static_argnames=static, compiler_options=CPU_OPTIONS)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return (tuned if _accepted() else plain)(*args, **kwargs)

        return call

    return decorate


@functools.cache
def _accepted() -> bool:
    try:
        jax.jit(lambda: 0, compiler_options=CPU_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
