"""Checks that go beyond the four metrics: are probabilities right, and for whom does it work?"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lupi_jax.evaluation.grid import Seeds, mean_label_aucs
from lupi_jax.evaluation.metrics import mean_defined, number, ratio, shown
from lupi_jax.evaluation.scored import Scored
from lupi_jax.evaluation.sheets import Cell, Sheet

# Figures for fewer patients are mostly noise, and could single someone out.
SMALLEST_GROUP = 20
_AGE_BANDS = {"under 18": 18, "18 to 44": 45, "45 to 64": 65, "65 to 79": 80, "80 and over": np.inf}
_PROBABILITY_EDGES = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75])


class Reliability(NamedTuple):
    """Mean predicted and observed frequency in bins of probability, and their summaries."""

    predicted: Float[np.ndarray, "bins"]
    observed: Float[np.ndarray, "bins"]
    calibration_error: float | None
    brier: float | None
    observed_over_expected: float | None


def _known_cells(seeds: Seeds) -> tuple[np.ndarray, np.ndarray]:
    runs = [(run, run.truth >= 0) for folds in seeds for run in folds]
    return (
        np.concatenate([run.truth[known] for run, known in runs]),
        np.concatenate([run.probabilities[known] for run, known in runs]),
    )


def _observed_over_expected(truth: np.ndarray, probabilities: np.ndarray) -> float | None:
    return number(ratio(truth.sum(), probabilities.sum(dtype=np.float64)))


def reliability(seeds: Seeds) -> Reliability:
    """How well one method's probabilities match the truth, over all labels, folds and seeds."""
    truth, probabilities = _known_cells(seeds)
    bins = np.searchsorted(_PROBABILITY_EDGES, probabilities)
    cells, expected, observed = (np.bincount(bins, x) for x in (None, probabilities, truth))
    drawn = cells >= SMALLEST_GROUP * len(seeds)
    return Reliability(
        expected[drawn] / cells[drawn],
        observed[drawn] / cells[drawn],
        number(ratio(np.abs(observed - expected).sum(), cells.sum())),
        number(ratio(np.square(probabilities - truth).sum(dtype=np.float64), cells.sum())),
        _observed_over_expected(truth, probabilities),
    )


def _groups(run: Scored, by: str) -> np.ndarray:
    """The name of each stay's group."""
    values = getattr(run, by)
    if by == "sex":
        return np.where(values == "", "unknown", values.astype(str))
    # NaN sorts after infinity.
    bands = np.searchsorted(list(_AGE_BANDS.values()), values, side="right")
    return np.array([*_AGE_BANDS, "unknown"])[bands]


def _only(run: Scored, by: str, group: str) -> Scored:
    rows = _groups(run, by) == group
    kept = {name: getattr(run, name)[rows] for name in ("patients", "truth", "probabilities")}
    return dataclasses.replace(run, sex=None, age=None, **kept)


def _large_groups(folds: list[Scored]) -> Iterator[tuple[str, str, int]]:
    patients = np.concatenate([run.patients for run in folds])
    for by in ("sex", "age"):
        if all(getattr(run, by) is not None for run in folds):
            groups = np.concatenate([_groups(run, by) for run in folds])
            names, stays = np.unique(groups, return_counts=True)
            for name in names[stays >= SMALLEST_GROUP] if by == "sex" else (*_AGE_BANDS, "unknown"):
                members = patients[groups == name]
                if len(np.unique(members)) >= SMALLEST_GROUP:
                    yield by, str(name), len(members)


def subgroups(methods: Mapping[str, Seeds]) -> Sheet:
    """The first method's macro AUC by sex and age band, beside the second's if there is one.

    Groups differ in which labels have cases, so each also gets the macro AUC of all test stays
    over just its labels.
    """
    (name, seeds), *others = methods.items()
    everyone = mean_label_aucs(seeds)
    rows = []
    for by, group, stays in _large_groups(seeds[0]):
        parts = [
            [[_only(run, by, group) for run in folds] for folds in method]
            for method in methods.values()
        ]
        aucs = [mean_label_aucs(part) for part in parts]
        scored = np.isfinite(aucs[0])
        values = [shown(number(mean_defined(x[scored]))) for x in (aucs[0], everyone, *aucs[1:])]
        cases = shown(_observed_over_expected(*_known_cells(parts[0])), ".2f")
        texts = [f"{by}: {group}", f"{stays:,}", f"{scored.sum():,}", *values, cases]
        rows.append([*map(Cell, texts)])
    header = ["group", "stays", "labels scored", name, f"{name}, all stays"]
    return Sheet(
        "Macro AUC over the labels that can be scored in each group; “all stays” is the whole test "
        "set on those same labels. These figures have no intervals, and small groups are noisy. "
        f"Groups of fewer than {SMALLEST_GROUP} patients are not shown.",
        [*header, *(other for other, _ in others), "observed / expected cases"],
        rows,
    )
