import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from lupi_jax.evaluation.calibration import fit_calibration
from lupi_jax.evaluation.metrics import label_aucs

pytestmark = pytest.mark.filterwarnings("error")


def true_logits(stays, biases, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(stays, len(biases))) + biases
    return logits, (rng.random(logits.shape) < expit(logits)).astype(np.int8)


def test_many_cases_give_the_logistic_regression_fit():
    logits, truth = true_logits(20_000, [-2, 0, 3])
    logits = logits * [0.02, 1, 30] + [4, 0, -100]
    ours = fit_calibration(logits, truth).apply(logits)
    for label in range(3):
        x = logits[:, [label]] - logits[:, label].mean()
        peer = LogisticRegression(tol=1e-8).fit(x, truth[:, label], 1e9)  # Outweighs the penalty.
        theirs = peer.predict_proba(x)
        assert np.abs(ours[:, label] - theirs[:, 1]).mean() < 0.002


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1000, 0), (0.001, 0), (3, 50), (0.3, -40)])
def test_recovers_the_probabilities_of_common_and_very_rare_labels(scale, shift):
    logits, truth = true_logits(1500, np.linspace(-1, -8, 30))
    assert {0, 1, 2} <= set(truth.sum(axis=0))
    given = (logits * scale + shift).astype(np.float32)
    calibration = fit_calibration(given, truth)
    error = np.abs(given * calibration.scale + calibration.shift - logits).mean(axis=0)
    assert error.mean() < 0.35
    assert error.max() < 1.2
    np.testing.assert_allclose(
        label_aucs(truth, calibration.apply(given)), label_aucs(truth, given), atol=1e-4
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_small_input_gives_a_finite_increasing_map(seed):
    rng = np.random.default_rng(seed)
    shape = (rng.choice([0, 1, 2, 5, 60]), rng.choice([1, 4]))
    truth = rng.choice([-1, 0, 1], shape, p=rng.dirichlet([0.4] * 3))
    logits = rng.normal(size=shape) + rng.choice([-9, 0, 9]) * truth
    logits = logits * rng.choice([0, 1e-4, 1, 1e4], shape[1]) + rng.choice([0, -30, 1e3])
    calibration = fit_calibration(logits.astype(np.float32), truth)
    assert (calibration.scale > 0).all()
    assert np.isfinite([calibration.scale, calibration.shift, calibration.thresholds]).all()
    assert np.isfinite(calibration.apply(logits)).all()


def test_unknown_cells_are_ignored():
    logits, truth = true_logits(400, [-1, -2])
    more = np.vstack([logits, np.full((99, 2), np.nan)]), np.vstack([truth, np.full((99, 2), -1)])
    np.testing.assert_equal(vars(fit_calibration(*more)), vars(fit_calibration(logits, truth)))
    with pytest.raises(ValueError, match="finite"):
        fit_calibration(more[0], np.abs(more[1]))


def test_thresholds_come_close_to_the_best_micro_f1_on_new_stays():
    biases = np.linspace(-2, -6, 20)
    calibration = fit_calibration(*true_logits(3000, biases))
    logits, truth = true_logits(5000, biases, seed=1)
    predicted = calibration.apply(logits) >= calibration.thresholds
    precision, recall, _ = precision_recall_curve(truth.ravel(), logits.ravel())
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert 2 * (predicted * truth).sum() / (predicted.sum() + truth.sum()) > best - 0.01


def test_concatenating_leaves_the_old_labels_alone():
    logits, truth = true_logits(200, [-1, -2, -3])
    old, new = (fit_calibration(logits[:, part], truth[:, part]) for part in ([0, 1], [2]))
    both = old.concatenate(new)
    expected = np.hstack([old.apply(logits[:, :2]), new.apply(logits[:, 2:])])
    np.testing.assert_array_equal(both.apply(logits), expected)
    assert both.thresholds.tolist() == [*old.thresholds, *new.thresholds]
