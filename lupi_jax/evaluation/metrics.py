"""The paper's four metrics for all, common and rare labels: the contents of metrics.json."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lupi_jax.evaluation.ranking import Cells, Curves, Ranking, Tally, Weights, ratio, sorted_curves
from lupi_jax.evaluation.scored import Scored

BLOCKS = ("all", "common", "rare")
METRICS = {
    "macro_auc": "macro AUC",
    "micro_auc": "micro AUC",
    "micro_f1": "micro F1",
    "auprc": "AUPRC",
}
UPPER_BOUND = "An upper bound reads concepts at test time, so it cannot be used for prediction."
SIMULATED = "Simulated data: these figures say nothing about real patients."


def number(value: float | np.ndarray) -> float | None:
    """A number for JSON, where what is undefined is null."""
    return None if np.isnan(value) else float(value)


def shown(value: float | None, form: str = ".3f") -> str:
    """A number for people."""
    return "n/a" if value is None else format(value, form)


def marked(method: str, upper_bound: bool) -> str:
    """A method's name for people, which says so if it is a teacher."""
    return f"{method} (upper bound)" if upper_bound else method


def mean_defined(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis without the NaNs, or NaN if nothing is left."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def block_masks(
    train_positives: Int[np.ndarray, "labels"], train_stays: int
) -> Bool[np.ndarray, "blocks labels"]:
    """Which labels each of `BLOCKS` has. Common is positive in at least 1% of training stays."""
    common = 100 * train_positives.astype(np.int64) >= train_stays
    return np.array([np.ones_like(common), common, ~common])


