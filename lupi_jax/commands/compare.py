"""`compare`: several methods on the same patient splits, over folds, seeds and sizes."""

import dataclasses
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from lupi_jax.commands.inputs import data_digest, training_cohort
from lupi_jax.commands.workdir import Claim, as_begun, default_workdir, locked
from lupi_jax.data.cohort import Cohort, Tables
from lupi_jax.data.splits import patient_folds, split_cohort, subsample, test_folds
from lupi_jax.errors import InputError
from lupi_jax.evaluation import comparison
from lupi_jax.evaluation.scored import Scored
from lupi_jax.files import read_json, remove, write_json
from lupi_jax.fitting.dataset import Dataset
from lupi_jax.fitting.networks import NetworkRun
from lupi_jax.fitting.runs import Run, fit, plan_run
from lupi_jax.settings.config import COMPARED, Config, freeze, replace
from lupi_jax.settings.option import AUTO
from lupi_jax.settings.training import TrainingSettings
from lupi_jax.training.devices import is_primary, sum_over_hosts, use_cpu_cores
from lupi_jax.training.loop import Saving

log = logging.getLogger(__name__)


class Key(NamedTuple):
    """One run of a comparison. `fold` is its place among the cohort's folds."""

    fraction: float
    fold: int
    method: str
    seed: int

    def path(self, workdir: Path, suffix: str = "", kind: str = "runs") -> Path:
        """Where the run's file of this kind is kept."""
        name = f"{self.method}-fold{self.fold}-seed{self.seed}-fraction{self.fraction}"
        return workdir / kind / (name + suffix)


def compare(
    config: Any,
    workdir: str | os.PathLike[str] | None = None,
    cohort: Tables | None = None,
    *,
    methods: Sequence[str] = COMPARED,
    seeds: Sequence[int] | None = None,
    fractions: Sequence[float] = (1.0,),
    folds: int | None = None,
    draws: int = 1000,
) -> dict[str, Any]:
    """Trains and scores each method, and writes compare.json, tables and the report.

    Finished runs are kept, so a later call resumes, or adds methods, seeds and fractions.

    Args:
        config: As for `train`. Its method is set against the others.
        workdir: As for `train`.
        cohort: As for `train`.
        methods: What to compare.
        seeds: By default the config's.
        fractions: Shares of the training patients, for learning curves. All of them, 1, is added.
        folds: Cross-validates over this many folds, if the cohort has neither split nor fold.
        draws: Bootstrap resamples of the test patients.

    Returns:
        What compare.json holds.
    """
    config = freeze(config)
    reference, config = config.method, replace(config, {"method": Config.method})
    seeds = [config.seed] if seeds is None else seeds
    _check_options(config, methods, seeds, fractions, draws)
    use_cpu_cores(config.training.devices)
    folder = default_workdir("compare", config) if workdir is None else Path(workdir)
    config = as_begun(folder, config)
    claim = Claim(folder, config, {"command": "compare", "folds": folds})
    claim.check()
    stays = _with_folds(training_cohort(config, cohort), folds, config)
    names = [config.data.test_fold] if config.data.test_fold else test_folds(stays) or [""]
    sizes = sorted({1.0, *map(float, fractions)}, reverse=True)
    grid = itertools.product(sizes, range(len(names)), dict.fromkeys(methods), dict.fromkeys(seeds))
    keys = [Key(*key) for key in grid]

    with locked(folder):
        claim.take(data_digest(stays, config))
        pending = [key for key in keys if not key.path(folder, ".npz").exists()]
        done, began = len(keys) - len(pending), time.monotonic()
        for group in _groups(_plan(stays, config, names, pending, folder)):
            for number, key in enumerate(group, done + 1):
                fold = f", fold {names[key.fold]}" if names[key.fold] else ""
                share = f", {key.fraction:.0%} of the patients" if key.fraction < 1 else ""
                log.info(
                    "Run %d of %d: %s%s, seed %d%s",
                    number,
                    len(keys),
                    key.method,
                    fold,
                    key.seed,
                    share,
                )
            _fit(group, names, folder, config)
            done += len(group)
            if left := len(keys) - done:
                each = (time.monotonic() - began) / (len(pending) - left)
                log.info("About %s left.", tqdm.format_interval(each * left))
        if is_primary():
            remove(folder / "checkpoints")
        sum_over_hosts(np.zeros(1))  # The other hosts wait here until every run is written.
        return _summarise(keys, folder, stays, reference, draws)


