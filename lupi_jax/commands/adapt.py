"""`adapt`: adds labels that a model never saw, and leaves its other predictions unchanged."""

import dataclasses
import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from lupi_jax.commands import seen
from lupi_jax.commands.inputs import data_digest
from lupi_jax.commands.train import write_results
from lupi_jax.commands.workdir import Claim, as_begun, locked
from lupi_jax.data.cohort import Cohort, Tables
from lupi_jax.data.concepts import all_concepts
from lupi_jax.data.leaks import check_statics
from lupi_jax.data.splits import Split, split_cohort
from lupi_jax.errors import InputError
from lupi_jax.fitting.new_labels import add_labels
from lupi_jax.fitting.runs import score
from lupi_jax.model import folder as model_folder
from lupi_jax.model.model import Model
from lupi_jax.model.network import Ensemble
from lupi_jax.settings.config import Config, freeze
from lupi_jax.settings.data import DataSettings

log = logging.getLogger(__name__)


def adapt(
    workdir: str | os.PathLike[str],
    cohort: Tables,
    out: str | os.PathLike[str],
    config: Any = None,
    *,
    trust: Collection[str] = (),
    model: Model | None = None,
) -> dict[str, Any]:
    """Fits a head for each label of `cohort` that the model lacks, and saves the larger model.

    Args:
        workdir: Holds the model, which is left as it is.
        cohort: Stays with and without the new labels. Concepts or notes help, but are optional. If
            it has a `split` or `fold` column, its test stays are only scored.
        out: The new workdir.
        config: Its `text` settings say how notes become concepts; give those of the training.
        trust: Variables to accept although they seem to be in another unit.
        model: The model of `workdir`, if it is loaded already.

    Returns:
        What metrics.json holds.
    """
    model, out = model or model_folder.load(workdir), Path(out)
    if not isinstance(model.predictor, Ensemble) or not model.predictor.method.represent:
        raise InputError(f"A {model.method} model cannot be adapted. Train lupi instead.")
    if out.resolve() == Path(workdir).resolve():
        raise InputError(f"{out} holds the model to adapt, which is kept. Choose another --out.")
    config = Config() if config is None else freeze(config)
    stays = model.read(cohort, trust=trust, labels=True, privileged=bool(model.concepts))
    split = _split(model, stays)
    cases = np.concatenate([split.train, split.validation])
    labels = _new_labels(model, stays, cases)
    columns = [stays.labels.index(label) for label in labels]
    stays_of_new = dataclasses.replace(stays, labels=tuple(labels), truth=stays.truth[:, columns])
    check_statics(stays_of_new, cases)

    facts = {"command": "adapt", "model": model_folder.digest(workdir)}
    with locked(out):
        Claim(out, as_begun(out, config), facts).take(data_digest(stays, config))
        window = dataclasses.replace(config, data=DataSettings(window_hours=model.features.hours))
        concepts = all_concepts(stays, cases, window).select(model.concepts)
        adapted = add_labels(model, stays_of_new, cases, concepts)
        log.info(
            "Added %d labels from %s stays: %s.", len(labels), f"{len(cases):,}", ", ".join(labels)
        )
        fitted_on = np.concatenate(
            [seen.read(Path(workdir)), seen.hashes(model.features, stays, cases)]
        )
        if not (out / "model").exists():
            seen.write(out, fitted_on)
            model_folder.save(adapted, out / "model")
        scored = score(adapted, stays, seen.unseen(fitted_on, model.features, stays, split.test))
        return write_results(out, scored, stays.account, model.features.statics)


def _split(model: Model, cohort: Cohort) -> Split:
    """As the cohort says, with the test fold of the training; otherwise every stay is a case."""
    fold = model.training["test_fold"]
    has_fold = cohort.fold is not None and fold in cohort.fold
    settings = DataSettings(test_fold=fold if has_fold else "", test_fraction=0)
    return split_cohort(cohort, settings)


def _new_labels(model: Model, cohort: Cohort, cases: np.ndarray) -> list[str]:
    truth, known = cohort.truth[cases], {*model.labels, "stay_id"}
    positives, negatives = (truth == 1).sum(0), (truth == 0).sum(0)
    counts = zip(cohort.labels, positives, negatives, strict=True)
    new = {label: without for label, cases, without in counts if cases and label not in known}
    if not new:
        raise InputError(
            f"{cohort.name} has no label that is new to the model and positive in a training stay."
        )
    for label, without in new.items():
        if not without:
            raise InputError(
                f"Every stay of {cohort.name} has the label {label}. Add stays that do not have it."
            )
    return list(new)
