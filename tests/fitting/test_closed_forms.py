import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression, Ridge

from lupi_jax.data.features import Inputs
from lupi_jax.evaluation.metrics import label_aucs
from lupi_jax.fitting import logistic, ridge
from lupi_jax.fitting.dataset import HeldOut
from lupi_jax.fitting.refining import choose_pooling

rng = np.random.default_rng(0)
X = rng.normal(1, 1, (200, 6)).astype("f")
TRUTH = (X[:, :3] + rng.normal(size=(200, 3)) > [1, 2, 3.5]).astype(np.int8)


@pytest.mark.parametrize(("rows", "columns"), [(1024, 1024), (30, 4)])
def test_logistic_regression_is_scikit_learns_on_the_known_cells(rows, columns, monkeypatch):
    monkeypatch.setattr(logistic, "_ROWS", rows)
    monkeypatch.setattr(logistic, "_COLUMNS", columns)
    truth = np.where(rng.random(TRUTH.shape) < 0.2, -1, TRUTH)
    x = np.c_[X, X[:, :2] + X[:, 2:4], X[:, 0], 0 * X[:, 0]]
    for strength, found in zip([20, 2], logistic.logistic_path(x, truth, [20, 2]), strict=True):
        for label, y in enumerate(truth.T):
            peer = LogisticRegression(alpha=strength, tol=1e-8)
            peer.fit(x[y >= 0].astype(float), y[y >= 0])
            np.testing.assert_allclose(found(x)[:, label], peer.decision_function(x), atol=0.02)
            np.testing.assert_allclose(found.kernel[:, label], peer.coef_[0], atol=0.01)


def test_logistic_regression_converges_on_nearly_equal_features_and_survives_sure_cells():
    rng = np.random.default_rng(1)
    x = (rng.normal(size=(300, 60)) * np.geomspace(30, 0.01, 60)) @ rng.normal(size=(60, 60))
    truth = np.c_[x[:, 0] > 0, x[:, 0] - x[:, 1] > 30 * rng.normal(size=300)].astype(np.int8)
    [found] = logistic.logistic_path(x.astype("f"), truth, [1.0])
    for label, y in enumerate(truth.T):
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
        ours = special.expit(found(x)[:, label])
        np.testing.assert_allclose(ours, peer.predict_proba(x)[:, 1], atol=0.01)
    assert abs(found(x)).max() > 100  # Its exponential would overflow in float32.


@pytest.mark.parametrize("block", [4096, 16])
def test_the_ridge_and_its_teacher_are_scikit_learns_and_blind_to_held_out_examples(
    block, monkeypatch
):
    monkeypatch.setattr(ridge, "_BLOCK", block)
    inputs = Inputs(np.zeros((200, 0)), np.zeros(200), X[:, None, :4], X[:, 4:])
    train, held = np.arange(200) < 180, [np.arange(200) % 4 == k for k in (0, 1)]
    concepts = np.c_[TRUTH, np.ones(200), rng.random((200, 4)) < 0.3]
    told = np.arange(200) % 7 > 0  # The others have no concepts, and keep their own labels.
    view = ridge.teacher_view(sparse.csr_array(concepts * told[:, None]), train)
    features = ridge.draw_features(inputs, view, 100, 0)
    found = ridge.fit_ridge(
        features, ridge.Examples(inputs, np.arange(200), TRUTH, view, train, held)
    )

    x, z = features(inputs).astype(float), view.toarray()

    def predictions(fit, rows):
        y = TRUTH[fit] - TRUTH[fit].mean(0)
        taught = Ridge(6.0).fit(z[fit & told], y[told[fit]]).predict(z[fit])
        soft = np.where(told[fit, None], taught, y)
        return [Ridge(3.0, fit_intercept=False).fit(x[fit], t).predict(x[rows]) for t in (y, soft)]

    np.testing.assert_allclose(x @ found.kernels, predictions(train, slice(None)), atol=1e-3)
    second = held[1][held[0] | held[1]]
    expected = predictions(train & ~held[1], held[1])
    np.testing.assert_allclose(found.held_out[:, second], expected, atol=1e-3)


@pytest.mark.parametrize("related", [True, False])
def test_a_rare_label_borrows_from_its_family_only_where_that_helps(related):
    risk = rng.normal(size=(4000, 2))
    truth = (risk[:, [0, 0 if related else 1]] + rng.normal(size=(4000, 2)) > [1, 2]).astype(
        np.int8
    )
    scores = risk[:, [0, 0 if related else 1]] + rng.normal(size=(4000, 2)) * [0.1, 1.5]
    pool = choose_pooling(HeldOut(scores, truth), scores, np.array([500, 5]), np.ones((2, 1), bool))
    gain = (label_aucs(truth, pool(scores)) - label_aucs(truth, scores))[1]
    assert gain > 0.05 if related else gain == pytest.approx(0, abs=1e-4)
    np.testing.assert_allclose(pool(scores).std(0), scores.std(0), rtol=1e-4)


def test_a_very_wide_table_gives_the_ridge_its_most_varied_columns(monkeypatch):
    monkeypatch.setattr(ridge, "_COLUMNS", 3)
    inputs = Inputs(np.zeros((200, 0)), np.zeros(200), X[:, None, :4] * [1, 5, 0, 4], X[:, 4:5])
    features = ridge.draw_features(inputs, None, 10, 0)
    assert features.columns.tolist() == [1, 3, 4] and features(inputs).shape == (200, 13)
