"""What a training step does to its stays: variable dropout, then mixup."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from lupi_jax import losses
from lupi_jax.data.features import Inputs
from lupi_jax.methods.base import Step
from lupi_jax.nn import noise
from lupi_jax.training.batches import LANE
from lupi_jax.xla import apart


class Blend(NamedTuple):
    """How much of each stay of its lane goes into each slot."""

    shares: Float[Array, "lanes lane lane"]

    def __call__(self, x: Array) -> Array:
        # As a product, because XLA does not vectorise a gather fused with its neighbours on a CPU.
        by_lane = x.astype(jnp.float32).reshape(len(self.shares), LANE, -1)
        return jnp.matmul(self.shares, by_lane, precision="highest").reshape(x.shape)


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

    def of_next(x: Array) -> Array:
        return jnp.roll(x.reshape(-1, LANE), -1, 1).ravel()

    blended = of_next(valid) & step.model.mixup
    # By symmetry this is Beta(1, 1) mixup, with the larger share always called the stay's own.
    own = jnp.where(blended, 0.5 + 0.5 * noise.uniform(seeds, "mixup", 1)[:, 0], 1)
    own, same = own.reshape(-1, LANE, 1), jnp.eye(LANE)
    blend = Blend(own * same + (1 - own) * jnp.roll(same, 1, 1))

    draws = noise.uniform(seeds, "variables", inputs.summaries.shape[-1])
    kept = (draws >= step.model.variable_dropout).astype(jnp.float32)[:, None]
    # On a CPU, the product is vectorised only on its own.
    sequence = apart(inputs.sequence * apart(jnp.tile(kept, 2)))
    mixed = Inputs(
        blend(sequence),
        jnp.maximum(inputs.lengths, blended * of_next(inputs.lengths)),
        blend(inputs.summaries * kept),
        blend(inputs.statics),
    )
    return Augmented(mixed, blend, step.batch.data.truth)


def known_label_loss(logits: Float[Array, "batch labels"], step: Step) -> Float[Array, "batch"]:
    """The cross-entropy of unblended stays."""
    truth = step.batch.data.truth
    return losses.label_loss(logits, truth > 0, weights=truth >= 0)
