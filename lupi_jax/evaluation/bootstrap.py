"""The bootstrap by patient: one set of draws, shared by all methods so that differences pair up."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool, Float, UInt8

from lupi_jax.evaluation.metrics import Scorer, Scores
from lupi_jax.evaluation.scored import Scored
from lupi_jax.threads import cores

LEVEL = 0.95
# Resampling a handful of cases cannot show how much they might have differed.
FEWEST_PATIENTS = 10
# Draws are scored in batches small enough for the running sums to stay in the CPU's caches.
_BATCH, _BATCH_VALUES, _THREADS = (8, 24), 1_500_000, 4


def draw_patients(patients: int, draws: int, seed: int) -> UInt8[np.ndarray, "draws patients"]:
    """How often each patient is in each resample of as many patients, with replacement."""
    rng = np.random.default_rng(seed)
    counts = np.empty((draws, patients), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(patients, size=patients), minlength=patients)
    return counts


def resample(
    folds: Sequence[Scored],
    masks: Bool[np.ndarray, "blocks labels"],
    counts: UInt8[np.ndarray, "draws patients"],
) -> Scores:
    """The scores of the test stays as they are (draw 0), and then under each row of `counts`."""
    scorer = Scorer(folds, masks, weighted=True)
    positives = sum(np.count_nonzero(run.truth == 1) for run in folds)
    batch = int(np.clip(_BATCH_VALUES // (positives + 1), *_BATCH))
    starts = range(0, len(counts), batch)
    with ThreadPoolExecutor(min(cores(), _THREADS)) as pool:
        drawn = pool.map(lambda i: scorer(counts[i : i + batch].T.astype("f4", order="C")), starts)
        parts = [scorer(), *drawn]
    return Scores(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))


def enough_cases(
    folds: Sequence[Scored], labels: Bool[np.ndarray, "labels"] | Sequence[int]
) -> bool:
    """Whether `FEWEST_PATIENTS` patients are positive for one of these labels, and as many not."""
    patients = np.concatenate([run.patients for run in folds])
    truth = np.concatenate([run.truth[:, labels] for run in folds])
    return all(
        len(np.unique(patients[(truth == kind).any(axis=1)])) >= FEWEST_PATIENTS for kind in (0, 1)
    )


def interval(values: Float[np.ndarray, "draws"]) -> list[float] | None:
    """The percentile interval of the draws after draw 0 that are defined, or None if none is."""
    drawn = values[1:][np.isfinite(values[1:])]
    return np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist() if len(drawn) else None
