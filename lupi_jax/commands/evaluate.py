"""`evaluate`: scores a trained model on another cohort."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from lupi_jax.commands.train import write_results
from lupi_jax.commands.workdir import locked
from lupi_jax.data.cohort import Cohort, Tables
from lupi_jax.data.splits import Split, split_cohort
from lupi_jax.errors import InputError
from lupi_jax.files import fingerprint
from lupi_jax.fitting.runs import score, stay_digest
from lupi_jax.model.folder import load
from lupi_jax.model.model import Model
from lupi_jax.settings.data import DataSettings

log = logging.getLogger(__name__)


def evaluate(
    workdir: str | os.PathLike[str],
    cohort: Tables,
    out: str | os.PathLike[str] | None = None,
    *,
    trust: Collection[str] = (),
) -> dict[str, Any]:
    """Scores every stay of a cohort; of the cohort that the model trained on, only the test stays.

    Args:
        workdir: Holds the model.
        cohort: A folder or data frames, with `stays`, `series` and `labels`.
        out: The folder for metrics.json and report.html; by default under `workdir`/evaluations.
        trust: Variables to accept although they seem to be in another unit.

    Returns:
        What metrics.json holds.
    """
    if out is not None and (Path(out) / "config.json").exists():
        raise InputError(f"{out} is a workdir, whose results would be lost. Choose another --out.")
    model = load(workdir)
    model.require_deployable()
    stays = model.read(cohort, trust=trust, labels=True)
    shared = len(set(model.labels) & set(stays.labels))
    if not shared:
        raise InputError(
            f"{stays.name} has none of the model's labels, such as {model.labels[0]!r}; its own "
            f"include {', '.join(map(repr, stays.labels[:3]))}."
        )
    log.info("The cohort has %d of the model's %d labels.", shared, len(model.labels))
    rows = np.arange(len(stays))
    if split := training_split(model, stays):
        rows = split.test
        log.info("The model was trained on this cohort, so only its test stays are scored.")
    if out is None:
        name = Path(stays.name).resolve()
        out = Path(workdir) / "evaluations" / f"{name.name[:40]}-{fingerprint([], name)[:8]}"
    with locked(Path(out)):
        scored = score(model, stays, rows)
        return write_results(Path(out), scored, stays.account, model.features.statics)


def training_split(model: Model, cohort: Cohort) -> Split | None:
    """The split that the model was trained with, if this is the cohort that it was trained on."""
    if stay_digest(cohort) != model.training["stay_digest"]:
        return None
    return split_cohort(cohort, DataSettings(**model.training["split"]))
