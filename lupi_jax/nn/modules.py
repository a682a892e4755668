"""Thin Flax modules: they hold the weights, and the pure functions beside them do the rest."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from lupi_jax.nn import matching, recurrent
from lupi_jax.nn.cells import CELLS


class ConceptEmbedding(nn.Module):
    """A vector of length about 1 for each concept. `embedding` is the matrix E."""

    concepts: int
    width: int

    def setup(self) -> None:
        start = nn.initializers.normal(self.width**-0.5)
        self.embedding = self.param("embedding", start, (self.concepts, self.width))

    def __call__(self, present: Shaped[Array, "*batch concepts"]) -> Float[Array, "*batch width"]:
        """The mean vector of each stay's concepts."""
        return matching.embed_concepts(present, self.embedding)


class RecurrentEncoder(nn.Module):
    """A "gru" or "lstm" over padded sequences: its last state, or with `pool` mean and maximum."""

    units: int
    cell: str = "gru"
    pool: bool = False

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "batch time features"],
        lengths: Int[Array, "batch"] | None = None,
    ) -> Float[Array, "batch width"]:
        batch, steps, features = inputs.shape
        columns = CELLS[self.cell].gates * self.units
        weights = recurrent.CellWeights(
            self.param("input", nn.initializers.lecun_normal(), (features, columns)),
            self.param("hidden", nn.initializers.orthogonal(), (self.units, columns)),
            self.param("bias", nn.initializers.zeros, (4 * self.units,)),
        )
        states = recurrent.encode(self.cell, weights, inputs, lengths)
        lengths = jnp.full(batch, steps) if lengths is None else lengths
        return (recurrent.pool_states if self.pool else recurrent.last_state)(states, lengths)


class AdditiveMatching(nn.Module):
    """Eq. 3 and 5 as printed. Returns the concepts' logits and phi."""

    @nn.compact
    def __call__(
        self, encoded: Float[Array, "*batch width"], embedding: Float[Array, "concepts width"]
    ) -> tuple[Float[Array, "*batch concepts"], Float[Array, "*batch width"]]:
        size = 2 * embedding.shape[1]
        projection = self.param("projection", nn.initializers.normal(size**-0.5), (size,))
        logits = matching.additive_logits(encoded, embedding, projection)
        return logits, matching.augment(encoded, matching.match(logits), embedding)


class BilinearMatching(nn.Module):
    """The default's matching and retrieval. Returns the concepts' logits and phi."""

    @nn.compact
    def __call__(
        self,
        encoded: Float[Array, "*batch width"],
        embedding: Float[Array, "concepts width"],
        frequencies: Float[Array, "concepts"],
    ) -> tuple[Float[Array, "*batch concepts"], Float[Array, "*batch width"]]:
        """`frequencies` holds the share of training stays that have each concept."""
        projection = self.param("projection", lambda _: jnp.eye(embedding.shape[1]))
        bias = self.param("bias", lambda _: jnp.log(jnp.maximum(frequencies, 1e-9)))
        gain = self.param("gain", nn.initializers.ones, ()) * frequencies.sum() / 2
        logits = matching.bilinear_logits(encoded, embedding, projection, bias)
        weights = matching.match(logits)
        return logits, matching.augment_centred(encoded, weights, embedding, bias, gain)
