"""Compiles a solver with the options that suit a loop of many small operations."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from lupi_jax.xla import compiler_options

_ON_CPU = {
    # The kernel library gets products alone: its sums over a short axis are many times slower.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # The first pass fills whole arrays with constants before a loop, which then has to read them.
    # The second makes several operations of each sum.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion,tree_reduction_rewriter",
}


def compiled(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with those options, chosen at the first call because that starts JAX."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def jitted() -> Callable[..., Any]:
            options = compiler_options(cpu=_ON_CPU)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        return functools.wraps(function)(lambda *args, **kwargs: jitted()(*args, **kwargs))

    return decorate
