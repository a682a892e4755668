"""Splits by patient. None of them depends on the order of the cohort's rows."""

import hashlib
import heapq
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from lupi_jax.data.cohort import Cohort
from lupi_jax.errors import InputError
from lupi_jax.settings.data import DataSettings
from lupi_jax.tables.cells import category


class Split(NamedTuple):
    """Rows of a cohort, each array ordered by stay id."""

    train: Int[np.ndarray, " train"]
    validation: Int[np.ndarray, " validation"]
    test: Int[np.ndarray, " test"]


def split_cohort(cohort: Cohort, data: DataSettings) -> Split:
    """The cohort's own split, or its folds with one held out, or else a seeded split by patient.

    Validation is empty unless the cohort's `split` column names it.
    """
    if data.test_fold and cohort.fold is None:
        raise InputError(f"data.test_fold is set, but stays in {cohort.name} has no fold column.")
    if cohort.split is not None:
        _check_patients(cohort, cohort.split, "split")
        parts = cohort.split
    else:
        held_out = _fold_stays(cohort, data) if cohort.fold is not None else _drawn(cohort, data)
        parts = np.where(held_out, "test", "train")
    order = by_stay_id(cohort, np.arange(len(cohort.stay_ids)))
    split = Split(*(order[parts[order] == name] for name in Split._fields))
    if not len(split.train):
        raise InputError(f"No stay of {cohort.name} is left to train on. Check its split or fold.")
    return split


def test_folds(cohort: Cohort) -> list[str]:
    """The names of the cohort's folds, with 2 before 10. Empty if it has no `fold` column."""
    folds = () if cohort.fold is None else set(cohort.fold)
    return sorted(folds, key=lambda fold: (len(fold) if fold[-1].isdigit() else 0, fold))


def patient_folds(patients: np.ndarray, folds: int, seed: int) -> Int[np.ndarray, " stays"]:
    """A fold in range(folds) for each stay, one per patient, with near-equal numbers of stays.

    With fewer patients than folds, the last folds are empty.
    """
    ranks = _ranks(patients, f"folds {seed}")
    sizes = np.bincount(ranks)
    fold_of = np.empty(len(sizes), np.int64)
    loads = [(0, fold) for fold in range(folds)]
    for patient in np.argsort(-sizes, kind="stable").tolist():
        load, fold = loads[0]
        fold_of[patient] = fold
        heapq.heapreplace(loads, (load + int(sizes[patient]), fold))
    return fold_of[ranks]


def subsample(
    cohort: Cohort, rows: Int[np.ndarray, " rows"], fraction: float, seed: int
) -> Int[np.ndarray, " kept"]:
    """The rows of `fraction` of the patients, at least one. A larger fraction keeps them all."""
    ranks = _ranks(cohort.patients[rows], f"subsample {seed}")
    return rows[ranks < max(1, round(fraction * (ranks.max(initial=-1) + 1)))]


def by_stay_id(cohort: Cohort, rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """`rows`, ordered by stay id."""
    return np.array(sorted(rows.tolist(), key=cohort.stay_ids.tolist().__getitem__), np.int64)


def _ranks(patients: np.ndarray, salt: str) -> Int[np.ndarray, " stays"]:
    """Each stay's patient's place in a shuffle, which a hash keeps the same on every machine."""
    names = patients.tolist()
    order = sorted(set(names), key=lambda name: hashlib.sha256(f"{salt} {name}".encode()).digest())
    rank = {name: place for place, name in enumerate(order)}
    return np.array([rank[name] for name in names], np.int64)


def _drawn(cohort: Cohort, data: DataSettings) -> Bool[np.ndarray, " stays"]:
    ranks = _ranks(cohort.patients, f"split {data.split_seed}")
    patients = ranks.max() + 1
    return ranks < min(round(data.test_fraction * patients), patients - 1)


def _fold_stays(cohort: Cohort, data: DataSettings) -> Bool[np.ndarray, " stays"]:
    assert cohort.fold is not None
    _check_patients(cohort, cohort.fold, "fold")
    folds = test_folds(cohort)
    fold = category(data.test_fold) if data.test_fold else folds[0]
    if fold not in folds:
        raise InputError(
            f"data.test_fold is {data.test_fold}, but the folds of {cohort.name} are "
            f"{', '.join(folds[:20])}."
        )
    return cohort.fold == fold


def _check_patients(cohort: Cohort, parts: np.ndarray, column: str) -> None:
    first: dict[str, int] = {}
    for row, patient in enumerate(cohort.patients):
        other = first.setdefault(patient, row)
        if parts[other] != parts[row]:
            raise InputError(
                f"In stays of {cohort.name}, patient {patient} is in both {column} {parts[other]} "
                f"(stay {cohort.stay_ids[other]}) and {column} {parts[row]} (stay "
                f"{cohort.stay_ids[row]}). This overlap would inflate the scores. Give all stays "
                f"of a patient one {column}, or have a split drawn: --config.data.ignore={column}"
            )
