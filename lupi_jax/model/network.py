"""A trained ensemble of networks, applied to any number of stays."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float32

from lupi_jax.methods.base import Method, Params, Priors, Stays
from lupi_jax.methods.neural import NEURAL
from lupi_jax.settings.model import ModelSettings
from lupi_jax.training.devices import compiler_options


@functools.cache
def _compiled(function: Callable, model: ModelSettings) -> Callable:
    return jax.jit(lambda *arrays: function(*arrays, model), compiler_options=compiler_options())


def apply_in_blocks(function: Callable[[Stays], Any], stays: Stays) -> np.ndarray:
    """Applies `function` to blocks of one fixed size.

    So it compiles once, and a stay's result does not depend, even in its last bit, on how many
    other stays there are.
    """
    size, count = 16 if jax.default_backend() == "cpu" else 512, len(stays.inputs.lengths)

    def pad(array: np.ndarray) -> np.ndarray:
        out = np.zeros((max(-(-count // size), 1) * size, *array.shape[1:]), array.dtype)
        out[:count] = array
        return out

    whole = jax.tree.map(pad, stays)
    starts = range(0, max(count, 1), size)
    blocks = [function(jax.tree.map(lambda x, i=i: x[i : i + size], whole)) for i in starts]
    return np.concatenate(blocks)[:count]


@dataclass(frozen=True)
class Ensemble:
    """Members of one neural method, whose logits are averaged."""

    network: str
    settings: ModelSettings
    members: list[Params]
    priors: Priors

    @property
    def method(self) -> Method:
        """The network's functions."""
        return NEURAL[self.network]

    @functools.cached_property
    def _on_device(self) -> tuple[list[Params], Priors]:
        return jax.device_put((self.members, self.priors), jax.local_devices()[0])

    def each(self, function: Callable, stays: Stays) -> Float32[np.ndarray, "members stays out"]:
        """One of the method's functions of stays, for every member."""
        if isinstance(stays.inputs.lengths, jax.Array):  # Being exported.
            members, priors = jax.tree.map(jnp.asarray, (self.members, self.priors))
            return jnp.stack([function(p, priors, stays, self.settings) for p in members])
        members, priors = self._on_device
        compiled = _compiled(function, self.settings)
        calls = [functools.partial(compiled, params, priors) for params in members]
        return np.stack([apply_in_blocks(call, stays) for call in calls])

    def logits(self, stays: Stays) -> Float32[np.ndarray, "stays labels"]:
        """The mean logit of each label."""
        labels = np.count_nonzero(self.priors.labels)
        return self.each(self.method.predict, stays)[..., :labels].mean(0)

    def representation(
        self, stays: Stays, of_concepts: bool = False
    ) -> Float32[np.ndarray, "stays members*width"]:
        """What the members' heads read, side by side."""
        represent = self.method.represent_concepts if of_concepts else self.method.represent
        assert represent is not None
        each = self.each(represent, stays)
        return each.__array_namespace__().hstack(list(each))

    def retrieval(self, stays: Stays) -> Float32[np.ndarray, "stays concepts"]:
        """How much more of a stay's matching each concept gets than it gets on average."""
        assert self.method.concept_logits is not None
        usual = np.asarray(self.priors.concepts)
        usual = usual[usual > 0]
        logits = self.each(self.method.concept_logits, stays)[..., : len(usual)]
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True)).mean(0) - usual / usual.sum()
