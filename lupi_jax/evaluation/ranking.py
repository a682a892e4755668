"""AUC and average precision of fixed scores under many weightings of the patients.

Both depend only on how much negative weight lies between each positive score and the next. So
the cells are put into those bins once, and a batch of bootstrap draws is then one sparse product
(bins x patients times patients x draws) and a running sum over the bins, which are few.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

# How often each patient counts in each draw. None is one draw in which all count once.
Weights = Float[np.ndarray, "patients draws"] | None
# NumPy's running sums are about ten times as fast along a row of integers as down a float column.
Counts = Int[np.ndarray, "draws bins"]


class Cells(NamedTuple):
    """Pairs of a stay and a label that are ranked together. A truth of -1 is left out."""

    truth: Int[np.ndarray, "cells"]
    scores: Float[np.ndarray, "cells"]
    patients: Int[np.ndarray, "cells"]


def ratio(top: np.ndarray | np.number, bottom: np.ndarray | np.number) -> np.ndarray:
    """`top / bottom`, and NaN where `bottom` is zero."""
    return top / np.where(bottom > 0, bottom, np.nan)


class Tally:
    """Counts cells by bin, each as often as its patient was drawn."""

    def __init__(
        self, bins: Int[np.ndarray, "cells"], patients: Int[np.ndarray, "cells"], size: int
    ) -> None:
        self._bins, self._patients, self._size = bins, patients, size

    @functools.cached_property
    def _matrix(self) -> Any:
        from scipy.sparse import csr_array  # Only the bootstrap pays for this import.

        ones = np.ones(len(self._bins), np.float32)
        shape = (self._size, self._patients.max(initial=0) + 1)
        return csr_array((ones, (self._bins, self._patients)), shape=shape)

    def __call__(self, weights: Weights) -> Counts:
        if weights is None:
            return np.bincount(self._bins, minlength=self._size)[None]
        return (self._matrix @ weights[: self._matrix.shape[1]]).T.astype(np.int64, order="C")


class Curves(NamedTuple):
    """The ROC curves of several groups, end to end: a column per bin, from high scores to low."""

    starts: Int[np.ndarray, "groups"]
    positives: Counts
    tied: Counts  # Negatives with exactly the bin's positive score.
    negatives_so_far: Counts  # In this bin and all before it.

    def auc(self) -> tuple[Float[np.ndarray, "groups draws"], Int[np.ndarray, "groups draws"]]:
        """Each group's AUC, with a tie counting half and NaN for one class; and its positives."""
        positives = np.add.reduceat(self.positives, self.starts, 1)
        after = self.negatives_so_far[:, np.append(self.starts[1:], 0) - 1]
        negatives = np.diff(after, prepend=0)
        twice_ahead = self.positives * (2 * self.negatives_so_far - self.tied)
        twice = np.add.reduceat(twice_ahead, self.starts, 1) - 2 * positives * (after - negatives)
        return 1 - ratio(twice / 2, positives * negatives).T, positives.T

    def average_precision(self) -> Float[np.ndarray, "draws"]:
        """The mean precision at the positives' scores, for a ranking of a single group."""
        found = self.positives.cumsum(1)
        # The floor changes only bins with no positives, which add nothing.
        weighted = self.positives * found / np.maximum(found + self.negatives_so_far, 1)
        return ratio(weighted.sum(1), found[:, -1])


def sorted_curves(groups: Iterable[Cells]) -> Curves:
    """What `Ranking(groups)()` gives. Unweighted counts need no cell's bin, only a sort."""
    bins = []
    for truth, scores, _ in groups:
        levels, cases = np.unique(scores[truth == 1], return_counts=True)
        negatives = np.sort(scores[truth == 0])
        below, up_to = (negatives.searchsorted(levels, side) for side in ("left", "right"))
        counts = np.zeros((3, 1 + len(levels)), np.int64)
        counts[:2, 1:] = cases, up_to - below
        counts[2] = np.diff(np.hstack([0, below, len(negatives)]))
        bins.append(counts[:, ::-1])
    starts = np.cumsum([0] + [counts.shape[1] for counts in bins[:-1]])
    positives, tied, negatives = np.hstack(bins)[:, None]
    return Curves(starts, positives, tied, negatives.cumsum(1))


class Ranking:
    """One or more groups of cells, each binned by the distinct scores of its own positives."""

    def __init__(self, groups: Iterable[Cells]) -> None:
        starts = [0]
        kinds: tuple[list[np.ndarray], ...] = ([], [], [])
        for truth, scores, patients in groups:
            positive, negative = truth == 1, truth == 0
            levels = np.hstack([-np.inf, np.unique(scores[positive])]).astype(scores.dtype)
            level = np.searchsorted(levels, scores, side="right") - 1
            starts.append(starts[-1] + len(levels))
            places = np.array([starts[-1] - 1 - level, patients], dtype=np.int32)
            tied = negative & (levels[level] == scores)
            for kind, chosen in zip(kinds, (positive, tied, negative), strict=True):
                kind.append(places.compress(chosen, axis=1))
        self._starts = np.array(starts[:-1])
        self._tallies = [Tally(bins, who, starts[-1]) for bins, who in map(np.hstack, kinds)]

    def __call__(self, weights: Weights = None) -> Curves:
        positives, tied, negatives = (tally(weights) for tally in self._tallies)
        return Curves(self._starts, positives, tied, negatives.cumsum(1))
