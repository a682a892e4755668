"""All metrics with 1,000 bootstrap draws by patient, against a scikit-learn loop."""

import dataclasses

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.harness import Row, interleaved, seconds
from lupi_jax.evaluation.bootstrap import draw_patients, resample
from lupi_jax.evaluation.comparison import compare
from lupi_jax.evaluation.metrics import block_masks
from lupi_jax.evaluation.scored import Scored

DRAWS = 1000


def simulated_run(stays, labels, fold=0):
    """About 3% of cells are positive, 40% of labels are rare, and AUCs are near 0.76."""
    rng = np.random.default_rng(fold)
    prevalence = np.geomspace(0.15, 0.002, labels)
    truth = rng.random((stays, labels)) < prevalence
    logits = rng.normal(size=truth.shape) + truth - 0.5 + np.log(prevalence)
    return Scored(
        method="lupi",
        upper_bound=False,
        fold=str(fold),
        seed=0,
        fraction=1.0,
        stays={"train": 10_000, "validation": 0, "test": stays},
        simulated=True,
        labels=tuple(f"{label:03}" for label in range(labels)),
        train_positives=(10_000 * prevalence).astype(int),
        patients=fold * stays + np.arange(stays) * 4 // 5,
        truth=truth.astype(np.int8),
        probabilities=expit(logits).astype(np.float32),
        thresholds=np.full(labels, 0.15, np.float32),
    )


def sklearn_draw(run, masks, counts):
    """One draw, done frugally: only the stays drawn, each label's AUC once, F1 in NumPy."""
    drawn = counts[run.patients] > 0
    weights = counts[run.patients][drawn].astype(float)
    truth, scores = run.truth[drawn], run.probabilities[drawn]
    with config_context(assume_finite=True, skip_parameter_validation=True):
        aucs = np.array(
            [
                roc_auc_score(y, p, sample_weight=weights) if y.any() else np.nan
                for y, p in zip(truth.T, scores.T, strict=True)
            ]
        )
        blocks = []
        for mask in masks:
            y, p, w = truth[:, mask].ravel(), scores[:, mask].ravel(), weights.repeat(mask.sum())
            predicted = (scores >= run.thresholds)[:, mask].ravel()
            f1 = 2 * (w @ (y & predicted)) / (w @ y + w @ predicted)
            micro = roc_auc_score(y, p, sample_weight=w)
            precision = average_precision_score(y, p, sample_weight=w)
            blocks.append([np.nanmean(aucs[mask]), micro, f1, precision])
    return blocks


def against_sklearn(quick):
    run = simulated_run(5000, 178)
    masks = block_masks(run.train_positives, run.stays["train"])
    with Parallel(n_jobs=-1) as parallel:
        few = effective_n_jobs(-1) * (2 if quick else 10)
        counts = draw_patients(run.patients.max() + 1, few, seed=0)

        def peer():
            return parallel(delayed(sklearn_draw)(run, masks, row) for row in counts)

        ours = resample([run], masks, counts).blocks[..., 1:]
        np.testing.assert_allclose(ours.transpose(2, 0, 1), peer(), atol=1e-6)
        runs = {"ours": lambda: compare([run], draws=DRAWS), "peer": peer}
        times = interleaved(runs, rounds=2 if quick else 5)
    note = f"simulated; peer on all cores, timed on {few} draws and scaled to {DRAWS:,}"
    case = "5,000 stays x 178 labels, 1,000 draws"
    return Row("metrics", case, "scikit-learn", times["ours"], times["peer"] * DRAWS / few, note)


def run(quick):
    yield against_sklearn(quick)
    if quick:
        return
    folds = [simulated_run(373, 104, fold) for fold in range(5)]
    runs = [
        dataclasses.replace(fold, method=method, seed=seed)
        for method in ("lupi", "no_pi", *(f"method {number}" for number in range(16)))
        for seed in range(3)
        for fold in folds
    ]
    case = "compare: 18 methods x 5 folds x 3 seeds, 1,865 stays x 104 labels"
    yield Row("metrics", case, None, seconds(lambda: compare(runs)), None, "simulated")
    large = simulated_run(44_000, 180)
    case = "44,000 stays x 180 labels, 1,000 draws"
    yield Row("metrics", case, None, seconds(lambda: compare([large])), None, "simulated")
