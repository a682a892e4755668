"""Examples that stay on the devices, so that a batch need only say which of them it holds."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Int32
from numpy.typing import DTypeLike

from lupi_jax.training.devices import Layout, sum_over_hosts

_ALIGNMENT = 64  # A CPU device reads such a NumPy array where it lies, and copies any other.
_SHARE_OF_MEMORY = 0.25


class Rows(NamedTuple):
    """Stands, in a batch's data, for these rows of every array of the table."""

    places: Int32[Any, "..."]


def look_up(data: Any, table: Any) -> Any:
    """`data` with each `Rows` replaced by those rows, in NumPy or in JAX."""

    def fill(part: Any) -> Any:
        return jax.tree.map(lambda x: x[part.places], table) if isinstance(part, Rows) else part

    return jax.tree.map(fill, data, is_leaf=lambda part: isinstance(part, Rows))


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that CPU devices share with the host. They take no memory until they are written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def keep_on_devices(table: Any, layout: Layout) -> Any:
    """Gives each device its host's whole table. None if some host's devices have no room for it."""
    if sum_over_hosts(np.array([not _fits(table, layout.mesh.local_devices[0])])).any():
        return None
    sharding = NamedSharding(layout.mesh, PartitionSpec(*layout.data_axes))
    shards = layout.mesh.shape["data"]

    def put(x: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback((shards * len(x), *x.shape[1:]), sharding, lambda _: x)

    return jax.tree.map(put, table)


def _fits(table: Any, device: Any) -> bool:
    if device.platform == "cpu":  # Without sharing, every core would hold a copy.
        probe = zeros((_ALIGNMENT,), np.float32)
        return jax.device_put(probe, device).unsafe_buffer_pointer() == probe.ctypes.data
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    return sum(x.nbytes for x in jax.tree.leaves(table)) <= _SHARE_OF_MEMORY * memory
