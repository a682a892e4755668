"""Several methods on the same test stays, with paired intervals: the contents of compare.json."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from lupi_jax.evaluation.bootstrap import LEVEL, draw_patients, enough_cases, interval, resample
from lupi_jax.evaluation.findings import summary
from lupi_jax.evaluation.grid import Grid
from lupi_jax.evaluation.learning_curves import learning_curves
from lupi_jax.evaluation.metrics import (
    BLOCKS,
    METRICS,
    Scores,
    as_blocks,
    describe_labels,
    mean_defined,
    number,
)
from lupi_jax.evaluation.scored import Scored

__all__ = ["compare", "summary"]


def _by_name(values: np.ndarray, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    return {
        block: dict(zip(METRICS, map(convert, row), strict=True))
        for block, row in zip(BLOCKS, values, strict=True)
    }


def _intervals(
    draws: Float[np.ndarray, "blocks metrics draws"], enough: Sequence[bool]
) -> dict[str, Any]:
    return _by_name(np.where(np.array(enough)[:, None, None], draws, np.nan), interval)


def _stays(folds: Sequence[Scored]) -> dict[str, int]:
    """A fold's mean training and validation stays, and the test stays of all folds."""
    counts = {split: [run.stays[split] for run in folds] for split in folds[0].stays}
    return {k: round(np.sum(v) if k == "test" else np.mean(v)) for k, v in counts.items()}


def _pairs(methods: Sequence[str], reference: str, baseline: str) -> list[tuple[str, str]]:
    """The reference against the baseline and each other method, then each against the baseline."""
    pairs = [(reference, baseline)]
    pairs += [(reference, x) for x in methods] + [(x, baseline) for x in methods]
    return [(a, b) for a, b in dict.fromkeys(pairs) if a != b and {a, b} <= set(methods)]


def compare(
    runs: Sequence[Scored],
    *,
    reference: str = "lupi",
    baseline: str = "no_pi",
    draws: int = 1000,
    seed: int = 0,
) -> dict[str, Any]:
    """The contents of compare.json, as docs/evaluation.md describes them.

    Args:
        runs: For each method, seed and fraction, a run per fold. Methods may differ in their
            seeds and smaller fractions, but all need the largest fraction.
        reference: The method that is set against every other. It may be absent.
        baseline: The method without privileged information that all are set against. Likewise.
        draws: Resamples of the test patients. With none, there are no intervals.
        seed: Of the resampling.
    """
    grid = Grid(runs)
    simulated = any(run.simulated for run in runs)
    tested = grid.seeds(grid.methods[0])[0]
    enough = [enough_cases(tested, mask) for mask in grid.masks]
    counts = draw_patients(len(grid.patients), draws if any(enough) else 0, seed)

    methods, scores = {}, {}
    for method in grid.methods:
        seeds = grid.seeds(method)
        blocks, labels = zip(*(resample(x, grid.masks, counts) for x in seeds), strict=True)
        mean = Scores(mean_defined(np.array(blocks)), mean_defined(np.array(labels)))
        scores[method] = mean
        estimates = np.array(blocks)[..., 0].transpose(1, 2, 0)
        methods[method] = {
            "method": method,
            "upper_bound": grid.upper_bound[method],
            "simulated": simulated,
            "stays": _stays(seeds[0]),
            "seeds": [int(folds[0].seed) for folds in seeds],
            **as_blocks(mean, grid.masks),
            "intervals": _intervals(mean.blocks, enough),
            "seed_sd": _by_name(estimates, lambda x: number(x.std(ddof=1)) if len(x) > 1 else None),
        }

    differences = []
    for method, against in _pairs(grid.methods, reference, baseline):
        gaps = scores[method].blocks - scores[against].blocks
        differences.append(
            {"method": method, "against": against}
            | _by_name(gaps[..., 0], number)
            | {"intervals": _intervals(gaps, enough)}
        )

    per_label = describe_labels(tested, grid.prevalence, grid.masks)
    paired = reference != baseline and {reference, baseline} <= scores.keys()
    for column, label in enumerate(per_label.values()):
        label["auc"] = {name: number(one.labels[column, 0]) for name, one in scores.items()}
        label["gain"] = label["gain_interval"] = None
        if paired:
            gain = scores[reference].labels[column] - scores[baseline].labels[column]
            label["gain"] = number(gain[0])
            label["gain_interval"] = interval(gain) if enough_cases(tested, [column]) else None

    return {
        "reference": reference if reference in methods else None,
        "baseline": baseline if baseline in methods and baseline != reference else None,
        "simulated": simulated,
        "fraction": float(grid.full),
        "folds": [run.fold for run in tested],
        "stays": _stays(tested),
        "bootstrap": {"patients": len(grid.patients), "draws": draws, "level": LEVEL, "seed": seed},
        "methods": methods,
        "differences": differences,
        "labels": per_label,
        "learning_curves": learning_curves(grid, baseline),
    }
