"""Sums and maxima of long rows, without writing out the array that they are of.

On a CPU, XLA hands reductions to a library, and so first stores what elementwise work leads up to
them. Here that work ends in one loop that also folds each row to an eighth of its length.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.nn.sharding import spec_of
from lupi_jax.xla import apart

_PARTS = 8


def _folded(join: Callable, x: Float[Array, "*rows n"]) -> Float[Array, "*rows m"]:
    length, sharded = x.shape[-1], spec_of(x)[-1] is not None
    if jax.default_backend() != "cpu" or sharded or not isinstance(length, int) or length % _PARTS:
        return x
    return apart(functools.reduce(join, jnp.split(x, _PARTS, -1)))


def row_max(x: Float[Array, "*rows n"]) -> Float[Array, "*rows"]:
    """`x.max(-1)`."""
    return _folded(jnp.maximum, x).max(-1)


@jax.custom_jvp
def row_sum(x: Float[Array, "*rows n"]) -> Float[Array, "*rows"]:
    """`x.sum(-1)`."""
    return _folded(jnp.add, x).sum(-1)


row_sum.defjvps(lambda tangent, *_: tangent.sum(-1))
