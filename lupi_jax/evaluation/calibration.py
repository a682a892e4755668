"""Turns a model's logits into probabilities and chooses the thresholds for predicting a label.

Each label gets `sigmoid(scale * logit + shift)` with a positive scale (Platt scaling). One such
line is first fitted to all labels together, and is the prior for each label's own, so a label
with few cases stays near the pooled line and one with many follows its data.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Float32, Int

_POINTS = 128  # Per label and class.
_POOLED_SCALE_PRIOR, _LABEL_SCALE_PRIOR, _SHIFT_PRIOR = 2.0, 16.0, 2.0  # Roughly, in cases.
# However extreme the logits, a prior claims no more log odds than this per standard deviation,
# and no more than this at the mean logit.
_STEEPEST, _SUREST = 3.0, 10.0


def _sigmoid(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


@dataclass(frozen=True)
class Calibration:
    """Per label: a line on the logits, and the probability from which the label is predicted."""

    scale: Float[np.ndarray, "labels"]
    shift: Float[np.ndarray, "labels"]
    thresholds: Float32[np.ndarray, "labels"]

    def apply(
        self, logits: Float[np.ndarray, "stays labels"]
    ) -> Float32[np.ndarray, "stays labels"]:
        """Probabilities, in each label's order of the logits."""
        return _sigmoid(np.asarray(logits) * self.scale + self.shift).astype(np.float32)

    def concatenate(self, other: Self) -> Self:
        """These labels, unchanged, followed by those of `other`."""
        return type(self)(*(np.append(x, getattr(other, name)) for name, x in vars(self).items()))


class _Points(NamedTuple):
    """Weighted logits that stand for many cells, with sign +1 for positives and -1 for others."""

    logits: Float[np.ndarray, "rows points"]
    weights: Float[np.ndarray, "rows points"]
    signs: Float[np.ndarray, "rows points"]


def _condense(logits: np.ndarray, truth: np.ndarray) -> _Points:
    """Replaces runs of each label's sorted logits by their means. Runs are short in the tails."""
    means, weights = np.zeros((2, logits.shape[1], 2, _POINTS))
    for label, (column, classes) in enumerate(zip(logits.T.copy(), truth.T.copy(), strict=True)):
        for kind in (0, 1):
            values = np.sort(column[classes == kind])
            if count := len(values):
                ranks = count * _sigmoid(np.linspace(-1, 1, _POINTS) * np.log(2 * count))
                starts = np.unique(ranks.astype(int))
                sizes = np.diff(starts, append=count)
                sums = np.add.reduceat(values, starts, dtype=np.float64)
                means[label, kind, : len(starts)] = sums / sizes
                weights[label, kind, : len(starts)] = sizes
    signs = np.broadcast_to([[-1.0], [1.0]], means.shape)
    return _Points(*(x.reshape(-1, 2 * _POINTS) for x in (means, weights, signs)))


