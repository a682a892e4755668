"""What follows the networks: a ridge model's scores join theirs, and related labels are pooled."""

from typing import Any, NamedTuple

from jaxtyping import Float, Float32, Int32

from lupi_jax.data.features import Inputs
from lupi_jax.nn.products import ByColumn


class RandomFeatures(NamedTuple):
    """The weighted summaries and statics, then the absolute values of their random projections."""

    columns: Int32[Any, "columns"]
    mean: Float32[Any, "columns"]
    weight: Float32[Any, "columns"]
    projection: Float32[Any, "columns random"]
    offset: Float32[Any, "random"]
    centre: Float32[Any, "random"]

    def __call__(self, inputs: Inputs) -> Float[Any, "stays columns+random"]:
        x = (inputs.table()[:, self.columns] - self.mean) * self.weight
        random = abs(x @ self.projection + self.offset) - self.centre
        return x.__array_namespace__().hstack([x, random])


class Pooling(NamedTuple):
    """An affine map of the labels' scores that mixes labels only through their families."""

    own: Float32[Any, "labels"]
    gather: Float32[Any, "labels families"]
    borrow: Float32[Any, "families labels"]
    shift: Float32[Any, "labels"]

    def __call__(self, scores: Float[Any, "stays labels"]) -> Float[Any, "stays labels"]:
        return scores * self.own + scores @ self.gather @ self.borrow + self.shift


class Refinement(NamedTuple):
    """Refined logits are pooling(logits + features(inputs) @ kernel)."""

    features: RandomFeatures
    kernel: Float32[Any, "features labels"]
    pooling: Pooling

    def by_column(self) -> "Refinement":
        """The same, with its two large matrices in the form that predicts fastest."""
        features = self.features._replace(projection=ByColumn(self.features.projection.T))
        return self._replace(features=features, kernel=ByColumn(self.kernel.T))


def refine(
    refinement: Refinement, inputs: Inputs, logits: Float[Any, "stays labels"]
) -> Float[Any, "stays labels"]:
    """Applies a refinement to stays' inputs and the networks' logits for them."""
    return refinement.pooling(logits + refinement.features(inputs) @ refinement.kernel)
