"""The paper's teachers. They read concepts at test time, so they are upper bounds, not models."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.methods import backbone, layers
from lupi_jax.methods.augment import augment, known_label_loss
from lupi_jax.methods.base import Method, Params, Priors, Start, Stays, Step, Terms
from lupi_jax.methods.lupi import read_concepts, rescaled
from lupi_jax.nn import noise
from lupi_jax.settings.model import ModelSettings


def init_reader(start: Start) -> Params:
    """The weights of `read`."""
    width, hidden = start.model.width, start.model.hidden
    return {
        "embedding": start.embedding,
        "mix": layers.init_residual(start.rng, width, hidden, width),
    }


def read(
    params: Params, priors: Priors, concepts: Array, step: Step | None = None
) -> Float[Array, "batch width"]:
    """A feed-forward network on the mean embedding of each stay's concepts.

    The mean is centred and scaled as in the default method. `step` turns dropout on.
    """
    present = rescaled(priors, concepts)
    if step is not None:
        present = noise.dropout(present, step.batch.seeds, "concepts", step.loss.concept_dropout)
    return layers.residual(params["mix"], read_concepts(params, priors, present))


def _init_mlp(start: Start) -> Params:
    head = layers.init_head(start.rng, start.model.width, start.priors.labels)
    return {"reader": init_reader(start), "head": head}


def _mlp_loss(params: Params, step: Step) -> Terms:
    encoded = read(params["reader"], step.priors, step.batch.data.concepts, step)
    logits = layers.linear(params["head"], encoded)
    return {"labels": step.loss.labels * known_label_loss(logits, step)}


def _mlp_predict(params: Params, priors: Priors, stays: Stays, _: ModelSettings) -> Array:
    assert stays.concepts is not None
    return layers.linear(params["head"], read(params["reader"], priors, stays.concepts))


def init_joint(start: Start) -> Params:
    """An encoder of physiology, a reader of concepts, and one head over both."""
    head = layers.init_head(start.rng, 2 * start.model.width, start.priors.labels)
    return {"encoder": backbone.init(start), "reader": init_reader(start), "head": head}


def joint_logits(params: Params, encoded: Array, concepts_read: Array) -> Array:
    """The head of `init_joint`."""
    return layers.linear(params["head"], jnp.concatenate([encoded, concepts_read], -1))


def _oracle_loss(params: Params, step: Step) -> Terms:
    mixed = augment(step)
    encoded = backbone.encode(params["encoder"], mixed.inputs, step.model, step.batch.seeds)
    concepts_read = read(params["reader"], step.priors, step.batch.data.concepts, step)
    logits = joint_logits(params, encoded, mixed.blend(concepts_read))
    return {"labels": step.loss.labels * mixed.label_loss(logits)}


def _oracle_predict(params: Params, priors: Priors, stays: Stays, model: ModelSettings) -> Array:
    assert stays.concepts is not None
    encoded = backbone.encode(params["encoder"], stays.inputs, model)
    return joint_logits(params, encoded, read(params["reader"], priors, stays.concepts))


MLP_TEACHER = Method(
    _init_mlp,
    _mlp_loss,
    _mlp_predict,
    {"training.weight_decay": 100.0, "training.epochs": 15},
    privileged=True,
    embedding_width="width",
    upper_bound=True,
)
ORACLE_TEACHER = Method(
    init_joint,
    _oracle_loss,
    _oracle_predict,
    {"training.weight_decay": 100.0, "training.epochs": 15, "model.dropout": 0.7},
    privileged=True,
    embedding_width="width",
    upper_bound=True,
)
