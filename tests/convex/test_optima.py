"""Every published optimum, from default settings, with the objective recomputed from the model."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import classical
from benchmarks.suites.convex_peers import objective, product_kernel


def recomputed(case, model, data):
    X, y = data.X, data.y
    if case.method == "svm_plus":
        slack = data.params["privileged"] @ model.privileged_coef_ + model.privileged_intercept_
        assert np.all(slack >= np.maximum(0, 1 - y * model.decision_function(X)) - 1e-12)
        norms = np.sum(model.coef_**2) + case.lam * np.sum(model.privileged_coef_**2)
        return norms / 2 + slack.sum()
    if "tasks" not in data.params:
        return objective(model, X, y, np.atleast_2d(model.coef_))
    task = np.unique(data.params["tasks"], return_inverse=True)[1]
    if case.method == "marginal_transfer":
        scores = model.decision_function(X, **data.params)
        penalty = scores @ np.linalg.solve(product_kernel(X, task, 3, 0.3), scores)
    else:
        W = model.coef_
        scores = np.sum(X * W[task], axis=1)
        penalty = {
            "shared_mean": np.sum((W - W.mean(axis=0)) ** 2),
            "nuclear": np.linalg.norm(W, "nuc"),
            "group_lasso": np.linalg.norm(W, axis=0).sum(),
        }[case.penalty]
    loss = {
        "squared": (y - scores) ** 2,
        "hinge": np.maximum(0, 1 - y * scores),
        "logistic": np.logaddexp(0, -y * scores),
    }[case.loss]
    return pd.Series(loss).groupby(task).mean().mean() + case.lam * penalty


@pytest.mark.parametrize(
    "name",
    ["school20", "school", "landmine10", "bardet", "birthwt", "digits300", "digits58", "landmine6"],
)
def test_optimum_lies_within_the_certificate(real_data, name):
    folder = real_data / "classical"
    cases = pd.read_csv(folder / "optima.csv").query("data == @name")
    assert len(cases) >= 2
    for case in cases.itertuples():
        data = classical.load(folder, name)
        model = classical.estimator(case, data).fit(data.X, data.y, **data.params)
        assert model.converged_, case.name
        assert recomputed(case, model, data) == pytest.approx(case.objective, rel=2e-7), case.name
        assert model.objective_ == pytest.approx(case.objective, rel=2e-7), case.name
        assert model.objective_ - model.dual_gap_ <= case.objective * (1 + 1e-8), case.name