def _fit_lines(
    points: _Points, scale: float, shift: float, strength: float
) -> tuple[Float[np.ndarray, "rows"], Float[np.ndarray, "rows"]]:
    """Each row's most probable scale and shift, given a prior centred on `scale` and `shift`.

    The priors are logistic distributions, on the log of the slope and on the log odds at the
    row's mean logit. Their tails are heavy, so enough cases overrule a prior that is far off.
    """
    logits, weights, signs = points
    total = np.maximum(weights.sum(axis=1), 1)
    mean = np.vecdot(weights, logits) / total
    spread = np.sqrt(np.vecdot(weights, (logits - mean[:, None]) ** 2) / total)
    spread = np.where(spread > 1e-6 * np.abs(mean), spread, 1)  # Less is float32 rounding.
    z = np.where(weights > 0, (logits - mean[:, None]) / spread[:, None], 0)
    prior_slope = np.minimum(scale * spread, _STEEPEST)
    prior_odds = np.clip(scale * mean + shift, -_SUREST, _SUREST)

    def cost(slope: np.ndarray, odds: np.ndarray) -> np.ndarray:
        misfit = np.logaddexp(0, -signs * (slope[:, None] * z + odds[:, None]))
        gaps = np.array([np.log(slope / prior_slope), odds - prior_odds])
        priors = np.array([strength, _SHIFT_PRIOR]) @ (2 * np.logaddexp(0, gaps) - gaps)
        return np.vecdot(weights, misfit) + priors

    def newton_step(slope: np.ndarray, odds: np.ndarray) -> np.ndarray:
        miss = _sigmoid(-signs * (slope[:, None] * z + odds[:, None]))
        pull, bend = weights * signs * miss, weights * miss * (1 - miss)
        gap = odds - prior_odds
        on_slope = np.vecdot(pull, z) + strength * (1 / slope - 2 / (slope + prior_slope))
        on_odds = pull.sum(axis=1) - _SHIFT_PRIOR * np.tanh(gap / 2)
        # The priors' curvatures are replaced by positive bounds, so that the step goes downhill.
        aa = np.vecdot(bend, z * z) + strength / slope**2
        bb = bend.sum(axis=1) + _SHIFT_PRIOR / np.maximum(np.abs(gap), 2)
        ab = np.vecdot(bend, z)
        return np.array([bb * on_slope - ab * on_odds, aa * on_odds - ab * on_slope]) / (
            aa * bb - ab**2
        )

    odds = np.log((np.vecdot(weights, signs > 0) + 1) / (np.vecdot(weights, signs < 0) + 1))
    line, rate = np.array([np.ones_like(odds), odds]), np.ones_like(odds)
    best = cost(*line)
    for _ in range(100):
        step = newton_step(*line)
        # No step more than halves the slope, which therefore stays positive.
        size = np.maximum(2 * np.abs(step[0]) / line[0], np.abs(step[1]) / 2)
        if (size * rate).max() < 1e-3:
            break
        trial = line + step * rate / np.maximum(size, 1)
        trial_cost = cost(*trial)
        better = trial_cost <= best
        line, best = np.where(better, trial, line), np.minimum(trial_cost, best)
        rate = np.where(better, np.minimum(2 * rate, 1), rate / 4)
    return line[0] / spread, line[1] - line[0] * mean / spread


def _threshold(points: _Points) -> float:
    """The probability from which predicting a label gives the best micro F1.

    With calibrated probabilities the best threshold is the same for every label.
    """
    used = points.weights > 0
    levels, level = np.unique(-points.logits[used], return_inverse=True)
    predicted = np.bincount(level, points.weights[used]).cumsum()
    right = np.bincount(level, (points.weights * (points.signs > 0))[used]).cumsum()
    if not right[-1]:
        return 0.5
    best = np.argmax(right / (predicted + right[-1]))
    return _sigmoid(-np.append(levels, np.inf))[best : best + 2].mean()


def fit_calibration(
    logits: Float[np.ndarray, "stays labels"], truth: Int[np.ndarray, "stays labels"]
) -> Calibration:
    """Fits a calibration to logits of stays that the model which gave them was not trained on.

    Cells whose truth is -1 are ignored. With no known cell, the logits are taken as they are.
    """
    logits, truth = np.asarray(logits), np.asarray(truth)
    if logits.shape != truth.shape:
        raise ValueError(f"logits has shape {logits.shape}, expected {truth.shape}.")
    labels = logits.shape[1]
    points = _condense(logits, truth)
    if not np.isfinite(points.logits).all():
        raise ValueError("logits must be finite wherever the truth is known.")
    used = points.weights > 0
    if not used.any():
        return Calibration(np.ones(labels), np.zeros(labels), np.full(labels, 0.5, np.float32))
    pooled = _fit_lines(_Points(*(x[used][None] for x in points)), 1, 0, _POOLED_SCALE_PRIOR)
    scale, shift = _fit_lines(points, pooled[0].item(), pooled[1].item(), _LABEL_SCALE_PRIOR)
    scale, shift = np.where(used.any(axis=1), (scale, shift), pooled)
    threshold = _threshold(points._replace(logits=points.logits * scale[:, None] + shift[:, None]))
    return Calibration(scale, shift, np.full(labels, threshold, np.float32))
