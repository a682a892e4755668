"""The active-set method alone, and its hand-over when it gives up."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from benchmarks.classical import Data
from benchmarks.suites.convex_peers import as_cvxpy
from lupi_jax.convex import CrammerSingerSVM, MarginalTransferClassifier
from lupi_jax.convex.solvers import active, costs, driver

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
WIDTHS = {"bandwidth": 2.0, "task_bandwidth": 0.5}


@pytest.fixture
def sizes(monkeypatch):
    """Rules out the other solvers, and lists the size of system that each run had."""
    used, solve = [], active.solve
    monkeypatch.setattr(active, "solve", lambda *args: used.append(args[-1]) or solve(*args))
    monkeypatch.setattr(costs, "active_cost", lambda problem, size: 1)
    monkeypatch.setattr(driver.Solver, "_general_attempts", None)
    return used


def assert_optimal(model, data):
    best = as_cvxpy(model, data).solve("CLARABEL")
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert model.objective_ - model.dual_gap_ <= best * (1 + 1e-7)


@pytest.mark.parametrize("flaw", ["none", "repeated rows", "collinear", "scales", "no signal"])
def test_multiclass_path_matches_cvxpy(three_tasks, sizes, flaw):
    X, y = three_tasks.X, three_tasks.params["tasks"]
    X = {
        "none": X,
        "repeated rows": X[np.arange(len(X)) % 9],
        "collinear": X[:, [0, 0, 1, 1, 2, 2]] * [1, 1, 1, -1, 1, 0],
        "scales": X * np.geomspace(0.03, 30, 6),
        "no signal": X[::-1],
    }[flaw]
    for fit in CrammerSingerSVM().path(X, y, [0.1, 10, 1000], over="C"):
        assert_optimal(fit, Data(X, y, {}))
    assert len(sizes) == 3


def test_a_weight_acts_as_repeated_rows(three_tasks, sizes):
    X, y, times = three_tasks.X[:40], three_tasks.params["tasks"][:40], np.arange(40) % 4
    model = CrammerSingerSVM(C=20).fit(X, y, times)
    assert_optimal(model, Data(np.repeat(X, times, axis=0), np.repeat(y, times), {}))


def test_system_grows_to_hold_the_kinks(three_tasks, sizes, monkeypatch):
    monkeypatch.setattr(costs, "active_sizes", lambda problem: [8, 128])
    model = MarginalTransferClassifier(1e-3, **WIDTHS)
    assert_optimal(model.fit(*three_tasks[:2], **three_tasks.params), three_tasks)
    assert sizes == [8, 128]


def test_kernel_path_has_the_support_and_scores_of_libsvm(three_tasks, sizes):
    X, y = three_tasks[:2]
    kernel, new = rbf_kernel(X, gamma=1 / 8), X[:20] + 0.3
    model = MarginalTransferClassifier(bandwidth=2, task_bandwidth=1e9)
    for fit in model.path(X, y, [1e-2, 1e-3]):
        peer = SVC(C=1 / (2 * fit.lam * len(y)), kernel="precomputed", tol=1e-9).fit(kernel, y)
        scores = peer.decision_function(rbf_kernel(new, X, gamma=1 / 8))
        np.testing.assert_allclose(fit.decision_function(new), scores, atol=1e-4)
        assert fit.support_.tolist() == sorted(peer.support_)


def test_kernel_is_factored_when_the_method_gives_up(three_tasks, monkeypatch):
    monkeypatch.setattr(costs, "active_sizes", lambda problem: [8])
    monkeypatch.setattr(costs, "active_cost", lambda problem, size: 1)
    X, y, params, _ = three_tasks
    for fit in MarginalTransferClassifier(**WIDTHS).path(X, y, [1e-3, 1e-4], **params):
        assert_optimal(fit, three_tasks)
        assert len(fit.support_) == len(y)
