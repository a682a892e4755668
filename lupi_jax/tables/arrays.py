"""Arrow arrays to and from NumPy.

`Array.to_numpy` and `pyarrow.array` import pandas, which would slow every cold prediction.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def to_numpy(array: pa.Array, dtype: type[np.generic], null: Any = 0) -> np.ndarray:
    """The values of an array whose items are laid out as `dtype`, with `null` for each null."""
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(_bits(array, 0), values, null) if array.null_count else values


def to_mask(array: pa.Array) -> np.ndarray:
    """A boolean array's values, with False for each null."""
    if not len(array):
        return np.empty(0, bool)
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    """One of the array's bitmaps. The first says which items are not null."""
    skipped, first = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[skipped:]
    return np.unpackbits(packed, count=first + len(array), bitorder="little")[first:].view(bool)


def to_arrow(values: np.ndarray | Sequence[str]) -> pa.Array:
    """An Arrow array of NumPy integers or floats, or of strings."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        data = pa.py_buffer(np.ascontiguousarray(values))
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])
    encoded = [text.encode() for text in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
