"""Any method, from a dataset to a calibrated model and its scores on the test stays."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lupi_jax.data.cohort import Cohort
from lupi_jax.data.concepts import Concepts, tied_to_labels
from lupi_jax.evaluation.calibration import fit_calibration
from lupi_jax.evaluation.scored import UNKNOWN, Scored
from lupi_jax.fitting.dataset import Dataset, HeldOut
from lupi_jax.fitting.networks import NetworkRun, train_at_once
from lupi_jax.fitting.tabular import fit_tabular
from lupi_jax.methods.neural import NEURAL
from lupi_jax.model.model import Model, Predictor
from lupi_jax.settings.config import Config
from lupi_jax.training.loop import Saving

Curves = dict[str, list[float]]


class Fitted(NamedTuple):
    """A model, its training curves by name (none for a method without a train loop), and data."""

    model: Model
    curves: Curves
    dataset: Dataset

    def scored(self, *, fold: str = "", seed: int = 0, fraction: float = 1.0) -> Scored:
        """The model's predictions for the dataset's test stays."""
        concepts = self.dataset.concepts if self.model.upper_bound else None
        cohort, rows = self.dataset.cohort, self.dataset.split.test
        return score(self.model, cohort, rows, concepts, fold=fold, seed=seed, fraction=fraction)

    def tied_concepts(self) -> dict[str, list[str]]:
        """The concepts that go most with each label among the training stays."""
        if not self.model.concepts:
            return {}
        train, (present, names) = self.dataset.split.train, self.dataset.concepts
        tied = tied_to_labels(Concepts(present[train], names), self.dataset.truth[train])
        return {label: some for label, some in zip(self.dataset.labels, tied, strict=True) if some}


class TabularRun(NamedTuple):
    """A run of a method that has no train loop, and so trains alone."""

    dataset: Dataset
    config: Config


Run = NetworkRun | TabularRun


def plan_run(
    dataset: Dataset, config: Config, tensorboard: Path | None = None, alone: bool = True
) -> Run:
    """Checks that the method suits the dataset, and settles its automatic settings."""
    if config.method in NEURAL:
        return NetworkRun(dataset, config, tensorboard, alone)
    return TabularRun(dataset, config)


def fit(runs: Sequence[Run], saving: Saving | None = None) -> list[Fitted]:
    """Fits tabular runs in turn, or network runs of one signature at once."""
    networks = [run for run in runs if isinstance(run, NetworkRun)]
    if not networks:
        return [
            Fitted(_model(run, *fit_tabular(run.dataset, run.config)), {}, run.dataset)
            for run in runs
        ]
    fitted = []
    for run, (members, points) in zip(networks, train_at_once(networks, saving), strict=True):
        model = _model(run, *run.finish(members))
        curves = {name: [point[name] for point in points] for name in points[0]}
        fitted.append(Fitted(model, curves, run.dataset))
    return fitted


def _model(run: Run, predictor: Predictor, held_out: HeldOut) -> Model:
    dataset = run.dataset
    concepts = run.concepts.names if isinstance(run, NetworkRun) and run.concepts else []
    training = {
        "stays": {name: len(rows) for name, rows in dataset.split._asdict().items()},
        "positives": dataset.positives.tolist(),
        "test_fold": run.config.data.test_fold,
    }
    return Model(
        run.config.method,
        dataset.cohort.account["simulated"],
        dataset.features,
        predictor,
        [],
        dataset.labels,
        concepts,
        fit_calibration(*held_out),
        training,
    )


def score(
    model: Model,
    cohort: Cohort,
    rows: Int[np.ndarray, "stays"],
    concepts: Concepts | None = None,
    *,
    fold: str = "",
    seed: int = 0,
    fraction: float = 1.0,
) -> Scored:
    """The model's predictions for these rows. A label that the cohort lacks is unknown."""
    places = {label: column for column, label in enumerate(cohort.labels)}
    truth = np.pad(cohort.truth[rows], ((0, 0), (0, 1)), constant_values=UNKNOWN)
    statics = {name: values[rows] for name, values in cohort.statics.items()}
    sex, age = statics.get("sex", statics.get("gender")), statics.get("age")
    return Scored(
        method=model.method,
        upper_bound=model.upper_bound,
        fold=fold,
        seed=seed,
        fraction=fraction,
        stays=model.training["stays"] | {"test": len(rows)},
        simulated=model.simulated or cohort.account["simulated"],
        labels=tuple(model.labels),
        train_positives=np.array(model.training["positives"]),
        patients=np.unique(cohort.patients.astype(str), return_inverse=True)[1][rows],
        truth=truth[:, [places.get(label, -1) for label in model.labels]],
        probabilities=model.probabilities(cohort, rows, concepts),
        thresholds=model.calibration.thresholds,
        sex=None if sex is None else np.where(sex == sex, sex.astype(str), ""),
        age=None if age is None or age.dtype == object else age,
    )
