"""One split of a cohort as arrays. Everything here is chosen and fitted on its training stays."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int, Int8

from lupi_jax.data import concepts
from lupi_jax.data.cohort import Cohort
from lupi_jax.data.features import Features
from lupi_jax.data.leaks import check_statics
from lupi_jax.data.splits import Split, patient_folds
from lupi_jax.errors import InputError
from lupi_jax.settings.config import Config

VALIDATION = -1


class HeldOut(NamedTuple):
    """Logits of examples from members that did not train on them, and those examples' truth."""

    logits: Float32[np.ndarray, "examples labels"]
    truth: Int8[np.ndarray, "examples labels"]


class Dataset:
    """What every method and seed of one split shares.

    Attributes:
        rows: The training stays, then the validation stays: the examples, as rows of the cohort.
        labels: The modelled labels.
        truth: The cohort's truth for those labels.
    """

    def __init__(self, cohort: Cohort, split: Split, config: Config) -> None:
        check_statics(cohort, split.train)
        self.cohort, self.split, self._config = cohort, split, config
        self.rows = np.concatenate([split.train, split.validation])
        self.features = Features.fit(cohort, split.train, config.data.window_hours)
        positives = (cohort.truth[split.train] == 1).sum(0)
        needed = concepts.scaled_threshold(config.data.min_label_stays, len(split.train), 1000)
        modelled = np.flatnonzero(positives >= needed)
        if not len(modelled):
            raise InputError(
                f"{cohort.name}: no label is positive in {needed} or more training stays, so "
                "there is nothing to learn."
            )
        self.labels = [cohort.labels[column] for column in modelled]
        if "stay_id" in self.labels:
            raise InputError(f"{cohort.name}: a label cannot be called stay_id. Rename it.")
        self.positives: Int[np.ndarray, "labels"] = positives[modelled]
        self.truth: Int8[np.ndarray, "stays labels"] = cohort.truth[:, modelled]

    @functools.cached_property
    def concepts(self) -> concepts.Concepts:
        """Every stay's concepts, in the vocabulary of the training stays."""
        found = concepts.all_concepts(self.cohort, self.split.train, self._config)
        return concepts.frequent(found, self.split.train, self._config)

    def folds(self, count: int, seed: int) -> Int[np.ndarray, "examples"]:
        """Each example's fold of the training patients, or `VALIDATION`."""
        drawn = patient_folds(self.cohort.patients[self.split.train], count, seed)
        return np.concatenate([drawn, np.full(len(self.split.validation), VALIDATION)])

    def held_out(self, members: int, folds: Int[np.ndarray, "examples"]) -> list[int]:
        """The fold that each member leaves out: the validation stays if any, or one of its own."""
        if len(self.split.validation):
            return [VALIDATION] * members
        filled = folds.max() + 1
        return [member % filled if filled > 1 else VALIDATION for member in range(members)]
