import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from lupi_jax.evaluation.diagnostics import reliability, subgroups
from tests.evaluation.made_up import made_up_runs, scored


def test_reliability_of_hand_made_bins():
    truth = [1] * 10 + [0] * 30 + [1] * 20 + [0] * 20 + [1] * 5
    probabilities = [0.25] * 40 + [0.6] * 40 + [0.9] * 5
    fit = reliability([[scored(np.c_[[*truth, -1]], np.c_[[*probabilities, 0.25]])]])
    assert fit.predicted == pytest.approx([0.25, 0.6])
    assert fit.observed == pytest.approx([0.25, 0.5])
    assert fit.calibration_error == pytest.approx((4 + 0.5) / 85)
    assert fit.observed_over_expected == pytest.approx(35 / 38.5)
    assert fit.brier == pytest.approx(brier_score_loss(truth, probabilities))


def test_subgroups_count_patients_and_hide_small_groups():
    sex = np.array(["F"] * 100 + ["M"] * 62 + ["singular"] * 38)  # A patient has two stays.
    age = np.repeat([44.9, 45, 80, np.nan, 17], [40, 40, 60, 50, 10])
    (run,) = made_up_runs({"lupi": 1.0}, labels=2, folds=1, sex=sex, age=age)
    rows = {row[0].text: [cell.text for cell in row[1:]] for row in subgroups({"": [[run]]}).rows}
    assert {group: row[0] for group, row in rows.items()} == {
        "sex: F": "100",
        "sex: M": "62",
        "age: 18 to 44": "40",
        "age: 45 to 64": "40",
        "age: 80 and over": "60",
        "age: unknown": "50",
    }
    expected = [roc_auc_score(run.truth[:n], run.probabilities[:n]) for n in (100, 200)]
    assert rows["sex: F"][2:4] == [f"{auc:.3f}" for auc in expected]
