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
    return np.where(to_mask(array.is_valid()), values, null) if array.null_count else values


def to_mask(array: pa.Array) -> np.ndarray:
    """A boolean array's values, with False for each null."""
    return to_numpy(array.cast(pa.uint8()), np.uint8).astype(bool)


def to_arrow(values: np.ndarray | Sequence[str]) -> pa.Array:
    """An Arrow array of NumPy integers or floats, or of strings."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        data = pa.py_buffer(np.ascontiguousarray(values))
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])
    encoded = [text.encode() for text in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
