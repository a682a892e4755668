"""Heads for new labels, on the representation of a network that stays frozen."""

import dataclasses

import numpy as np
from jaxtyping import Int

from lupi_jax.data.cohort import Cohort
from lupi_jax.data.concepts import Concepts
from lupi_jax.data.hierarchy import families
from lupi_jax.data.splits import patient_folds
from lupi_jax.evaluation.calibration import fit_calibration
from lupi_jax.fitting.dataset import HeldOut
from lupi_jax.fitting.logistic import logistic_path
from lupi_jax.fitting.refining import choose_pooling
from lupi_jax.model.model import Model
from lupi_jax.model.network import Ensemble
from lupi_jax.model.tabular import Linear

_FOLDS = 4
_STRENGTH = 0.1  # Of the penalty, over the variance of the representation.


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

    strength = _STRENGTH * max(x.var(0).sum(), 1e-6)

    def fit(used: np.ndarray) -> Linear:
        return next(logistic_path(views[used[owners]], truth[owners][used[owners]], [strength]))

    head, held_out = fit(folds >= 0), np.zeros(truth.shape, np.float32)
    for fold in range(_FOLDS if folds.any() else 0):
        held_out[folds == fold] = fit(folds != fold)(x[folds == fold])
    positives = np.array(model.training["positives"] + (truth == 1).sum(0).tolist())

    if network.settings.hierarchy:
        # The old heads read the same representation, so borrowing from them folds into the new.
        heads = [network.head(), *model.added]
        scores = np.hstack([*(old(x) for old in heads), held_out])
        known = np.pad(truth, ((0, 0), (len(model.labels), 0)), constant_values=-1)
        related = families([*model.labels, *cohort.labels])
        pool = choose_pooling(HeldOut(scores, known), scores, positives, related)
        new = slice(len(model.labels), None)
        kernel = np.hstack([one.kernel for one in (*heads, head)])
        bias = np.hstack([one.bias for one in (*heads, head)])
        head = Linear(pool._replace(shift=0)(kernel)[:, new], pool(bias)[new])
        held_out = pool(scores)[:, new]

    return dataclasses.replace(
        model,
        simulated=model.simulated or cohort.account["simulated"],
        added=[*model.added, head],
        labels=[*model.labels, *cohort.labels],
        calibration=model.calibration.concatenate(fit_calibration(held_out, truth)),
        training=model.training | {"positives": positives.tolist()},
    )
