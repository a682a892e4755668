"""Small problems mostly go to the interior-point method; here ADMM must solve them alone."""

import math

import numpy as np
import pytest

from benchmarks.classical import Data
from benchmarks.suites.convex_peers import as_cvxpy
from lupi_jax.convex import CrammerSingerSVM, GroupLasso, MultiTaskClassifier
from lupi_jax.convex.solvers import costs


@pytest.fixture(autouse=True)
def admm_only(monkeypatch):
    monkeypatch.setattr(costs, "interior_cost", lambda problem: math.inf)


def assert_optimal(model, data):
    best = as_cvxpy(model, data).solve("CLARABEL")
    assert model.converged_
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert model.objective_ - model.dual_gap_ <= best * (1 + 1e-7)


@pytest.mark.parametrize(
    "model",
    [
        MultiTaskClassifier("logistic", "shared_mean"),
        MultiTaskClassifier("logistic", "shared_mean", mean_weight=2),
        MultiTaskClassifier("hinge", "nuclear"),
    ],
)
def test_label_matrix_along_a_path(label_matrix, model):
    X, Y = label_matrix
    stacked = Data(np.repeat(X, 3, axis=0), 2.0 * Y.ravel() - 1, {"tasks": np.arange(Y.size) % 3})
    for fit in model.path(X, Y, [0.03, 0.01]):
        assert_optimal(fit, stacked)


def test_path_starts_from_the_last_solution(label_matrix):
    cold, warm = MultiTaskClassifier("logistic", "shared_mean").path(*label_matrix, [0.01, 0.01])
    assert warm.n_iter_ < cold.n_iter_ / 2


def test_multiclass_with_intercepts(three_tasks):
    data = Data(three_tasks.X, three_tasks.params["tasks"], {})
    assert_optimal(CrammerSingerSVM(10, 0.3).fit(data.X, data.y), data)


def test_more_features_than_rows():
    random = np.random.default_rng(0)
    X, groups = random.normal(size=(30, 200)), np.arange(200) // 10
    data = Data(X, X[:, :10].sum(axis=1), {}, groups)
    assert_optimal(GroupLasso(groups, 0.5).fit(X, data.y), data)
