import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GroupKFold

from lupi_jax.convex import LamCV, MultiTaskClassifier, MultiTaskRegressor


@pytest.mark.parametrize(
    "model", [MultiTaskRegressor("nuclear"), MultiTaskClassifier("logistic", "group_lasso")]
)
def test_grid_starts_where_the_first_coefficient_enters(three_tasks, model):
    X, y, params, _ = three_tasks
    top = model.lam_grid(X, y, **params)[0]
    above, below = model.path(X, y, [1.01 * top, 0.98 * top], **params)
    assert not above.coef_.any()
    assert below.coef_.any()


def test_path_gives_separate_models_equal_to_cold_fits(three_tasks):
    X, y, params, _ = three_tasks
    for fit in list(MultiTaskRegressor().path(X, y, [0.1, 0.01], **params)):
        cold = MultiTaskRegressor(lam=fit.lam).fit(X, y, **params)
        assert fit.objective_ == pytest.approx(cold.objective_, rel=2e-7)
        np.testing.assert_allclose(fit.coef_, cold.coef_, atol=1e-3)


def test_scores_are_held_out_losses_on_the_given_folds(label_matrix):
    X, Y = label_matrix
    patients, known = np.arange(len(X)) // 2, np.random.default_rng(0).random(Y.shape) < 0.9
    search = LamCV(MultiTaskClassifier(), [0.001, 0.02, 1], cv=2)
    search.fit(X, Y, groups=patients, sample_weight=known)
    assert search.lams_.tolist() == [1, 0.02, 0.001]
    train, test = next(GroupKFold(2).split(X, Y, patients))
    fold = MultiTaskClassifier(lam=0.02).fit(X[train], Y[train], sample_weight=known[train])
    columns = zip(Y[test].T, fold.predict_proba(X[test]).T, known[test].T, strict=True)
    expected = np.mean([log_loss(y, chance, sample_weight=w) for y, chance, w in columns])
    assert search.scores_[0, 1] == pytest.approx(-expected, rel=1e-3)
    assert search.lam_ == search.lams_[search.scores_.mean(axis=0).argmax()] != 1
    np.testing.assert_allclose(search.decision_function(X), X @ search.coef_.T + search.intercept_)


def test_patience_stops_after_the_best_and_a_label_may_lack_positives(label_matrix):
    X, Y = label_matrix
    Y = np.column_stack([Y[:, :2], np.arange(len(Y)) == 0])
    known, rows = np.ones(Y.shape), np.arange(len(Y))
    folds = [(rows[:55], rows[55:]), (rows[55:], rows[:55])]
    full, early = (
        LamCV(MultiTaskClassifier(), 12, cv=folds, patience=patience).fit(X, Y, sample_weight=known)
        for patience in (None, 2)
    )
    assert early.lam_ == full.lam_
    assert len(early.lams_) == full.lams_.tolist().index(full.lam_) + 3 < 12


def test_scoring_receives_the_held_out_scores(three_tasks):
    X, y, params, _ = three_tasks
    rows = np.arange(len(y))
    search = LamCV(MultiTaskClassifier(), [0.01], cv=[(rows, rows[:40])], scoring=roc_auc_score)
    scores = search.fit(X, y, **params).decision_function(X, **params)
    assert search.scores_[0, 0] == pytest.approx(roc_auc_score(y[:40], scores[:40]))
