"""Heads for new labels, on the representation of a network that stays frozen."""

import dataclasses

import numpy as np
from jaxtyping import Int

from lupi_jax.data.cohort import Cohort
from lupi_jax.data.concepts import Concepts
from lupi_jax.data.splits import patient_folds
from lupi_jax.evaluation.calibration import fit_calibration
from lupi_jax.fitting.logistic import fit_logistic
from lupi_jax.model.model import Model
from lupi_jax.model.network import Ensemble
from lupi_jax.model.tabular import Linear

_FOLDS = 5


def add_labels(
    model: Model, cohort: Cohort, rows: Int[np.ndarray, "stays"], concepts: Concepts
) -> Model:
    """The model with the cohort's labels added, from these rows.

    As in training, one head reads both the stays' physiology and their true concepts.
    """
    network = model.predictor
    assert isinstance(network, Ensemble)
    truth, folds = cohort.truth[rows], patient_folds(cohort.patients[rows], _FOLDS, 0)
    x = np.concatenate([network.representation(stays) for stays in model.chunks(cohort, rows)])
    views, owners = x, np.arange(len(rows))
    told = np.flatnonzero(np.diff(concepts.present[rows].indptr))
    if network.method.represent_concepts and len(told):
        chunks = model.chunks(cohort, rows[told], concepts)
        taught = [network.representation(stays, of_concepts=True) for stays in chunks]
        views, owners = np.concatenate([x, *taught]), np.concatenate([owners, told])

    def fit(used: np.ndarray) -> Linear:
        return fit_logistic(views[used[owners]], truth[owners][used[owners]], 10.0)

    held_out = np.zeros(truth.shape, np.float32)
    for fold in range(_FOLDS if folds.any() else 0):
        held_out[folds == fold] = fit(folds != fold)(x[folds == fold])
    positives = model.training["positives"] + (truth == 1).sum(0).tolist()
    return dataclasses.replace(
        model,
        simulated=model.simulated or cohort.account["simulated"],
        added=[*model.added, fit(folds >= 0)],
        labels=[*model.labels, *cohort.labels],
        calibration=model.calibration.concatenate(fit_calibration(held_out, truth)),
        training=model.training | {"positives": positives},
    )
