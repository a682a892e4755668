import json
import subprocess
import sys

import numpy as np
import pytest

from lupi_jax.evaluation.metrics import (
    BLOCKS,
    METRICS,
    Scorer,
    block_masks,
    format_metrics,
    label_aucs,
    macro_auc,
    metrics,
)
from tests.evaluation.made_up import scored, sklearn_metrics


def test_c7_a_label_with_one_class():
    truth = [[0, 0, 0, 1], [0, 1, 0, 1], [1, 0, 0, 1], [1, 1, 0, 1]]
    scores = [[0.1, 0.2, 0.15, 0.95], [0.6, 0.7, 0.25, 0.85], [0.4, 0.3, 0.05, 0.75],
              [0.9, 0.8, 0.5, 0.45]]  # fmt: skip
    result = json.loads(json.dumps(metrics(scored(truth, scores)), allow_nan=False))
    assert [label["auc"] for label in result["labels"].values()] == [0.75, 1.0, None, None]
    assert result["all"]["macro_auc"] == macro_auc(truth, scores) == 0.875
    assert result["all"]["micro_auc"] == 0.9375
    assert "2 of 4 labels" in format_metrics(result)
    assert [result["rare"][metric] for metric in METRICS] == [None] * 4


@pytest.mark.parametrize(("seed", "decimals"), [(0, 0), (1, 1), (2, 2), (3, 7)])
def test_agrees_with_sklearn_over_ties_unknowns_folds_and_weights(seed, decimals):
    rng = np.random.default_rng(seed)
    folds = []
    for fold in range(2):
        truth = (rng.random((50, 4)) < [0.5, 0.2, 0.1, 0.02]).astype(int)
        scores = (0.8 * rng.random(truth.shape) + 0.2 * truth).round(decimals)
        truth[rng.random(truth.shape) < 0.1] = -1
        folds.append(scored(truth, scores, patients=30 * fold + rng.integers(30, size=50)))
    masks = block_masks(np.array([50, 9, 10, 1]), 1000)
    assert masks[1].tolist() == [True, False, True, False]
    scorer = Scorer(folds, masks, weighted=True)
    weights = rng.poisson(1, (60, 2)).astype(np.float32)
    for ours, weight_of in (scorer().blocks, None), (scorer(weights).blocks, weights[:, -1]):
        expected = [sklearn_metrics(folds, np.flatnonzero(mask), weight_of) for mask in masks]
        np.testing.assert_allclose(ours[..., -1], expected, rtol=1e-6)
    np.testing.assert_equal(Scorer(folds, masks, weighted=False)(), scorer())


def test_no_test_stays():
    result = metrics(scored(np.zeros((0, 3)), np.zeros((0, 3))))
    assert {result[block][metric] for block in BLOCKS for metric in METRICS} == {None}
    assert "nothing to evaluate" in format_metrics(result)
    assert macro_auc(np.zeros((0, 3)), np.zeros((0, 3))) is None


def test_label_aucs_take_logits_and_refuse_nan():
    assert label_aucs([[1], [0], [0], [-1]], [[-3], [-3], [-9], [5]]).tolist() == [0.75]
    with pytest.raises(ValueError, match="finite"):
        label_aucs([[1], [0]], [[np.nan], [0]])


def test_teachers_and_simulated_data_are_marked():
    text = format_metrics(metrics(scored([[1], [0]], [[1], [0]], upper_bound=True, simulated=True)))
    assert "upper bound" in text
    assert "Simulated" in text


def test_imports_nothing_heavy():
    code = (
        "import sys, lupi_jax.evaluation.metrics, lupi_jax.evaluation.calibration;"
        "assert not {'jax', 'scipy', 'pandas', 'sklearn', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
