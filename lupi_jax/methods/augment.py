"""What a training step does to its stays: variable dropout, then mixup."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8, Shaped

from lupi_jax import losses
from lupi_jax.data.features import Inputs
from lupi_jax.methods.base import Step
from lupi_jax.nn import noise
from lupi_jax.training.batches import LANE
from lupi_jax.xla import apart


def _of_next(x: Shaped[Array, "batch ..."]) -> Shaped[Array, "batch ..."]:
    """Each slot gets the row of the next slot in its lane."""
    # On a CPU, a gather keeps whatever is fused with it from being vectorised.
    return apart(x[np.roll(np.arange(len(x)).reshape(-1, LANE), -1, 1).ravel()])


class Blend(NamedTuple):
    """How much of each slot is its own stay. The rest is the next stay of its lane."""

    own: Float[Array, "batch"]

    def __call__(
        self, x: Shaped[Array, "batch ..."], kept: Float[Array, "batch ..."] | None = None
    ) -> Float[Array, "batch ..."]:
        """The blend of `x`, or of `kept * x`."""
        own = self.own.reshape(-1, *[1] * (x.ndim - 1))
        shares = (own, 1 - own) if kept is None else (own * kept, (1 - own) * _of_next(kept))
        mine, theirs = apart(shares)
        return mine * x + theirs * _of_next(x)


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
    blended = _of_next(valid) & step.model.mixup
    # By symmetry this is Beta(1, 1) mixup, with the larger share always called the stay's own.
    blend = Blend(jnp.where(blended, 0.5 + 0.5 * noise.uniform(seeds, "mixup", 1)[:, 0], 1))

    draws = noise.uniform(seeds, "variables", inputs.summaries.shape[-1])
    kept = (draws >= step.model.variable_dropout).astype(jnp.float32)[:, None]
    mixed = Inputs(
        blend(inputs.sequence, jnp.tile(kept, 2)),
        jnp.maximum(inputs.lengths, blended * _of_next(inputs.lengths)),
        blend(inputs.summaries, kept),
        blend(inputs.statics),
    )
    return Augmented(mixed, blend, step.batch.data.truth)


def known_label_loss(logits: Float[Array, "batch labels"], step: Step) -> Float[Array, "batch"]:
    """The cross-entropy of unblended stays."""
    truth = step.batch.data.truth
    return losses.label_loss(logits, truth > 0, weights=truth >= 0)
