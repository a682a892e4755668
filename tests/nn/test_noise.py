import jax.numpy as jnp
import numpy as np
from scipy import stats

from lupi_jax.nn import noise

SEEDS = np.arange(2000, dtype=np.uint32)


def test_draws_are_uniform_independent_and_the_same_in_numpy_and_jax():
    a, b = noise.uniform(SEEDS, "a", 20), noise.uniform(SEEDS, "b", 20)
    assert a.min() > 0 and a.max() < 1
    assert stats.kstest(a.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(np.hstack([a[1:], b[1:], a[:-1]]).T) - np.eye(60)).max() < 0.1
    np.testing.assert_array_equal(noise.uniform(jnp.asarray(SEEDS), "a", 20), a)


def test_dropout_keeps_the_mean():
    dropped = noise.dropout(jnp.ones((2000, 50)), jnp.asarray(SEEDS), "a", 0.3)
    assert abs((dropped == 0).mean() - 0.3) < 0.01
    assert abs(dropped.mean() - 1) < 0.01
