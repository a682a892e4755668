"""Support for arrays that explicit mesh axes shard, which `jax.make_mesh` makes by default.

On such axes JAX refuses a sum over the batch in a hand-written gradient, and a table of the batch
against itself. Without them, nothing here changes the computation.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, reshard
from jaxtyping import Array, Float


def spec_of(x: Array) -> tuple[Any, ...]:
    """For each axis of `x`, the explicit mesh axes that shard it, or None."""
    return jax.typeof(x).sharding.spec.partitions


def call_sharded(spec: Sequence[Any], function: Callable[..., Array], *args: Any) -> Array:
    """`function(*args)`, with its result sharded by `spec` and the rest left to the compiler."""
    for x in jax.tree.leaves(args):
        if any(spec_of(x)):
            result = _sharding(x, spec)
            return auto_axes(function, axes=result.mesh.explicit_axes, out_sharding=result)(*args)
    return function(*args)


def gathered_for(
    left: Float[Array, "*batch m width"], right: Float[Array, "*batch n width"]
) -> Float[Array, "*batch n width"]:
    """`right`, with all of its rows on each device if those of `left` are sharded too."""
    *batch, rows, columns = spec_of(right)
    if rows and spec_of(left)[-2]:
        return reshard(right, _sharding(right, (*batch, None, columns)))
    return right


def _sharding(x: Array, spec: Sequence[Any]) -> NamedSharding:
    return NamedSharding(jax.typeof(x).sharding.mesh, PartitionSpec(*spec))
