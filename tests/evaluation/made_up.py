"""Made-up runs of known quality, and scikit-learn's answers for them."""

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from lupi_jax.evaluation.scored import Scored


def scored(truth, probabilities, **changes):
    truth = np.asarray(truth, np.int8)
    stays, labels = truth.shape
    fields = {
        "method": "lupi",
        "upper_bound": False,
        "fold": "0",
        "seed": 0,
        "fraction": 1.0,
        "stays": {"train": 1000, "validation": 0, "test": stays},
        "simulated": False,
        "labels": tuple(f"L{label}" for label in range(labels)),
        "train_positives": np.full(labels, 100),
        "patients": np.arange(stays),
        "truth": truth,
        "probabilities": np.asarray(probabilities, np.float32),
        "thresholds": np.full(labels, 0.5, np.float32),
    }
    return Scored(**fields | changes)


def made_up_runs(
    signals, *, stays=200, labels=6, folds=2, seeds=1, fractions=(1.0,), cohort=0, **changes
):
    """Runs whose positives score `signal * fraction ** 0.25` standard deviations above the rest.

    `stays` is per fold, and a patient has two. The last third of the labels are rare in training.
    """
    rng = np.random.default_rng(cohort)
    prevalence = np.geomspace(0.3, 0.05, labels)
    trained = np.where(np.arange(labels) < labels * 2 / 3, prevalence, prevalence / 12)
    runs = []
    for fold in range(folds):
        truth = rng.random((stays, labels)) < prevalence
        shared = rng.normal(size=truth.shape)
        people = {"sex": rng.choice(["F", "M"], stays), "age": rng.uniform(18, 95, stays)}
        for method, signal in signals.items():
            for seed, fraction in ((s, f) for s in range(seeds) for f in fractions):
                gap = signal * fraction**0.25
                score = 0.8 * shared + 0.6 * rng.normal(size=truth.shape) + gap * truth
                logits = gap * (score - gap / 2) + np.log(prevalence / (1 - prevalence))
                fields = {
                    "method": method,
                    "upper_bound": "teacher" in method,
                    "fold": str(fold),
                    "seed": seed,
                    "fraction": fraction,
                    "stays": {"train": round(1000 * fraction), "validation": 0, "test": stays},
                    "train_positives": np.ceil(trained * 1000 * fraction).astype(int),
                    "patients": 10_000 * fold + np.arange(stays) // 2,
                    "thresholds": np.full(labels, 0.2, np.float32),
                }
                runs.append(scored(truth, expit(logits), **fields | people | changes))
    return runs


def sklearn_metrics(folds, columns, weight_of=None):
    """Macro AUC, micro AUC, micro F1 and AUPRC; `weight_of[patient]` is how often they count."""
    per_label, cells = [], []
    for column in columns:
        aucs, positives = [], []
        for run in folds:
            weights = np.ones(len(run.patients)) if weight_of is None else weight_of[run.patients]
            keep = (run.truth[:, column] >= 0) & (weights > 0)
            y, p, w = run.truth[keep, column], run.probabilities[keep, column], weights[keep]
            cells.append((y, p, p >= run.thresholds[column], w))
            if len(set(y)) == 2:
                aucs.append(roc_auc_score(y, p, sample_weight=w))
                positives.append(w @ y)
        if aucs:
            per_label.append(np.average(aucs, weights=positives))
    y, p, predicted, w = map(np.concatenate, zip(*cells, strict=True))
    return [
        np.mean(per_label),
        roc_auc_score(y, p, sample_weight=w),
        f1_score(y, predicted, sample_weight=w),
        average_precision_score(y, p, sample_weight=w),
    ]


HOSTILE = (
    "<script>document.title='run'</script>",
    "=1+1",
    "'; drop table labels; --",
    r"$\frac{a$ & 50% #_^~",
    '"><img src=x onerror=alert(1)>',
    "[1] {{ 7 * 7 }}",
)
