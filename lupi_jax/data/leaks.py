"""Stops a run whose inputs hold a date, an id, or something that gives a label away."""

import re

import numpy as np
from jaxtyping import Float, Int

from lupi_jax.data.cohort import Cohort
from lupi_jax.data.separation import Separation, ranked
from lupi_jax.data.splits import by_stay_id
from lupi_jax.errors import InputError
from lupi_jax.tables.cells import is_date


def _words(pattern: str) -> re.Pattern[str]:
    """Finds `pattern` as whole words of a canonical name."""
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])")


_RECORD_ID = _words(
    "(subject|patient|person|hadm|stay|icustay|encounter|visit|record|row|case)_?(id|key)|"
    "patient(unit|healthsystem)stayid|uniquepid|mrn|ssn"
)
_ANY_ID = _words("id|identifier|uuid")
_DATE = _words(
    "(birth|admit|admission|discharge)?date(time)?|timestamp|dob|dod|"
    "(in|out|admit|disch|death|chart)time"
)
_OUTCOME = _words(
    "(icu|hosp|hospital|unit)?los|length_?of_?stay|(unit|hospital|icu)?discharge[a-z]*|disposition|"
    "death|died|dead|deceased|expired?|mortality|surviv(al|ed|or)|outcome"
)
_EARLIER = _words("pre|prior|previous|past|before|since|history|family|predicted|risk|prob")
_DIED = frozenset({"expired", "dead", "died", "deceased", "death", "dead/expired"})

# Fewer distinct values than this never count as ids.
MIN_IDS = 20


def check_statics(cohort: Cohort, rows: Int[np.ndarray, " rows"]) -> None:
    """Raises an InputError that names each static column that would make scores too good.

    Args:
        cohort: The cohort, with its labels. Variables that are ids or copies of a label count too.
        rows: The training stays. No others are looked at.
    """
    # One stay per patient, because a patient's stays share values and labels without any leak.
    rows = by_stay_id(cohort, rows)
    last = dict(zip(cohort.patients[rows].tolist(), rows.tolist(), strict=True))
    rows = np.fromiter(last.values(), np.int64)
    flags = _constant_flags(cohort, rows)
    separation = Separation(cohort.truth[rows], len(cohort.statics) + len(flags))
    faults = {name: "is named like an id" for name in cohort.variables if _RECORD_ID.match(name)}
    for name, values in flags.items():
        if (label := separation.label_given_away(values)) is not None:
            faults[name] = f"gives away the label {cohort.labels[label]}"
    for name, column in cohort.statics.items():
        values, is_text = column[rows], column.dtype == object
        filled = values[values != ""] if is_text else values[~np.isnan(values)]
        if not len(filled):
            continue
        distinct, _ = ranked(filled)
        if _is_date(name, distinct):
            faults[name] = "holds dates"
        elif _is_id(name, distinct, len(filled)):
            faults[name] = "looks like an id (if it names the patient, call it patient_id)"
        elif (label := separation.label_given_away(values)) is not None:
            faults[name] = f"gives away the label {cohort.labels[label]}"
        elif _OUTCOME.search(name) and not _EARLIER.search(name):
            faults[name] = "is named like an outcome (if it is known at admission, rename it)"
        elif is_text and not _DIED.isdisjoint(distinct) and not _EARLIER.search(name):
            faults[name] = "records deaths, which are known only after the window"
    if faults:
        found = "".join(f"\n  {name} {cause}" for name, cause in faults.items())
        raise InputError(
            f"These columns of {cohort.name} could make the scores too good:{found}\n"
            f"Remove them, or add them to the ignored ones: --config.data.ignore={','.join(faults)}"
        )


def _constant_flags(
    cohort: Cohort, rows: Int[np.ndarray, " rows"]
) -> dict[str, Float[np.ndarray, " rows"]]:
    """Variables that are always 0 in some stays and always 1 in the rest, as a label would be."""
    sample = cohort.hourly[rows[:100]]
    binary = ((sample == 0) | (sample == 1) | np.isnan(sample)).all(axis=(0, 1))
    flags = {}
    for variable in np.flatnonzero(binary & (sample == 0).any(axis=(0, 1))):
        values = cohort.hourly[rows, :, variable]
        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        if np.array_equal(low, high, equal_nan=True):
            flags[cohort.variables[variable]] = high
    return flags


def _is_date(name: str, distinct: np.ndarray) -> bool:
    if len(distinct) > 2 and _DATE.search(name):
        return True
    if distinct.dtype == object:
        return 2 * sum(map(is_date, distinct)) > len(distinct)
    year, month, day = distinct // 10_000, distinct // 100 % 100, distinct % 100
    compact = (year >= 1800) & (year <= 2300) & (month >= 1) & (month <= 12) & (day <= 31)
    # Counted since 1970 in seconds or finer, every date after 1973 is above 1e8.
    return bool(compact.all() or (len(distinct) > 2 and "time" in name and distinct[0] > 1e8))


def _is_id(name: str, distinct: np.ndarray, patients: int) -> bool:
    """Takes the distinct values of this many patients, who have one each."""
    unique = len(distinct) / patients
    if _RECORD_ID.search(name):
        return True
    if len(distinct) < MIN_IDS:
        return False
    if _ANY_ID.search(name) and unique > 0.8:
        return True
    mostly_unique = unique > (0.5 if len(distinct) >= 100 else 0.9)
    return mostly_unique and (distinct.dtype == object or _is_serial(distinct, patients))


def _is_serial(distinct: Float[np.ndarray, " distinct"], count: int) -> bool:
    """Whether whole numbers are handed out, not measured: long, or close together yet never equal.

    A measurement such as age in days has about one tie for every two neighbours that differ by 1.
    """
    if (distinct % 1).any():
        return False
    ties, neighbours = count - len(distinct), np.sum(np.diff(distinct) == 1)
    is_long = distinct[0] >= 100_000 and (distinct % 10).any()
    return bool(is_long or neighbours >= 24 + 20 * ties)
