"""What a training step does to its stays: variable dropout, then mixup."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Int8

from lupi_jax import losses
from lupi_jax.data.features import Inputs
from lupi_jax.methods.base import Step
from lupi_jax.nn import noise
from lupi_jax.training.batches import LANE


class Blend(NamedTuple):
    """Each stay's partner in its lane, and the share of the blend that stays its own."""

    partner: Int[Array, "batch"]
    own: Float[Array, "batch"]

    def __call__(self, x: Array) -> Array:
        own = self.own.reshape(-1, *[1] * (x.ndim - 1))
        return own * x + (1 - own) * x[self.partner]


class Augmented(NamedTuple):
    """A step's inputs after noise, with the blend that their targets must follow."""

    inputs: Inputs
    blend: Blend
    truth: Int8[Array, "batch labels"]

    def label_loss(self, logits: Float[Array, "batch labels"]) -> Float[Array, "batch"]:
        """The blend of both stays' cross-entropies, over the labels that each has known."""
        known = self.blend(self.truth >= 0)
        targets = self.blend(self.truth > 0) / jnp.maximum(known, 1e-9)
        return losses.label_loss(logits, targets, weights=known)


def augment(step: Step) -> Augmented:
    """Drops whole variables from each stay, and blends it with its neighbour in the lane."""
    inputs, seeds, valid = step.batch.data.inputs, step.batch.seeds, step.batch.valid
    slots = jnp.arange(len(valid))
    partner = slots - slots % LANE + (slots + 1) % LANE
    partner = jnp.where(valid[partner] & step.model.mixup, partner, slots)
    # By symmetry this is Beta(1, 1) mixup, with the larger share always called the stay's own.
    blend = Blend(partner, 0.5 + 0.5 * noise.uniform(seeds, "mixup", 1)[:, 0])

    draws = noise.uniform(seeds, "variables", inputs.summaries.shape[-1])
    kept = (draws >= step.model.variable_dropout).astype(jnp.float32)[:, None]
    mixed = Inputs(
        blend(inputs.sequence * jnp.tile(kept, 2)),
        jnp.maximum(inputs.lengths, inputs.lengths[partner]),
        blend(inputs.summaries * kept),
        blend(inputs.statics),
    )
    return Augmented(mixed, blend, step.batch.data.truth)


def known_label_loss(logits: Float[Array, "batch labels"], step: Step) -> Float[Array, "batch"]:
    """The cross-entropy of unblended stays."""
    truth = step.batch.data.truth
    return losses.label_loss(logits, truth > 0, weights=truth >= 0)
