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

    def __call__(self, weights: Weights) -> Float[np.ndarray, "bins draws"]:
        if weights is None:
            return np.bincount(self._bins, minlength=self._size)[:, None].astype(np.float64)
        return self._matrix @ weights[: self._matrix.shape[1]]


class Curves(NamedTuple):
    """The ROC curves of several groups, end to end: a row per bin, from high scores to low."""

    starts: Int[np.ndarray, "groups"]
    positives: Float[np.ndarray, "bins draws"]
    tied: Float[np.ndarray, "bins draws"]  # Negatives with exactly the bin's positive score.
    negatives_so_far: Float[np.ndarray, "bins draws"]  # In this bin and all before it.

    def auc(self) -> tuple[Float[np.ndarray, "groups draws"], Float[np.ndarray, "groups draws"]]:
        """Each group's AUC, with a tie counting half and NaN for one class; and its positives."""
        positives = np.add.reduceat(self.positives, self.starts, dtype=np.float64)
        after = self.negatives_so_far[np.append(self.starts[1:], len(self.positives)) - 1]
        negatives = np.diff(after, axis=0, prepend=0)
        ahead = self.positives * (self.negatives_so_far - self.tied / 2)
        misordered = np.add.reduceat(ahead, self.starts) - positives * (after - negatives)
        return 1 - ratio(misordered, positives * negatives), positives

    def average_precision(self) -> Float[np.ndarray, "draws"]:
        """The mean precision at the positives' scores, for a ranking of a single group."""
        found = np.cumsum(self.positives, axis=0, dtype=np.float64)
        # Counts are whole, so the floor changes only bins with no positives, which add nothing.
        precision = found / np.maximum(found + self.negatives_so_far, 1)
        return ratio(np.einsum("bd,bd->d", precision, self.positives), found[-1])


def sorted_curves(groups: Iterable[Cells]) -> Curves:
    """What `Ranking(groups)()` gives. Unweighted counts need no cell's bin, only a sort."""
    bins = []
    for truth, scores, _ in groups:
        levels, cases = np.unique(scores[truth == 1], return_counts=True)
        negatives = np.sort(scores[truth == 0])
        below, up_to = (negatives.searchsorted(levels, side) for side in ("left", "right"))
        counts = np.zeros((3, 1 + len(levels)))
        counts[:2, 1:] = cases, up_to - below
        counts[2] = np.diff(np.hstack([0, below, len(negatives)]))
        bins.append(counts[:, ::-1])
    starts = np.cumsum([0] + [counts.shape[1] for counts in bins[:-1]])
    positives, tied, negatives = np.hstack(bins)[..., None]
    return Curves(starts, positives, tied, negatives.cumsum(0))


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
        return Curves(self._starts, positives, tied, np.cumsum(negatives, axis=0, dtype=np.float64))
