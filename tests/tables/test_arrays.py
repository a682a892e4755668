import numpy as np
import pyarrow as pa
import pytest

from lupi_jax.tables.arrays import to_mask, to_numpy


@pytest.mark.parametrize("missing", [0, 0.3, 1])
def test_any_slice_converts_as_arrow_converts_it(missing):
    rng = np.random.default_rng(0)
    values, null = rng.normal(size=40), rng.random(40) < missing
    numbers, flags = pa.array(values, mask=null), pa.array(values > 0, mask=null)
    for start, length in [(0, 40), (40, 0), *rng.integers(20, size=(30, 2))]:
        part, marks = numbers.slice(start, length), flags.slice(start, length)
        np.testing.assert_array_equal(to_numpy(part, np.float64, 9), part.fill_null(9).to_numpy())
        assert to_mask(marks).tolist() == marks.fill_null(False).to_pylist()
