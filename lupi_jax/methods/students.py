"""Baselines that never see a concept: an encoder and a linear head."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.data.features import Inputs
from lupi_jax.methods import backbone, layers
from lupi_jax.methods.augment import augment
from lupi_jax.methods.base import Method, Params, Priors, Start, Stays, Step, Terms
from lupi_jax.methods.paper import PLAIN
from lupi_jax.nn import noise
from lupi_jax.settings.model import ModelSettings


def student(
    init_encoder: Callable[[Start], Params],
    encode: Callable[..., Float[Array, "batch width"]],
    width: str,
    defaults: Mapping[str, Any],
) -> Method:
    """A linear head on an encoder, whose output has the size of the setting named by `width`."""

    def init(start: Start) -> Params:
        head = layers.init_head(start.rng, getattr(start.model, width), start.priors.labels)
        return {"encoder": init_encoder(start), "head": head}

    def loss(params: Params, step: Step) -> Terms:
        mixed = augment(step)
        encoded = encode(params["encoder"], mixed.inputs, step.model, step.batch.seeds)
        return {
            "labels": step.loss.labels * mixed.label_loss(layers.linear(params["head"], encoded))
        }

    def represent(params: Params, _: Priors, stays: Stays, model: ModelSettings) -> Array:
        return encode(params["encoder"], stays.inputs, model)

    def predict(params: Params, priors: Priors, stays: Stays, model: ModelSettings) -> Array:
        return layers.linear(params["head"], represent(params, priors, stays, model))

    return Method(init, loss, predict, defaults, represent=represent)


def _init_final_hour(start: Start) -> Params:
    features = start.inputs.sequence.shape[-1] + start.inputs.statics.shape[-1]
    return layers.init_residual(start.rng, features, start.model.hidden, start.model.width)


def _encode_final_hour(
    params: Params, inputs: Inputs, model: ModelSettings, seeds: Array | None = None
) -> Float[Array, "batch width"]:
    features = jnp.concatenate([inputs.sequence[:, -1], inputs.statics], -1)
    if seeds is not None:
        features = noise.dropout(features, seeds, "features", model.dropout)
    return layers.residual(params, features)


NO_PI = dataclasses.replace(
    student(
        backbone.init,
        backbone.encode,
        "width",
        {"training.weight_decay": 1200.0, "model.variable_dropout": 0.3},
    ),
    refined=True,
)
RNN_STUDENT = student(backbone.init_plain, backbone.encode_plain, "units", PLAIN)
MLP_STUDENT = student(_init_final_hour, _encode_final_hour, "width", {"model.dropout": 0.1})