def _by_label(truth: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> Iterator[Cells]:
    for column, score in zip(truth.T.copy(), scores.T.copy(), strict=True):
        yield Cells(column, score, patients)


def label_aucs(
    truth: Int[np.ndarray, "stays labels"], scores: Float[np.ndarray, "stays labels"]
) -> Float[np.ndarray, "labels"]:
    """Each label's AUC over the stays where its truth is 0 or 1; NaN if they have one class."""
    truth, scores = np.asarray(truth), np.asarray(scores)
    scores = scores if scores.dtype == np.float32 else scores.astype(np.float64)
    if truth.shape != scores.shape or not np.isfinite(scores).all():
        raise ValueError(f"scores must be finite and of shape {truth.shape}.")
    if not truth.size:
        return np.full(truth.shape[1], np.nan)
    return sorted_curves(_by_label(truth, scores, np.arange(len(truth)))).auc()[0][:, 0]


def macro_auc(
    truth: Int[np.ndarray, "stays labels"], scores: Float[np.ndarray, "stays labels"]
) -> float | None:
    """The mean of the labels' AUCs that are defined, or None if none is."""
    return number(mean_defined(label_aucs(truth, scores)))


def over_folds(
    aucs: Float[np.ndarray, "folds *rest"], positives: Int[np.ndarray, "folds *rest"]
) -> Float[np.ndarray, "*rest"]:
    """The mean of the folds' AUCs that are defined, weighted by each fold's positives."""
    return ratio(np.nansum(aucs * positives, axis=0), np.sum(positives * np.isfinite(aucs), axis=0))


class Scores(NamedTuple):
    """Metrics in the order of `BLOCKS` and `METRICS`, and each label's AUC. Undefined is NaN."""

    blocks: Float[np.ndarray, "blocks metrics draws"]
    labels: Float[np.ndarray, "labels draws"]


def _ranking(groups: Iterable[Cells], weighted: bool) -> Callable[[Weights], Curves]:
    if weighted:
        return Ranking(groups)
    curves = sorted_curves(groups)
    return lambda _: curves


class _Micro:
    """Micro AUC, micro F1 and AUPRC over the chosen labels' cells in all folds together."""

    def __init__(
        self, folds: Sequence[Scored], chosen: Bool[np.ndarray, "labels"], weighted: bool
    ) -> None:
        truth = np.concatenate([run.truth[:, chosen] for run in folds]).ravel()
        scores = np.concatenate([run.probabilities[:, chosen] for run in folds]).ravel()
        patients = np.concatenate([run.patients for run in folds]).astype(np.int32)
        patients = patients.repeat(chosen.sum())
        called = [(run.probabilities >= run.thresholds)[:, chosen] for run in folds]
        predicted = np.concatenate(called).ravel() & (truth >= 0)
        self._ranking = _ranking([Cells(truth, scores, patients)], weighted)
        self._predicted = Tally(truth[predicted].astype(np.int32), patients[predicted], 2)

    def __call__(self, weights: Weights) -> list[Float[np.ndarray, "draws"]]:
        curves = self._ranking(weights)
        (auc,), (positives,) = curves.auc()
        wrong, right = self._predicted(weights).T
        return [auc, ratio(2 * right, positives + right + wrong), curves.average_precision()]


class Scorer:
    """Every metric of one method and seed over its test folds, under any weights of patients.

    The folds must have the same labels, and their `patients` must index the rows of the weights.
    One that is not `weighted` is several times as fast to make, and must be called without weights.
    """

    def __init__(
        self, folds: Sequence[Scored], masks: Bool[np.ndarray, "blocks labels"], *, weighted: bool
    ) -> None:
        self._masks, self._folds = masks, len(folds)
        self._micro = [_Micro(folds, mask, weighted) for mask in masks]
        labels = (_by_label(run.truth, run.probabilities, run.patients) for run in folds)
        self._labels = _ranking(itertools.chain.from_iterable(labels), weighted)

    def __call__(self, weights: Weights = None) -> Scores:
        shape = (self._folds, self._masks.shape[1], -1)
        labels = over_folds(*(part.reshape(shape) for part in self._labels(weights).auc()))
        blocks = [
            [mean_defined(labels[mask]), *micro(weights)]
            for mask, micro in zip(self._masks, self._micro, strict=True)
        ]
        return Scores(np.array(blocks), labels)


def as_blocks(scores: Scores, masks: Bool[np.ndarray, "blocks labels"]) -> dict[str, Any]:
    """The first draw as the `all`, `common` and `rare` blocks of metrics.json."""
    scored = np.isfinite(scores.labels[:, 0])
    return {
        block: dict(zip(METRICS, map(number, values[:, 0]), strict=True))
        | {"labels_scored": int(scored[mask].sum()), "labels_left_out": int((~scored)[mask].sum())}
        for block, values, mask in zip(BLOCKS, scores.blocks, masks, strict=True)
    }


def describe_labels(
    folds: Sequence[Scored],
    prevalence: Float[np.ndarray, "labels"],
    masks: Bool[np.ndarray, "blocks labels"],
) -> dict[str, dict[str, Any]]:
    """Each label's block, its share of the training stays and its positive test stays."""
    positives = np.sum([(run.truth == 1).sum(axis=0) for run in folds], axis=0)
    return {
        label: {
            "group": "common" if masks[1, column] else "rare",
            "prevalence": float(prevalence[column]),
            "test_positives": int(positives[column]),
        }
        for column, label in enumerate(folds[0].labels)
    }


def metrics(scored: Scored) -> dict[str, Any]:
    """The contents of metrics.json for one run."""
    train = scored.stays["train"]
    masks = block_masks(scored.train_positives, train)
    scores = Scorer([scored], masks, weighted=False)()
    labels = describe_labels([scored], scored.train_positives / max(train, 1), masks)
    for label, (auc,) in zip(labels.values(), scores.labels, strict=True):
        label["auc"] = number(auc)
    return {
        "method": scored.method,
        "upper_bound": bool(scored.upper_bound),
        "simulated": bool(scored.simulated),
        "stays": {split: int(count) for split, count in scored.stays.items()},
        **as_blocks(scores, masks),
        "labels": labels,
    }


def coverage(block: dict[str, Any]) -> str:
    """How many labels a block's macro AUC covers, such as "2 of 4"."""
    return f"{block['labels_scored']:,} of {block['labels_scored'] + block['labels_left_out']:,}"


def format_metrics(result: dict[str, Any]) -> str:
    """metrics.json as a small table for the terminal."""
    name = marked(result["method"], result["upper_bound"])
    lines = [SIMULATED] if result["simulated"] else []
    if not result["stays"]["test"]:
        return "\n".join([*lines, f"{name}: no test stays, so there is nothing to evaluate."])
    lines.append(f"{name} on {result['stays']['test']:,} test stays")
    lines.append("labels " + "".join(f"{x:>11}" for x in METRICS.values()) + "  macro AUC covers")
    for block in BLOCKS:
        values = "".join(f"{shown(result[block][metric]):>11}" for metric in METRICS)
        lines.append(f"{block:<7}{values}  {coverage(result[block])} labels")
    if result["all"]["labels_left_out"]:
        lines.append("A label with one class among the test stays has no AUC and is left out.")
    if result["upper_bound"]:
        lines.append(UPPER_BOUND)
    return "\n".join(lines)
