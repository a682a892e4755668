"""Other ways to train with concepts and predict without them, all on the default's encoder."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from lupi_jax import losses
from lupi_jax.methods import backbone, layers, teachers
from lupi_jax.methods.augment import Augmented, augment
from lupi_jax.methods.base import Method, Params, Priors, Start, Stays, Step, Terms
from lupi_jax.methods.students import NO_PI
from lupi_jax.nn import noise
from lupi_jax.settings.model import ModelSettings


def _encode(params: Params, step: Step) -> tuple[Augmented, Float[Array, "batch width"]]:
    mixed = augment(step)
    return mixed, backbone.encode(params["encoder"], mixed.inputs, step.model, step.batch.seeds)


def _labels(step: Step, mixed: Augmented, logits: Float[Array, "batch labels"]) -> Terms:
    return {"labels": step.loss.labels * mixed.label_loss(logits)}


def _concept_targets(step: Step, mixed: Augmented, logits: Array) -> Float[Array, "batch"]:
    """The cross-entropy of the concepts as targets, weighted by C/d, for stays that have any."""
    concepts, priors = step.batch.data.concepts, step.priors
    has = mixed.blend(concepts.any(-1))[:, None]
    targets = mixed.blend(concepts) / jnp.maximum(has, 1e-9)
    summed = losses.label_loss(logits, targets, weights=has * (priors.concepts > 0))
    return step.loss.auxiliary * priors.label_count / priors.concept_count * summed


def _with_concept_head(start: Start) -> Params:
    head = layers.init_head(start.rng, start.model.width, start.priors.concepts)
    return NO_PI.init(start) | {"concept_head": head}


def _mtl_loss(params: Params, step: Step) -> Terms:
    """The paper's multi-task baseline: concepts are further targets of one representation."""
    mixed, encoded = _encode(params, step)
    concepts = _concept_targets(step, mixed, layers.linear(params["concept_head"], encoded))
    return _labels(step, mixed, layers.linear(params["head"], encoded)) | {"concepts": concepts}


def _init_distillation(start: Start) -> Params:
    soft_head = layers.draw(start.rng, len(start.priors.concepts), len(start.priors.labels))
    return _with_concept_head(start) | {"soft_head": soft_head}


def _distil(params: Params, priors: Priors, encoded: Array) -> tuple[Array, Array]:
    """The logits of the concepts, and those of the labels given the encoding and soft concepts."""
    concept_logits = layers.linear(params["concept_head"], encoded)
    soft = jnp.where(priors.concepts > 0, jax.nn.sigmoid(concept_logits) - priors.concepts, 0)
    return concept_logits, layers.linear(params["head"], encoded) + soft @ params["soft_head"]


def _distillation_loss(params: Params, step: Step) -> Terms:
    """The paper's distillation: predicted concepts are a further input of the label head."""
    mixed, encoded = _encode(params, step)
    concept_logits, logits = _distil(params, step.priors, encoded)
    return _labels(step, mixed, logits) | {
        "concepts": _concept_targets(step, mixed, concept_logits)
    }


def _distillation_predict(p: Params, priors: Priors, stays: Stays, model: ModelSettings) -> Array:
    return _distil(p, priors, backbone.encode(p["encoder"], stays.inputs, model))[1]


def _fusion_loss(params: Params, step: Step) -> Terms:
    """The paper's data fusion: a head on both encodings, which are also drawn together.

    Half of the stays have their concepts masked, as all have at test time.
    """
    mixed, encoded = _encode(params, step)
    concepts = step.batch.data.concepts
    has = concepts.any(-1, keepdims=True)
    read = mixed.blend(has * teachers.read(params["reader"], step.priors, concepts, step))
    shown = noise.uniform(step.batch.seeds, "mask", 1) < 0.5
    apart = losses.label_loss(encoded, jax.lax.stop_gradient(jax.nn.sigmoid(read)), weights=has)
    fusion = step.loss.auxiliary * step.priors.label_count / step.model.width * apart
    logits = teachers.joint_logits(params, encoded, shown * read)
    return _labels(step, mixed, logits) | {"fusion": fusion}


def _fusion_predict(params: Params, _: Priors, stays: Stays, model: ModelSettings) -> Array:
    encoded = backbone.encode(params["encoder"], stays.inputs, model)
    return teachers.joint_logits(params, encoded, jnp.zeros_like(encoded))


def _generalised_loss(params: Params, step: Step) -> Terms:
    """Lopez-Paz et al. (2016): the student also imitates a teacher that reads the concepts."""
    mixed, encoded = _encode(params, step)
    logits, stays = layers.linear(params["head"], encoded), step.batch.data
    has = stays.concepts.any(-1)
    taught = teachers.MLP_TEACHER.predict(params["teacher"], step.priors, stays, step.model)
    soft = mixed.blend(jax.nn.sigmoid(jax.lax.stop_gradient(taught)))
    weights = (has & (mixed.blend(~has) == 0))[:, None] * (step.priors.labels > 0)
    return _labels(step, mixed, logits) | {
        "teacher": has * teachers.MLP_TEACHER.loss(params["teacher"], step)["labels"],
        "imitation": step.loss.auxiliary * losses.label_loss(logits, soft, weights=weights),
    }


def _heteroscedastic_loss(params: Params, step: Step) -> Terms:
    """Lambert et al. (2018): concepts set the variance of multiplicative Gaussian noise on g."""
    mixed, encoded = _encode(params, step)
    read = teachers.read(params["reader"], step.priors, step.batch.data.concepts, step)
    log_variance = jnp.clip(mixed.blend(read), -8, 4)
    normal = ndtri(noise.uniform(step.batch.seeds, "gaussian", encoded.shape[-1]))
    noisy = encoded * (1 + jnp.exp(log_variance / 2) * normal)
    penalty = step.loss.auxiliary * (log_variance**2).mean(-1)
    return _labels(step, mixed, layers.linear(params["head"], noisy)) | {"variance": penalty}


def _method(auxiliary: float, decay: float, **changes: Any) -> Method:
    defaults = {"loss.auxiliary": auxiliary, "training.weight_decay": decay}
    return dataclasses.replace(NO_PI, defaults=defaults, privileged=True, **changes)


MTL = _method(3.0, 900.0, init=_with_concept_head, loss=_mtl_loss)
DISTILLATION = _method(
    3.0,
    400.0,
    init=_init_distillation,
    loss=_distillation_loss,
    represent=None,
    predict=_distillation_predict,
)
DATA_FUSION = _method(
    0.2,
    800.0,
    init=teachers.init_joint,
    loss=_fusion_loss,
    represent=None,
    predict=_fusion_predict,
    embedding_width="width",
)
GENERALISED_DISTILLATION = _method(
    3.0,
    800.0,
    init=lambda start: NO_PI.init(start) | {"teacher": teachers.MLP_TEACHER.init(start)},
    loss=_generalised_loss,
    embedding_width="width",
)
HETEROSCEDASTIC_DROPOUT = _method(
    1.0,
    1200.0,
    init=lambda start: NO_PI.init(start) | {"reader": teachers.init_reader(start)},
    loss=_heteroscedastic_loss,
    embedding_width="width",
)
