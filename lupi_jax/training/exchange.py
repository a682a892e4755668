"""From each device's gradient to the one clipped sum that every device then applies."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from lupi_jax.nn import products
from lupi_jax.xla import apart

CLIP_NORM = 5.0
_PARTS = 8


def swaps(devices: int, dtype: str | None) -> bool:
    """Whether the devices swap rounded gradients. For two cores that halves the traffic."""
    return devices == 2 and products.is_cpu_half(dtype)


def clipped_sum(grads: Any, axes: tuple[str, ...], swap: bool) -> Any:
    """The sum of the gradients of the devices of `axes`, with a norm of at most `CLIP_NORM`."""
    total, norm = (_swapped if swap else _summed)(grads, axes)
    # Optax's clipping divides each entry, which XLA does in a pass of its own.
    return optax.tree.scale(CLIP_NORM / jnp.maximum(norm, CLIP_NORM), total)


def _summed(grads: Any, axes: tuple[str, ...]) -> tuple[Any, Float[Array, ""]]:
    # The devices wait for each other once for each array that they sum, so there is only one.
    joined, split = ravel_pytree(grads) if axes else (grads, lambda tree: tree)
    joined = jax.lax.psum(joined, axes)
    return split(joined), optax.tree.norm(joined)


def _swapped(grads: Any, axes: tuple[str, ...]) -> tuple[Any, Float[Array, ""]]:
    """Each device rounds its own gradient too, so both get the same sum, to the bit."""
    filled = grads, jnp.zeros(-optax.tree.size(grads) % _PARTS)
    mine, split = ravel_pytree(apart(jax.tree.map(products.to_bits, filled)))
    both = mine, jax.lax.ppermute(mine, axes, [(0, 1), (1, 0)])

    def add(first: Array, second: Array) -> Array:
        return products.from_bits(first) + products.from_bits(second)

    # The sum is never stored: the optimiser's loops add as they read, and so does this one.
    parts = map(add, *(jnp.split(bits, _PARTS) for bits in apart(both)))
    squares = apart(sum(part**2 for part in parts))
    return jax.tree.map(add, *map(split, both))[0], jnp.sqrt(jnp.sum(squares))
