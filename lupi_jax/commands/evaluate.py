"""`evaluate`: scores a trained model on another cohort."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from lupi_jax.commands import seen
from lupi_jax.commands.train import write_results
from lupi_jax.commands.workdir import locked
from lupi_jax.data.cohort import Tables
from lupi_jax.errors import InputError
from lupi_jax.files import fingerprint
from lupi_jax.fitting.runs import score
from lupi_jax.model.folder import load
from lupi_jax.model.model import Model

log = logging.getLogger(__name__)


def evaluate(
    workdir: str | os.PathLike[str],
    cohort: Tables,
    out: str | os.PathLike[str] | None = None,
    *,
    trust: Collection[str] = (),
    model: Model | None = None,
) -> dict[str, Any]:
    """Scores the stays of a cohort, less those of any patient that the model was fitted on.

    Args:
        workdir: Holds the model.
        cohort: A folder or data frames, with `stays`, `series` and `labels`.
        out: The folder for metrics.json and report.html; by default under `workdir`/evaluations.
        trust: Variables to accept although they seem to be in another unit.
        model: The model of `workdir`, if it is loaded already.

    Returns:
        What metrics.json holds.
    """
    if out is not None and (Path(out) / "config.json").exists():
        raise InputError(f"{out} is a workdir, whose results would be lost. Choose another --out.")
    model = model or load(workdir)
    model.require_deployable()
    stays = model.read(cohort, trust=trust, labels=True)
    shared = len(set(model.labels) & set(stays.labels))
    if not shared:
        raise InputError(
            f"{stays.name} has none of the model's labels, such as {model.labels[0]!r}; its own "
            f"include {', '.join(map(repr, stays.labels[:3]))}."
        )
    log.info("The cohort has %d of the model's %d labels.", shared, len(model.labels))
    rows = seen.unseen(seen.read(Path(workdir)), model.features, stays, np.arange(len(stays)))
    if out is None:
        name = Path(stays.name).resolve()
        out = Path(workdir) / "evaluations" / f"{name.name[:40]}-{fingerprint([], name)[:8]}"
    with locked(Path(out)):
        scored = score(model, stays, rows)
        return write_results(Path(out), scored, stays.account, model.features.statics)
