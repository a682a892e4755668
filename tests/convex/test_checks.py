"""Bad input, limits, and life among scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from lupi_jax import convex
from lupi_jax.errors import InputError

X, Y = np.arange(24.0).reshape(8, 3), np.arange(8) % 2


@pytest.mark.parametrize(
    ("model", "y", "params", "message"),
    [
        (convex.MultiTaskClassifier(), np.ones(8), {}, "only one class"),
        (convex.MultiTaskClassifier(), np.arange(8) % 3, {}, "CrammerSingerSVM"),
        (convex.MultiTaskClassifier("squared"), Y, {}, "loss must be one of"),
        (convex.MultiTaskRegressor("nucler"), Y, {}, "Did you mean nuclear"),
        (convex.MultiTaskRegressor(lam=0), Y, {}, "lam must be"),
        (convex.MultiTaskRegressor(lam=np.nan), Y, {}, "lam must be"),
        (convex.MultiTaskRegressor(kernel="rbf"), Y, {}, "needs penalty='shared_mean'"),
        (convex.MultiTaskRegressor(), Y, {"tasks": [0, 1]}, "tasks must hold 8"),
        (convex.MultiTaskRegressor(), Y, {"tasks": [np.nan, *Y[1:]]}, "missing values"),
        (convex.MultiTaskRegressor(), Y, {"tasks": [None, *"abababa"]}, "missing values"),
        (convex.MultiTaskRegressor(), Y, {"tasks": [np.nan, *"abababa"]}, "missing values"),
        (convex.MultiTaskRegressor(), X, {"tasks": Y}, "not both"),
        (convex.MultiTaskRegressor(), Y, {"sample_weight": Y - 0.5}, "negative"),
        (convex.GroupLasso([[0, 1], [1, 2]]), Y, {}, "column 1 is listed twice"),
        (convex.GroupLasso([[0], [2]]), Y, {}, "column 1 is in none"),
        (convex.GroupLasso([[0, 1], [2, 3]]), Y, {}, "3, which is no column"),
        (convex.GroupLasso([0, 1]), Y, {}, "groups must hold 3"),
        (convex.GroupLasso([0, 1, 1], group_weights=[1, 0]), Y, {}, "group_weights"),
        (convex.CrammerSingerSVM(C=-1), Y, {}, "C must be"),
        (convex.MarginalTransferRegressor(n_components=10**6), Y, {}, "at most 10,000"),
        (convex.SVMPlus(), Y, {"privileged": X[:5]}, "privileged has 5 rows"),
    ],
)
def test_bad_input_is_named(model, y, params, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y, **params)


def test_values_that_are_missing_or_too_large_to_square_are_refused():
    with pytest.raises(ValueError, match="privileged contains NaN"):
        convex.SVMPlus().fit(X, Y, privileged=np.where(X == 4, np.nan, X))
    with pytest.raises(InputError, match="Rescale"):
        convex.GroupLasso().fit(X * 1e200, Y)


def test_prediction_needs_known_tasks(three_tasks):
    X, y, params, _ = three_tasks
    model = convex.MultiTaskRegressor().fit(X, y, **params)
    with pytest.raises(InputError, match="Task 'z' was not seen"):
        model.predict(X[:2], tasks=["a", "z"])
    with pytest.raises(InputError, match="pass tasks="):
        model.predict(X)


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        (convex.MarginalTransferClassifier(), "tasks", "10,000 rows.*n_components"),
        (convex.MultiTaskClassifier("hinge", "shared_mean", kernel="rbf"), "tasks", "10,000 rows"),
        (convex.SVMPlus(kernel="rbf"), "privileged", "5,000 rows"),
    ],
)
def test_exact_kernels_refuse_rows_whose_matrix_would_not_fit(model, name, message):
    rows = np.arange(300_000)
    with pytest.raises(InputError, match=message):
        model.fit(rows[:, None], rows % 2, **{name: rows % 3})


def test_grid_search_routes_tasks_through_a_pipeline(three_tasks):
    X, y, params, _ = three_tasks
    frame, rows = pd.DataFrame(X, columns=list("uvwxyz")), np.arange(len(y))
    pipeline = make_pipeline(StandardScaler(), convex.MultiTaskRegressor())
    grid, tasks = {"multitaskregressor__lam": [100, 0.05]}, pd.Series(params["tasks"])
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=[(rows, rows[::2])], error_score="raise")
        best = search.fit(frame, y, tasks=tasks).best_estimator_
        assert best[-1].lam == 0.05
        assert best.predict(frame, tasks=tasks).shape == y.shape


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        convex.MultiTaskRegressor(),
        convex.MultiTaskClassifier(),
        convex.GroupLasso(),
        convex.SVMPlus(),
        convex.MarginalTransferRegressor(n_components=64),
        convex.LamCV(convex.MultiTaskRegressor(), 2, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_checks(model):
    results = check_estimator(model, on_fail=None)
    assert {
        one["check_name"]: one["exception"] for one in results if one["status"] == "failed"
    } == {}
