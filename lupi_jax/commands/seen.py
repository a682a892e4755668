"""Remembers which stays a model was fitted on, so that it is never scored on them.

Each is a 64-bit hash of its id and its whole window, which only someone who already holds that
record can recognise. The hashes stay in the workdir, outside the model folder.
"""

import hashlib
import logging
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt64

from lupi_jax.data.cohort import Cohort
from lupi_jax.data.features import Features
from lupi_jax.errors import InputError
from lupi_jax.files import atomic

log = logging.getLogger(__name__)

FILE = "seen.npy"


def hashes(
    features: Features, cohort: Cohort, rows: Int[np.ndarray, "stays"]
) -> UInt64[np.ndarray, "stays"]:
    """The hash of each of these stays."""
    digests = []
    for part in np.array_split(rows, len(rows) // 256 + 1):
        for stay, hourly in zip(cohort.stay_ids[part], features.raw(cohort, part)[0], strict=True):
            record = np.fmax(hourly, -np.inf).tobytes()  # NaN has many bit patterns; -inf has one.
            digests.append(hashlib.sha256(stay.encode() + record).digest()[:8])
    return np.frombuffer(b"".join(digests), "<u8")


def write(workdir: Path, seen: UInt64[np.ndarray, "stays"]) -> None:
    """Stores the hashes in a workdir."""
    with atomic(workdir / FILE) as scratch:
        np.save(scratch, np.unique(seen))


def read(workdir: Path) -> UInt64[np.ndarray, "stays"]:
    """A workdir's hashes. A model folder that was copied away has none."""
    path = workdir / FILE if (workdir / FILE).exists() else workdir.parent / FILE
    if not path.exists() or (path.parent != workdir and workdir.name != "model"):
        log.warning(
            "%s has no %s, so stays that the model trained on cannot be left out.", workdir, FILE
        )
        return np.empty(0, np.uint64)
    try:
        return np.load(path)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged. Copy it again, or delete it.") from error


def unseen(
    seen: UInt64[np.ndarray, "seen"],
    features: Features,
    cohort: Cohort,
    rows: Int[np.ndarray, "stays"],
) -> Int[np.ndarray, "kept"]:
    """`rows`, less every stay of a patient of whom the model saw a stay."""
    known = set(cohort.patients[np.isin(hashes(features, cohort, np.arange(len(cohort))), seen)])
    kept = rows[np.array([patient not in known for patient in cohort.patients[rows]], bool)]
    if len(kept) < len(rows):
        log.warning(
            "Left out %s stays of patients that the model was fitted on.",
            f"{len(rows) - len(kept):,}",
        )
    return kept
