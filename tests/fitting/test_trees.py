import lightgbm
import numpy as np
import pytest

from lupi_jax.fitting import tabular


@pytest.mark.parametrize("cores", [1, 3, 8])
def test_each_labels_trees_are_those_of_lightgbm_alone_on_any_number_of_cores(cores, monkeypatch):
    monkeypatch.setattr(tabular, "cores", lambda: cores)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 20)).astype("f")
    truth = (x[:, :4] + rng.normal(size=(300, 4)) > 0.5).astype(np.int8)
    truth[::3, 1] = -1
    params = tabular._TREES | {"seed": 5, "num_leaves": 4, "num_threads": 1}
    for y, found in zip(truth.T, tabular._boost(x, truth, 10, 5), strict=True):
        bins = lightgbm.Dataset(x, y, params=params)
        alone = lightgbm.train(params, lightgbm.Dataset(x[y >= 0], y[y >= 0], reference=bins), 10)
        assert alone.predict(x).std() > 0
        np.testing.assert_array_equal(found.predict(x), alone.predict(x))
