import jax
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.classical import Data
from benchmarks.suites.convex_peers import as_cvxpy
from lupi_jax.convex import MultiTaskClassifier, MultiTaskRegressor

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
PENALTIES = ["shared_mean", "nuclear", "group_lasso"]


def make(loss, penalty, lam, **options):
    if loss == "squared":
        return MultiTaskRegressor(penalty, lam, **options)
    return MultiTaskClassifier(loss, penalty, lam, **options)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["squared", "hinge", "logistic"])
def test_matches_cvxpy_with_intercepts_on_awkward_data(three_tasks, loss, penalty):
    X, y, params, _ = three_tasks
    deficient = np.column_stack([X[:, :3], X[:, 0] + X[:, 1], np.ones(len(X)), np.zeros(len(X))])
    for features, labels, lam in [
        (X, y, 0.02),
        (X * [100, 1, 0.01, 10, 1, 0.1] + 5, y, 1e-3),
        (deficient, y, 1e-4),
    ]:
        model = make(loss, penalty, lam).fit(features, labels, **params)
        best = as_cvxpy(model, Data(features, labels, params)).solve(solver="CLARABEL")
        assert model.objective_ == pytest.approx(best, rel=1e-6)
        assert model.objective_ - model.dual_gap_ <= best * (1 + 1e-7)
    separable = np.sign(X[:, 0] - 0.5)
    separable[params["tasks"] == "a"] = -1
    model = make(loss, penalty, 1e-5).fit(X, separable, **params)
    assert loss == "squared" or model.score(X, separable, **params) == 1


@pytest.mark.parametrize("loss", ["squared", "hinge"])
def test_rows_follow_sorted_tasks_and_unused_features_are_zero(three_tasks, loss):
    X, y, params, _ = three_tasks
    model = make(loss, "group_lasso", 0.12).fit(X, y, **params)
    assert model.tasks_.tolist() == ["a", "b", "c"]
    rows = params["tasks"] == "b"
    predict = model.predict if loss == "squared" else model.decision_function
    expected = X[rows] @ model.coef_[1] + model.intercept_[1]
    np.testing.assert_allclose(predict(X[rows], tasks=params["tasks"][rows]), expected)
    assert model.coef_[:, 0].all()
    assert not model.coef_[:, 3:].any(axis=0).all()


def test_one_large_task_pads_no_small_one():
    random = np.random.default_rng(0)
    task = np.repeat(np.arange(6), [300, 1, 2, 5, 9, 12])
    data = Data(random.normal(size=(329, 4)), random.normal(size=329) + task, {"tasks": task})
    model = MultiTaskRegressor("shared_mean", 0.1).fit(data.X, data.y, tasks=task)
    assert model.objective_ == pytest.approx(as_cvxpy(model, data).solve("CLARABEL"), rel=1e-6)
    errors = (data.y - model.predict(data.X, tasks=task)) ** 2
    spread = np.sum((model.coef_ - model.coef_.mean(axis=0)) ** 2)
    mean = np.mean(np.bincount(task, errors) / np.bincount(task))
    assert mean + 0.1 * spread == pytest.approx(model.objective_)


def test_label_matrix_with_unknown_labels_is_tasks_of_the_known_rows(label_matrix):
    X, Y = label_matrix
    known = np.random.default_rng(0).random(Y.shape) < 0.8
    model = MultiTaskClassifier(lam=0.01).fit(X, np.where(known, Y, 1 - Y), sample_weight=known)
    row, label = np.nonzero(known)
    stacked = Data(X[row], 2.0 * Y[known] - 1, {"tasks": label})
    assert model.objective_ == pytest.approx(as_cvxpy(model, stacked).solve("CLARABEL"), rel=1e-6)
    chance = 1 / (1 + np.exp(-X @ model.coef_.T - model.intercept_))
    np.testing.assert_allclose(model.predict_proba(X), chance)
    np.testing.assert_array_equal(model.predict(X), chance > 0.5)


def test_kernel_shared_mean_solves_its_normal_equations(three_tasks):
    X, y, params, _ = three_tasks
    task = np.unique(params["tasks"], return_inverse=True)[1]
    options = {"kernel": "rbf", "gamma": 0.2, "mean_weight": 0.5}
    model = MultiTaskRegressor("shared_mean", 0.01, **options).fit(X, y, **params)
    # The penalty is tr(W' Q W), so the kernel between tasks is the inverse of Q.
    between = np.linalg.inv(np.eye(3) - 1 / 3.5)[np.ix_(task, task)]
    own, ridge = np.eye(3)[task], np.diag(0.01 * 3 * np.bincount(task)[task])
    kernel = between * rbf_kernel(X, gamma=0.2)
    system = np.block([[kernel + ridge, own], [own.T, np.zeros((3, 3))]])
    alpha, bias = np.split(np.linalg.solve(system, np.append(y, [0, 0, 0])), [len(y)])
    new = X + 0.3
    expected = (between * rbf_kernel(new, X, gamma=0.2)) @ alpha + bias[task]
    np.testing.assert_allclose(model.predict(new, **params), expected, atol=1e-6)


def test_linear_kernel_is_the_shared_mean_with_a_penalised_centre(three_tasks):
    X, y, params, _ = three_tasks
    model, kernel = (
        MultiTaskClassifier("hinge", "shared_mean", mean_weight=2, kernel=name).fit(X, y, **params)
        for name in (None, "linear")
    )
    best = as_cvxpy(model, three_tasks).solve("CLARABEL")
    assert [model.objective_, kernel.objective_] == pytest.approx([best, best], rel=1e-6)


def test_stopping_early_warns_with_a_true_gap(three_tasks):
    X, y, params, _ = three_tasks
    best = MultiTaskClassifier("hinge").fit(X, y, **params).objective_
    for steps in (1, 3, 6):
        with pytest.warns(ConvergenceWarning, match="may be up to"):
            model = MultiTaskClassifier("hinge", max_iter=steps).fit(X, y, **params)
        assert not model.converged_
        assert model.objective_ - model.dual_gap_ <= best <= model.objective_


def test_float64_stays_inside_the_fit(three_tasks):
    model = MultiTaskRegressor().fit(three_tasks.X, three_tasks.y, **three_tasks.params)
    assert model.coef_.dtype == np.float64
    assert jax.numpy.ones(1).dtype == np.float32
