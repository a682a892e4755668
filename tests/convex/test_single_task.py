"""The group lasso, the multiclass SVM and SVM+."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from benchmarks.classical import Data
from benchmarks.suites.convex_peers import as_cvxpy
from lupi_jax.convex import CrammerSingerSVM, GroupLasso, LogisticGroupLasso, SVMPlus

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
GROUPS = np.array([0, 0, 1, 2, 2, 1])


@pytest.mark.parametrize("kind", [GroupLasso, LogisticGroupLasso])
def test_weighted_groups_match_cvxpy_and_drop_whole(three_tasks, kind):
    X, y = three_tasks[:2]
    model = kind(GROUPS, 0.05, group_weights=[0.5, 1, 6]).fit(X, y)
    best = as_cvxpy(model, Data(X, y, {}, GROUPS)).solve("CLARABEL")
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    coef = model.coef_.ravel()
    scores = X @ coef + model.intercept_
    loss = (y - scores) ** 2 if kind is GroupLasso else np.logaddexp(0, -y * scores)
    norms = np.sqrt(np.bincount(GROUPS, coef**2))
    assert loss.mean() + 0.05 * norms @ [0.5, 1, 6] == pytest.approx(best, rel=1e-6)
    assert norms[2] == 0
    assert model.active_groups_.tolist() == np.flatnonzero(norms).tolist()


def test_groups_may_list_columns_by_name(three_tasks):
    X, y = three_tasks[:2]
    frame = pd.DataFrame(X, columns=list("uvwxyz"))
    named = GroupLasso([["u", "v"], ["w", "z"], ["x", "y"]], 0.05).fit(frame, y)
    np.testing.assert_allclose(named.coef_, GroupLasso(GROUPS, 0.05).fit(X, y).coef_)


def test_no_penalty_is_least_squares(three_tasks):
    X, y = three_tasks[:2]
    model = GroupLasso(lam=0).fit(X, y)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0]
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), expected, atol=1e-8)


def test_crammer_singer_matches_cvxpy_with_intercepts(three_tasks):
    X, y = three_tasks.X * [1, 30, 1, 1, 0.05, 1], three_tasks.params["tasks"]
    model = CrammerSingerSVM(C=10, lam=0.5).fit(X, y)
    best = as_cvxpy(model, Data(X, y, {})).solve("CLARABEL")
    scores, truth = model.decision_function(X), y[:, None] == model.classes_
    slack = np.max(scores + ~truth, axis=1) - scores[truth]
    penalty = np.sum(model.coef_**2) / 2 + 0.5 * np.linalg.norm(model.coef_, axis=0).sum()
    assert 10 * slack.mean() + penalty == pytest.approx(best, rel=1e-6)
    assert not model.coef_[:, 4].any()


def test_kernel_svm_plus_is_the_linear_one_on_kernel_features(three_tasks):
    X, y = three_tasks.X[:50], three_tasks.y[:50]
    z = np.column_stack([y * X[:, 0], X[:, 1]])
    model = SVMPlus(2, 0.5, kernel="rbf", gamma=0.1, privileged_gamma=1).fit(X, y, privileged=z)

    def root(kernel):
        values, vectors = np.linalg.eigh(kernel)
        return vectors * np.sqrt(np.maximum(values, 0))

    linear = Data(root(rbf_kernel(X, gamma=0.1)), y, {"privileged": root(rbf_kernel(z, gamma=1))})
    assert model.objective_ == pytest.approx(as_cvxpy(model, linear).solve("CLARABEL"), rel=1e-6)
    assert np.all(y * model.decision_function(X) >= 1 - model.slack_ - 1e-7)


def test_svm_plus_without_privileged_features_warns_and_is_an_svm(three_tasks):
    X, y = three_tasks[:2]
    with pytest.warns(UserWarning, match="ordinary SVM"):
        model = SVMPlus(C=0.3).fit(X, y)
    plain = SVC(C=0.3, kernel="linear", tol=1e-8).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-3)