def _check_options(
    config: Config,
    methods: Sequence[str],
    seeds: Sequence[int],
    fractions: Sequence[float],
    draws: int,
) -> None:
    if not methods or not seeds:
        raise InputError("compare needs at least one method and one seed.")
    for method, seed in itertools.product(methods, seeds):
        replace(config, {"method": method, "seed": seed})
    if not all(0 < fraction <= 1 for fraction in fractions):
        raise InputError(f"Each fraction must be above 0 and at most 1, not {list(fractions)}.")
    if not 0 <= draws <= 100_000:
        raise InputError(f"draws must be from 0 to 100,000, not {draws}.")


def _with_folds(cohort: Cohort, count: int | None, config: Config) -> Cohort:
    if count is None:
        return cohort
    if cohort.split is not None or cohort.fold is not None:
        raise InputError(f"{cohort.name} has its own split or fold column, so leave out --folds.")
    if not 2 <= count <= 100:
        raise InputError(f"--folds must be from 2 to 100, not {count}.")
    drawn = patient_folds(cohort.patients, count, config.data.split_seed)
    return dataclasses.replace(cohort, fold=drawn.astype(str).astype(object))


def _plan(
    cohort: Cohort, config: Config, folds: list[str], keys: list[Key], folder: Path
) -> Iterator[tuple[Key, Run]]:
    """Each key's run. Every method and seed of a fold and a fraction trains on the same stays."""
    for (fraction, fold), some in itertools.groupby(keys, lambda key: key[:2]):
        split = split_cohort(cohort, dataclasses.replace(config.data, test_fold=folds[fold]))
        if not len(split.test):
            raise InputError(f"{cohort.name} has no test stays, so there is nothing to compare.")
        train = subsample(cohort, split.train, fraction, config.data.split_seed)
        dataset = Dataset(cohort, split._replace(train=train), config)
        for key in some:
            settings = replace(config, {"method": key.method, "seed": key.seed})
            tensorboard = key.path(folder, kind="tensorboard")
            yield key, plan_run(dataset, settings, tensorboard, alone=False)


def _groups(runs: Iterator[tuple[Key, Run]]) -> Iterator[dict[Key, Run]]:
    """Gathers runs of one method and shape, which then share the devices as further members."""
    waiting: dict[tuple, dict[Key, Run]] = {}
    for key, run in runs:
        if not isinstance(run, NetworkRun):
            yield {key: run}
            continue
        group = waiting.setdefault(run.signature, {})
        group[key] = run
        if len(group) == _at_once(run.config.training):
            yield waiting.pop(run.signature)
    yield from waiting.values()


def _at_once(training: TrainingSettings) -> int:
    """Enough runs to fill the devices; an accelerator has room for several to itself."""
    if training.at_once != AUTO:
        return training.at_once
    devices = jax.local_device_count() if training.devices == AUTO else training.devices
    return max(devices // training.members, 1 if jax.default_backend() == "cpu" else 5)


def _fit(group: dict[Key, Run], folds: list[str], folder: Path, config: Config) -> None:
    """Trains runs at once, and keeps each one's predictions and what the report shows of it."""
    checkpoints = (
        folder / "checkpoints" / hashlib.sha256(repr(list(group)).encode()).hexdigest()[:16]
    )
    saving = Saving(checkpoints, config.training.checkpoint_seconds, final=False)
    results = fit(list(group.values()), saving)
    for key, fitted in zip(group, results, strict=True):
        # Every host scores, since each holds some of the test stays.
        scored = fitted.scored(fold=folds[key.fold], seed=key.seed, fraction=key.fraction)
        if not is_primary():
            continue
        notes = {"curves": fitted.curves, "statics": fitted.dataset.features.statics}
        concepts = fitted.tied_concepts() if key[:2] == (1, 0) else {}
        write_json(key.path(folder, ".json"), notes | {"concepts": concepts})
        scored.save(key.path(folder, ".npz"))
    if is_primary():
        remove(checkpoints)


def _summarise(
    keys: list[Key], folder: Path, cohort: Cohort, reference: str, draws: int
) -> dict[str, Any]:
    from lupi_jax.evaluation.exports import write_tables
    from lupi_jax.evaluation.report import write_report  # Slow to import.

    runs = [Scored.load(key.path(folder, ".npz")) for key in keys]
    result = comparison.compare(runs, reference=reference, draws=draws)
    if not is_primary():
        return result
    firsts = [key for key in keys if key._replace(method="") == keys[0]._replace(method="")]
    notes = {key.method: read_json(key.path(folder, ".json")) for key in firsts}
    write_json(folder / "compare.json", result)
    write_tables(result, folder / "tables")
    write_report(
        folder / "report.html",
        runs=runs,
        result=result,
        account=cohort.account,
        curves={method: one["curves"] for method, one in notes.items() if one["curves"]},
        concepts=max((one["concepts"] for one in notes.values()), key=len),
        statics=notes[keys[0].method]["statics"],
    )
    log.info("The report is %s", folder / "report.html")
    return result
