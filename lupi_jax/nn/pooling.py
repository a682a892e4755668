"""The sum and the maximum of padded sequences over time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lupi_jax.nn.products import widen
from lupi_jax.xla import apart

States = Float[Array, "time batch units"]
Real = Bool[Array, "time batch 1"]
Pooled = tuple[Float[Array, "batch units"], Float[Array, "batch units"]]


def sum_and_max(states: States, real: Real) -> Pooled:
    """Both over the steps that are `real`. The maximum of none is -inf."""
    if jax.default_backend() == "cpu":
        total, peak = apart(_in_one_pass(widen(states), real))
        return total.astype(states.dtype), peak.astype(states.dtype)
    return jnp.where(real, states, 0).sum(0), jnp.where(real, states, -jnp.inf).max(0)


def _fold(states: States, real: Real) -> tuple[Pooled, Int[Array, "batch units"]]:
    """The sum and the maximum, and the first step that has the maximum."""

    def step(so_far: tuple[Pooled, Array], now: tuple) -> tuple[tuple[Pooled, Array], None]:
        ((total, peak), at), (state, is_real, time) = so_far, now
        higher = jnp.where(is_real, jnp.maximum(peak, state), peak)
        total += jnp.where(is_real, state, 0)
        return ((total, higher), jnp.where(higher > peak, time, at)), None

    # Under shard_map, the start must vary over the axes of both arguments.
    zeros = jnp.zeros_like(states[0] * real[0])
    start = (zeros, zeros - jnp.inf), zeros.astype(int) - 1
    return jax.lax.scan(step, start, (states, real, jnp.arange(len(states))))[0]


@jax.custom_jvp
def _in_one_pass(states: States, real: Real) -> Pooled:
    """On a CPU, XLA would write four masked copies of `states` for the value and its gradient."""
    return _fold(states, real)[0]


@_in_one_pass.defjvp
def _tangents(primals: tuple[States, Real], tangents: tuple) -> tuple[Pooled, tuple]:
    (pooled, at), real = _fold(*primals), primals[1]
    highest = jnp.arange(len(real))[:, None, None] == at
    return pooled, tuple(jnp.where(mask, tangents[0], 0).sum(0) for mask in (real, highest))
