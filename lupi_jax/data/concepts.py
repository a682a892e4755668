"""The privileged information: concepts from the table, the notes and the hours after the window."""

import itertools
import logging
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import sparse

from lupi_jax import limits
from lupi_jax.data.cohort import Cohort
from lupi_jax.settings.config import Config

log = logging.getLogger(__name__)


class Concepts(NamedTuple):
    """Which stays have which concepts, as a sparse 0/1 matrix with a column per name."""

    present: sparse.csr_array
    names: list[str]

    def select(self, names: list[str]) -> "Concepts":
        """Exactly these columns; a name that is not here gets an empty one."""
        target = {name: column for column, name in enumerate(names)}
        pairs = [(old, target[name]) for old, name in enumerate(self.names) if name in target]
        old, new = np.array(pairs, np.int32).reshape(-1, 2).T
        move = sparse.csr_array(
            (np.ones(len(old), bool), (old, new)), (len(self.names), len(names))
        )
        return Concepts((self.present.astype(bool) @ move).astype(np.uint8), names)

    def dense(self, rows: Int[np.ndarray, "*shape"], width: int) -> np.ndarray:
        """The 0/1 rows of a batch, padded to `width` columns."""
        chosen = self.present[rows.ravel()]
        chosen.resize((rows.size, width))
        return chosen.toarray().reshape(*rows.shape, width)


def scaled_threshold(wanted: int, stays: int, one_in: int) -> int:
    """A count of stays that shrinks with a small cohort, but not below 2 unless asked."""
    return min(wanted, max(2, round(stays / one_in)))


def all_concepts(cohort: Cohort, train: Int[np.ndarray, "train"], config: Config) -> Concepts:
    """Every stay's concepts of every kind. Whatever is fitted sees the `train` rows alone."""
    stays = len(cohort.stay_ids)
    parts = [Concepts(sparse.csr_array((stays, 0), dtype=bool), [])]
    if cohort.concepts is not None:
        parts.append(Concepts(cohort.concepts, list(cohort.concept_names)))
    if len(cohort.note_texts):
        parts.append(_from_notes(cohort, train, config))
    if cohort.hourly.shape[1] > config.data.window_hours:
        parts.append(_from_future(cohort, train, config.data.window_hours))
    present = sparse.hstack([part.present.astype(bool) for part in parts], format="csr")
    names = [name for part in parts for name in part.names]
    return Concepts(present, names).select(sorted(set(names)))


def frequent(concepts: Concepts, train: Int[np.ndarray, "train"], config: Config) -> Concepts:
    """The vocabulary: the concepts that enough training stays have."""

    needed = scaled_threshold(config.data.min_concept_stays, len(train), 150)
    counts = np.bincount(concepts.present[train].indices, minlength=len(concepts.names))
    kept = [name for name, count in zip(concepts.names, counts, strict=True) if count >= needed]
    advice = "Raise data.min_concept_stays."
    limits.check(len(kept), limits.MAX_VOCABULARY, "concepts in the vocabulary", advice)
    log.info("Concepts: %d are in at least %d training stays.", len(kept), needed)
    return concepts.select(kept)


def tied_to_labels(
    concepts: Concepts, truth: Int[np.ndarray, "stays labels"], count: int = 8
) -> list[list[str]]:
    """For each label, the concepts most correlated with it, best first.

    A pair must share five stays, so that a rare label's list does not describe one patient.
    """
    stays, tied = len(truth), []
    totals = np.bincount(concepts.present.indices, minlength=len(concepts.names))
    spread = np.sqrt(np.maximum(totals * (stays - totals), 1))
    for column in truth.T:
        cases = np.flatnonzero(column == 1)
        shared = np.bincount(concepts.present[cases].indices, minlength=len(totals))
        score = np.where(shared >= 5, (shared * stays - totals * len(cases)) / spread, 0)
        tied.append([concepts.names[j] for j in np.argsort(-score)[:count] if score[j] > 0])
    return tied


def _from_notes(cohort: Cohort, train: Int[np.ndarray, "train"], config: Config) -> Concepts:
    from lupi_jax.text import note_concepts  # Only cohorts with notes pay for this import.

    owners = cohort.note_stays
    patients = np.unique(cohort.patients[owners], return_inverse=True)[1]
    found, names = note_concepts(cohort.note_texts, patients, np.isin(owners, train), config.text)
    notes = np.arange(len(owners))
    shape = (len(cohort.stay_ids), len(owners))
    of_stay = sparse.csr_array((np.ones(len(owners), bool), (owners, notes)), shape)
    return Concepts(of_stay @ found.astype(bool), names)


def _from_future(cohort: Cohort, train: Int[np.ndarray, "train"], window: int) -> Concepts:
    """Whether each variable was measured, high or low in each half of the later hours."""
    columns: list[np.ndarray] = []
    names: list[str] = []
    edges = np.unique(np.linspace(window, cohort.hourly.shape[1], 3).astype(int))
    for start, end in itertools.pairwise(edges):
        lowest, highest = np.empty((2, len(cohort), len(cohort.variables)), np.float32)
        for rows in np.array_split(np.arange(len(cohort)), len(cohort) // 1024 + 1):
            period = cohort.hourly[rows, start:end]
            lowest[rows], highest[rows] = np.fmin.reduce(period, 1), np.fmax.reduce(period, 1)
        for variable, low, high in zip(cohort.variables, lowest.T, highest.T, strict=True):
            fitted = train[~np.isnan(low[train])]
            if not len(fitted):
                continue
            states = {
                "measured": ~np.isnan(low),
                "low": low < np.quantile(low[fitted], 0.25),
                "high": high > np.quantile(high[fitted], 0.75),
            }
            columns += states.values()
            names += [f"later: {variable} {state}, hours {start}-{end}" for state in states]
    return Concepts(sparse.csr_array(np.reshape(columns, (-1, len(cohort.stay_ids))).T), names)
