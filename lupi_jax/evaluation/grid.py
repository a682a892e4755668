"""Lines runs up by method, fraction, seed and fold, so that like is compared with like."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from lupi_jax.evaluation.metrics import block_masks, label_aucs, mean_defined, over_folds
from lupi_jax.evaluation.scored import Scored

Seeds = list[list[Scored]]  # Per seed, a run per fold.


def shared_labels(runs: Iterable[Scored]) -> dict[str, set[str]]:
    """Per fold, the labels that all of its runs modelled."""
    shared: dict[str, set[str]] = {}
    for run in runs:
        shared.setdefault(run.fold, set(run.labels)).intersection_update(run.labels)
    return shared


def mean_label_aucs(seeds: Seeds) -> Float[np.ndarray, "labels"]:
    """Each label's AUC, averaged over folds by their positives and then over seeds."""
    aucs = [
        over_folds(
            np.array([label_aucs(run.truth, run.probabilities) for run in folds]),
            np.array([(run.truth == 1).sum(axis=0) for run in folds]),
        )
        for folds in seeds
    ]
    return mean_defined(np.array(aucs))


def _check(runs: Sequence[Scored]) -> None:
    folds = sorted({run.fold for run in runs})
    full = max(run.fraction for run in runs)
    found = defaultdict(list)
    first: dict[tuple[str, int], Scored] = {}
    for run in runs:
        found[run.method, run.seed, run.fraction].append(run.fold)
        other = first.setdefault((run.fold, run.seed), run)
        if not np.array_equal(run.patients, other.patients):
            raise ValueError(
                f"{run.method} and {other.method} have different test stays in fold {run.fold}."
            )
    for method, seed, fraction in [*found, *((run.method, run.seed, full) for run in runs)]:
        if sorted(found[method, seed, fraction]) != folds:
            raise ValueError(
                f"{method}, seed {seed}, fraction {fraction} has runs for folds "
                f"{found[method, seed, fraction]}; it needs one for each of {folds}."
            )


class Grid:
    """The runs of a comparison. What holds for all of them is decided here, once.

    Attributes:
        full: The largest fraction, at which methods are compared.
        labels: Those that all methods modelled at that fraction, in at least one fold.
        prevalence: Of each label, in the training stays of all those runs together.
        masks: The labels of each block, by that prevalence.
        patients: The codes of all test patients, sorted.
    """

    def __init__(self, runs: Sequence[Scored]) -> None:
        if not runs:
            raise ValueError("There are no runs to compare.")
        _check(runs)
        self.runs = runs
        self.upper_bound = {run.method: bool(run.upper_bound) for run in runs}
        self.methods = list(self.upper_bound)
        self.full = max(run.fraction for run in runs)
        whole = [run for run in runs if run.fraction == self.full]
        self._shared = shared_labels(whole)
        self.labels = sorted(set().union(*self._shared.values()))
        if not self.labels:
            raise ValueError("The methods have no label in common.")
        positives = np.sum([run.on_labels(self.labels).train_positives for run in whole], axis=0)
        stays = sum(run.stays["train"] for run in whole)
        self.prevalence = positives / max(stays, 1)
        self.masks = block_masks(positives, stays)
        self.patients = np.unique(np.concatenate([run.patients for run in whole]))

    def seeds(
        self, method: str, fraction: float | None = None, shared: dict[str, set[str]] | None = None
    ) -> Seeds:
        """A method's runs on `labels`, with patients numbered by their place in `patients`.

        In each fold, labels that are not in `shared` become unknown. The defaults are the full
        fraction and the labels that all methods share at it.
        """
        shared = shared or self._shared
        seeds = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: (run.seed, run.fold)):
            if (run.method, run.fraction) == (method, fraction or self.full):
                kept = run.on_labels([label for label in run.labels if label in shared[run.fold]])
                places = np.searchsorted(self.patients, run.patients)
                aligned = dataclasses.replace(kept.on_labels(self.labels), patients=places)
                seeds[run.seed].append(aligned)
        return list(seeds.values())
