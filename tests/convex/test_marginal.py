import numpy as np
import pytest

from benchmarks.suites.convex_peers import product_kernel
from lupi_jax.convex import MarginalTransferRegressor

WIDTHS = {"bandwidth": 2.0, "task_bandwidth": 0.5}


@pytest.fixture
def shifted():
    """Six tasks, in each of which y is a row's distance from its task's centre."""
    random = np.random.default_rng(0)
    task = np.repeat(np.arange(6), 24)
    y = random.normal(size=len(task))
    X = np.column_stack([y + np.array([-2, -1, 0, 1, 2, 0.5])[task], random.normal(size=len(y))])
    return X, y, task


def kernel_ridge(X, y, task):
    train = task < 5
    kernel = product_kernel(X, task, **WIDTHS)[:, train]
    alpha = np.linalg.solve(kernel[train] + 1e-3 * 120 * np.eye(120), y[train])
    return kernel[~train] @ alpha


def test_new_task_is_predicted_by_the_product_kernel(shifted):
    X, y, task = shifted
    model = MarginalTransferRegressor(1e-3, fit_intercept=False, **WIDTHS)
    model.fit(X[:120], y[:120], tasks=task[:120])
    np.testing.assert_allclose(model.predict(X[120:]), kernel_ridge(X, y, task), atol=1e-6)
    order = np.random.default_rng(0).permutation(len(X))
    together = model.predict(X[order], tasks=task[order])[np.argsort(order)]
    np.testing.assert_allclose(together[120:], model.predict(X[120:]), atol=1e-9)


def test_random_features_approach_the_exact_kernel(shifted):
    X, y, task = shifted
    model = MarginalTransferRegressor(1e-3, fit_intercept=False, n_components=2000, **WIDTHS)
    predicted = model.fit(X[:120], y[:120], tasks=task[:120]).predict(X[120:])
    assert np.abs(predicted - kernel_ridge(X, y, task)).mean() < 0.05


def test_marginal_helps_where_pooling_cannot(shifted):
    X, y, task = shifted
    errors = [
        np.mean((model.fit(X[:120], y[:120], tasks=task[:120]).predict(X[120:]) - y[120:]) ** 2)
        for model in (MarginalTransferRegressor(), MarginalTransferRegressor(task_bandwidth=1e6))
    ]
    assert errors[0] < errors[1] / 2


def test_constant_target_needs_no_support(shifted):
    X, y, task = shifted
    model = MarginalTransferRegressor(**WIDTHS).fit(X[:120], 0 * y[:120], tasks=task[:120])
    assert len(model.support_) == 0
    np.testing.assert_array_equal(model.predict(X[120:]), 0)
