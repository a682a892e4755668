import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from lupi_jax.nn.rows import row_max, row_sum


@pytest.mark.parametrize("shape", [(8,), (3, 7), (2, 3, 40)])
def test_rows_are_summed_and_searched_whole(shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    np.testing.assert_array_equal(jax.jit(row_max)(x), x.max(-1))
    np.testing.assert_allclose(jax.jit(row_sum)(x), x.sum(-1), atol=1e-5)
    slope = jax.jit(jax.grad(lambda x: (row_sum(x) ** 2).sum()))(x)
    np.testing.assert_allclose(slope, 2 * x.sum(-1, keepdims=True) + 0 * x, atol=1e-5)


@pytest.mark.four_devices
@pytest.mark.parametrize("spec", [P("devices"), P(None, "devices")])
def test_rows_may_be_sharded_either_way(spec):
    x = np.arange(96, dtype="f").reshape(4, 24)
    with jax.set_mesh(jax.make_mesh((4,), ("devices",), axis_types=(AxisType.Explicit,))):
        np.testing.assert_array_equal(jax.jit(row_sum)(jax.device_put(x, spec)), x.sum(-1))
