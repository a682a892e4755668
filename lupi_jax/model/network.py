"""A trained ensemble of networks, applied to any number of stays."""

import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int

from lupi_jax.methods.base import Method, Params, Priors, Stays
from lupi_jax.methods.neural import NEURAL
from lupi_jax.model.refinement import Refinement, refine
from lupi_jax.model.tabular import Linear
from lupi_jax.nn.products import FEW_ROWS
from lupi_jax.settings.model import ModelSettings
from lupi_jax.threads import cores
from lupi_jax.xla import compiler_options, keeping_apart


def _group_shape() -> tuple[int, int]:
    """The blocks in a call, and the stays in a block."""
    return (8, FEW_ROWS) if jax.default_backend() == "cpu" else (1, 512)


@functools.cache
def _compiled(function: Callable, *settings: Any) -> Callable:
    """Returns f(weights, arrays, used), which applies `function` to the first `used` blocks."""

    @jax.default_matmul_precision("highest")  # So that an accelerator predicts what a CPU does.
    def by_blocks(weights: tuple, arrays: tuple, used: Int[Array, ""]) -> Array:
        @jax.jit  # Traced once, for both of its uses.
        def one(index: Array) -> Array:
            return function(*weights, *jax.tree.map(lambda x: x[index], arrays), *settings)

        like = jax.eval_shape(one, used)
        out = jnp.zeros((_group_shape()[0], *like.shape), like.dtype)
        first = jnp.zeros_like(used)  # A plain 0 has another type, and would be traced again.
        return jax.lax.fori_loop(first, used, lambda at, out: out.at[at].set(one(at)), out)

    return jax.jit(by_blocks, compiler_options=compiler_options(cpu=keeping_apart()))


def _in_blocks(calls: Sequence[Callable], arrays: tuple) -> Float32[np.ndarray, "calls stays out"]:
    """Applies each call to blocks of stays that have one fixed size.

    So it compiles once, and a stay's result does not depend, even in its last bit, on how many
    other stays there are. Small blocks keep one stay fast, and several in a call keep many fast.
    """
    (blocks, size), count = _group_shape(), len(jax.tree.leaves(arrays)[0])

    def group(start: int) -> tuple[tuple, np.int32]:
        stays = min(count - start, blocks * size)

        def cut(array: np.ndarray) -> np.ndarray:
            part = array[start : start + stays]
            if stays < blocks * size:
                part, given = np.zeros((blocks * size, *part.shape[1:]), part.dtype), part
                part[:stays] = given
            return part.reshape(blocks, size, *part.shape[1:])

        return jax.tree.map(cut, arrays), np.int32(-(-stays // size))

    groups = [group(start) for start in range(0, max(count, 1), blocks * size)]
    if len(groups) == 1:  # All are dispatched before the first is waited for.
        parts = [call(*groups[0]) for call in calls]
    else:
        with ThreadPoolExecutor(min(cores(), 8)) as pool:
            pairs = itertools.product(calls, groups)
            parts = list(pool.map(lambda one: np.asarray(one[0](*one[1])), pairs))
    return np.stack(parts).reshape(len(calls), len(groups) * blocks * size, -1)[:, :count]


def _apply(
    function: Callable, weights: Sequence[tuple], arrays: tuple, *settings: Any
) -> Float32[Any, "weights stays out"]:
    """function(*w, *arrays, *settings) for each w. JAX arrays are being exported, and go whole."""
    if not isinstance(jax.tree.leaves(arrays)[0], np.ndarray):
        return jnp.stack([function(*w, *arrays, *settings) for w in weights])
    compiled = _compiled(function, *settings)
    return _in_blocks([functools.partial(compiled, w) for w in weights], arrays)


@functools.cache
def _matching(concept_logits: Callable) -> Callable:
    """From a method's function for the concepts' logits to one for their softmax."""

    def weights(params: Params, priors: Priors, *rest: Any) -> Array:
        return jax.nn.softmax(concept_logits(params, priors, *rest), where=priors.concepts > 0)

    return weights


@dataclass(frozen=True)
class Ensemble:
    """Members of one neural method, whose logits are averaged and then perhaps refined."""

    network: str
    settings: ModelSettings
    members: list[Params]
    priors: Priors
    refinement: Refinement | None = None

    @property
    def method(self) -> Method:
        """The network's functions."""
        return NEURAL[self.network]

    @functools.cached_property
    def _on_device(self) -> tuple[list[Params], Priors, Refinement | None]:
        with jax.ensure_compile_time_eval():
            weights = (self.members, self.priors, self.refinement and self.refinement.by_column())
            return jax.device_put(weights, jax.local_devices()[0])

    def each(self, function: Callable, stays: Stays) -> Float32[np.ndarray, "members stays out"]:
        """One of the method's functions of stays, for every member."""
        members, priors, _ = self._on_device
        return _apply(function, [(params, priors) for params in members], (stays,), self.settings)

    def logits(self, stays: Stays) -> Float32[np.ndarray, "stays labels"]:
        """Each label's logit."""
        logits = self.each(self.method.predict, stays).mean(0)
        if self.refinement is not None:
            logits = _apply(refine, [self._on_device[2:]], (stays.inputs, logits))[0]
        return logits[:, self._labels]

    def representation(
        self, stays: Stays, of_concepts: bool = False
    ) -> Float32[np.ndarray, "stays members*width"]:
        """What the members' heads read, side by side."""
        represent = self.method.represent_concepts if of_concepts else self.method.represent
        assert represent is not None
        each = self.each(represent, stays)
        return each.__array_namespace__().hstack(list(each))

    def head(self) -> Linear:
        """The mean of the members' heads, as one linear map of `representation`."""
        heads, labels = [params["head"] for params in self.members], self._labels
        kernel = np.vstack([head["kernel"] for head in heads]) / len(heads)
        return Linear(kernel[:, labels], np.mean([head["bias"] for head in heads], 0)[labels])

    @property
    def _labels(self) -> slice:
        """The labels without their padding."""
        return slice(np.count_nonzero(self.priors.labels))

    def retrieval(self, stays: Stays) -> Float32[np.ndarray, "stays concepts"]:
        """How much more of a stay's matching each concept gets than it gets on average."""
        assert self.method.concept_logits is not None
        usual = np.asarray(self.priors.concepts)
        usual = usual[usual > 0]
        weights = self.each(_matching(self.method.concept_logits), stays)
        return weights.mean(0)[:, : len(usual)] - usual / usual.sum()
