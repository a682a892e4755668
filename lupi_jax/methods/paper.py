"""The paper's method, with its equations as printed."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax import losses
from lupi_jax.methods import backbone, layers
from lupi_jax.methods.augment import augment
from lupi_jax.methods.base import Method, Params, Priors, Start, Stays, Step, Terms
from lupi_jax.methods.lupi import batch_contrast
from lupi_jax.nn import matching
from lupi_jax.settings.model import ModelSettings


def init(start: Start) -> Params:
    """The cell, the embedding, Eq. 3's A, and a linear head."""
    units = start.model.units
    return {
        "encoder": backbone.init_plain(start),
        "embedding": start.embedding,
        "projection": layers.draw(start.rng, 2 * units, 1),
        "head": layers.init_head(start.rng, units, start.priors.labels),
    }


def retrieve(
    params: Params, priors: Priors, encoded: Float[Array, "batch units"]
) -> tuple[Float[Array, "batch concepts"], Float[Array, "batch units"]]:
    """The logits of Eq. 3, and phi of Eq. 5."""
    logits = matching.additive_logits(encoded, params["embedding"], params["projection"][:, 0])
    logits = jnp.where(priors.concepts > 0, logits, -1e9)
    return logits, matching.augment(encoded, matching.match(logits), params["embedding"])


def loss(params: Params, step: Step) -> Terms:
    """The terms of Eq. 7, whose penalty is the weight decay, and the labels' cross-entropy.

    The paper names no classifier. A linear head on phi is trained along with the rest.
    """
    concepts, mixed = step.batch.data.concepts, augment(step)
    encoded = backbone.encode_plain(params["encoder"], mixed.inputs, step.model, step.batch.seeds)
    logits, phi = retrieve(params, step.priors, encoded)
    matched = losses.paper_matching_loss(
        logits, mixed.blend(concepts), where=step.priors.concepts > 0
    )
    contrast = step.loss.contrastive * batch_contrast(step, phi, squared=False)
    head = layers.linear(params["head"], phi)
    return {
        "equation 7": losses.total_loss(
            contrast, concepts.any(-1) * matched, lam=step.loss.matching
        ),
        "labels": step.loss.labels * mixed.label_loss(head),
    }


def _retrieved(params: Params, priors: Priors, stays: Stays, model: ModelSettings) -> tuple:
    return retrieve(params, priors, backbone.encode_plain(params["encoder"], stays.inputs, model))


PLAIN = {"model.cell": "lstm", "model.hours_per_step": 1}
"""The paper's encoder."""

PAPER = Method(
    init,
    loss,
    lambda params, *rest: layers.linear(params["head"], _retrieved(params, *rest)[1]),
    defaults=PLAIN
    | {
        "model.embedding_start": "cooccurrence",
        "model.dropout": 0.0,
        "loss.matching": 1.0,
        "loss.contrastive": 1.0,
    },
    privileged=True,
    embedding_width="units",
    represent=lambda *args: _retrieved(*args)[1],
    concept_logits=lambda *args: _retrieved(*args)[0],
)
