"""Compiles a solver with the options that suit a loop of many small operations."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from lupi_jax.xla import compiler_options

# The kernel library gets products alone: its sums over a short axis are many times slower.
_PRODUCTS_ALONE = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}


def compiled(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with those options, chosen at the first call because that starts JAX."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def jitted() -> Callable[..., Any]:
            options = compiler_options(cpu=_PRODUCTS_ALONE)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        return functools.wraps(function)(lambda *args, **kwargs: jitted()(*args, **kwargs))

    return decorate
