"""What a neural method is: an init, a loss and a predict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8, UInt8

from lupi_jax.data.features import Inputs
from lupi_jax.settings.model import LossSettings, ModelSettings
from lupi_jax.training.batches import Batch

Params = dict[str, Any]
Terms = dict[str, Float[Array, "batch"]]


class Stays(NamedTuple):
    """A method's examples. Labels and concepts are padded; padded labels are unknown (-1)."""

    inputs: Inputs
    concepts: UInt8[Any, "batch concepts"] | None = None
    truth: Int8[Any, "batch labels"] | None = None


class Priors(NamedTuple):
    """The share of training stays that have each label and each concept; 0 marks padding."""

    labels: Float[Any, "labels"]
    concepts: Float[Any, "concepts"]

    @property
    def label_count(self) -> Float[Array, ""]:
        """C."""
        return jnp.count_nonzero(self.labels).astype(jnp.float32)

    @property
    def concept_count(self) -> Float[Array, ""]:
        """d."""
        return jnp.count_nonzero(self.concepts).astype(jnp.float32)

    @property
    def mean_concepts(self) -> Float[Array, ""]:
        """The mean number of concepts in a training stay."""
        return self.concepts.sum()


class Start(NamedTuple):
    """What a method's weights start from. `inputs` gives shapes alone."""

    rng: np.random.Generator
    inputs: Inputs
    priors: Priors
    embedding: Float[np.ndarray, "concepts width"] | None
    model: ModelSettings


class Step(NamedTuple):
    """What a method's loss reads besides its weights."""

    priors: Priors
    batch: Batch
    gather: Callable[[Any], Any]
    model: ModelSettings
    loss: LossSettings


@dataclass(frozen=True, eq=False)
class Method:
    """A neural method.

    Attributes:
        init: One member's starting weights.
        loss: Weighted loss terms for each stay of a batch.
        predict: Label logits. Only an upper bound is given the stays' concepts.
        defaults: Its choice for each setting that is on automatic.
        privileged: Whether it trains with concepts.
        embedding_width: The setting that gives the width of its concept embedding, if it has one.
        upper_bound: Whether it reads concepts at test time, and so cannot be deployed.
        refined: Whether a ridge model joins it, and its rare labels borrow from related ones.
        represent: What its linear head reads, if `adapt` can add labels to it.
        represent_concepts: Where true concepts lie in that space, if the head reads them too.
        concept_logits: Each concept's score for a stay, if it retrieves concepts.
    """

    init: Callable[[Start], Params]
    loss: Callable[[Params, Step], Terms]
    predict: Callable[[Params, Priors, Stays, ModelSettings], Float[Array, "batch labels"]]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    privileged: bool = False
    embedding_width: str = ""
    upper_bound: bool = False
    refined: bool = False
    represent: Callable[[Params, Priors, Stays, ModelSettings], Array] | None = None
    represent_concepts: Callable[[Params, Priors, Stays, ModelSettings], Array] | None = None
    concept_logits: Callable[[Params, Priors, Stays, ModelSettings], Array] | None = None


@dataclass(frozen=True)
class Objective:
    """A method's loss with its settings, in the form that the train loop compiles and caches."""

    method: Method
    model: ModelSettings
    loss: LossSettings

    def __call__(self, params: Params, priors: Priors, batch: Batch, gather: Callable) -> Terms:
        return self.method.loss(params, Step(priors, batch, gather, self.model, self.loss))
