"""Whole commands with default settings. Cold means that no compiled code is cached yet."""

import itertools
import statistics
import tempfile
from pathlib import Path

import pandas as pd

import lupi_jax
from benchmarks.harness import DATA, Row, command, seconds
from benchmarks.simulated import simulated_cohort


def run(quick):
    with tempfile.TemporaryDirectory() as scratch:
        yield from _run(Path(scratch), quick)


def _run(scratch, quick):
    numbers = itertools.count()

    def timed(case, *argv, states=("cold", "warm")):
        """Each run gets a new workdir for {}; a case's runs share a cache that starts empty."""
        cache = scratch / f"cache{next(numbers)}"
        for state in states:
            filled = [str(word).replace("{}", str(scratch / f"{case} {state}")) for word in argv]
            wall, peak = command(*filled, cache=cache)
            yield Row("end_to_end", f"{case}, {state}", None, wall, None, f"peak {peak:.2f} GB")

    def train(case, root, *flags, **options):
        return timed(case, f"--config.data.root={root}", "--workdir={}", *flags, **options)

    yield from timed("--help", "--help", states=["cold"])
    yield from timed(
        "train on the simulated MIMIC-III", "--config=mimic", "--workdir={}", states=["cold"]
    )
    if (eicu := DATA / "eicu-cohort").is_dir():
        yield from train("train on eicu-cohort", eicu, states=["cold", "warm"][: 2 - quick])
        if not quick:
            yield from timed(
                "compare on eicu-cohort", "compare", f"--config.data.root={eicu}", "--workdir={}"
            )
    sizes = [600] if quick else [22_043, 220_000]
    for stays in sizes:
        case = f"train on {stays:,} simulated stays"
        yield from train(case, simulated_cohort(stays), states=["cold"])
    case, logistic = f"train logistic on {sizes[0]:,} simulated stays", "--config.method=logistic"
    yield from train(case, simulated_cohort(sizes[0]), logistic, states=["cold"])

    workdir = scratch / f"train on {sizes[0]:,} simulated stays cold"
    for stays in (1, 5_000 if quick else 100_000):
        argv = ["predict", "--workdir", workdir, "--data", simulated_cohort(stays), "--out={}.csv"]
        yield from timed(f"predict {stays:,} simulated", *argv)
    stays = 600 if quick else 20_000
    other = simulated_cohort(stays, labels=170)  # The model was trained on 148.
    for name in ("evaluate", "adapt"):
        argv = [name, "--workdir", workdir, "--data", other, "--out={}"]
        yield from timed(f"{name} on {stays:,} simulated stays", *argv, states=["cold"])

    model, one = lupi_jax.load(workdir), simulated_cohort(1)
    frames = {name: pd.read_parquet(one / f"{name}.parquet") for name in ("stays", "series")}
    each = statistics.median(seconds(lambda: model.predict(frames)) for _ in range(200))
    yield Row("end_to_end", "predict 1 simulated, loaded model", None, each, None, "data frames")
