"""The linear maps from weights to scores: one matrix for all tasks, or rows of each task's own.

On a CPU, thin products run several times faster in one memory order than in the other, so a solver
keeps `turned`, which is `x` with its last two axes swapped, beside it. `Problem.ready` sets it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Weights = Float[Array, "tasks columns"]
# Rows by tasks for a SharedDesign; chunks by rows for a TaskDesign.
Scores = Float[Array, "_ _"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedDesign:
    """Every task scores every row. Padding rows are zero."""

    x: Float[Array, "rows columns"]
    tasks: int = field(metadata={"static": True})
    turned: Any = None

    def scores(self, weights: Weights) -> Scores:
        if self.tasks == 1:
            return self.x @ weights.T
        return jax.lax.optimization_barrier(weights @ self.turned).T

    def back(self, values: Scores) -> Weights:
        """The transpose of `scores`."""
        if self.tasks == 1:
            return (self.turned @ values).T
        return jax.lax.optimization_barrier(values.T) @ self.x

    def gram(self, values: Scores, first: int = 0) -> Float[Array, "tasks kept columns"]:
        """Each task's X' diag(values) X, from its row `first` on."""
        if first == self.x.shape[1] - 1:
            return self.back(values * self.x[:, first:])[:, None]
        return jax.lax.map(lambda one: (self.turned[first:] * one) @ self.x, values.T)

    def pooled_gram(self, values: Scores) -> Float[Array, "columns columns"]:
        """The sum of `gram` over tasks."""
        return (self.turned * values.sum(axis=1)) @ self.x

    def coupled_gram(
        self, values: Float[Array, "rows tasks tasks"]
    ) -> Float[Array, "unknowns unknowns"]:
        """The Hessian in the flattened weights of a loss that couples the scores of a row."""
        x = self.x

        def one_task(row: Float[Array, "rows tasks"]) -> Float[Array, "columns unknowns"]:
            return x.T @ (row[:, :, None] * x[:, None, :]).reshape(len(x), -1)

        return jax.lax.map(one_task, values.swapaxes(0, 1)).reshape(self.tasks * x.shape[1], -1)

    def per_task(self, values: Scores) -> Float[Array, " tasks"]:
        """Sums over each task's rows."""
        return values.sum(axis=0)

    def per_score(self, values: Float[Array, " tasks"]) -> Scores:
        """Spreads a value per task over its rows, ready to broadcast."""
        return values[None, :]

    def lowered(self, weights: Weights, scores: Scores) -> Weights:
        """What to multiply weights by for an inner product with `weights`, which give `scores`."""
        return weights

    def lengths(self, reach: Float[Array, " features"]) -> Float[Array, " rows"]:
        """The diagonal of X diag(reach) X', over the first columns."""
        return self.x[:, : len(reach)] ** 2 @ reach

    def part(self, rows: Int[Array, " size"], reach: Float[Array, " columns"]) -> "Part":
        """What the active-set method needs of these rows."""
        x = self.x[rows]
        return Part(lambda weights: x @ weights.T, (x * reach) @ x.T, lambda values: values.T @ x)


class Part(NamedTuple):
    """For a few rows: their `scores` from lowered weights, their X diag(reach) X', and `back`."""

    scores: Callable[[Weights], Scores]
    kernel: Float[Array, "size size"]
    back: Callable[[Scores], Weights]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelDesign(SharedDesign):
    """One task whose `x` is a kernel matrix and then the free columns, with a weight for each row.

    The weights' inner product is that of the kernel, so `back` is the transpose of `scores` in it.
    `low_rank` says that the kernel is known to have a thin factor, which is then the faster form.
    """

    low_rank: bool = field(default=False, metadata={"static": True})

    def back(self, values: Scores) -> Weights:
        return jnp.hstack([values.T, values.T @ self.x[:, len(self.x) :]])

    def gram(self, values: Scores, first: int = 0) -> Float[Array, "tasks kept columns"]:
        return ((self.x[:, first:] * values).T @ self.x)[None]

    def lowered(self, weights: Weights, scores: Scores) -> Weights:
        free = weights[:, len(self.x) :]
        return jnp.hstack([scores.T - free @ self.x[:, len(self.x) :].T, free])

    def lengths(self, reach: Float[Array, " features"]) -> Float[Array, " rows"]:
        return jnp.diagonal(self.x) * reach

    def part(self, rows: Int[Array, " size"], reach: Float[Array, " columns"]) -> Part:
        free = self.x[:, len(self.x) :][rows]
        return Part(
            lambda lowered: lowered.T[rows] + free @ lowered.T[len(self.x) :],
            self.x[rows[:, None], rows] * reach[0] + (free * reach[len(self.x) :]) @ free.T,
            lambda values: self.back(jnp.zeros((len(self.x), 1)).at[rows].add(values)),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PairedDesign(SharedDesign):
    """One task that scores each row twice: with all columns, then with those that `again` marks.

    It gives the interior-point method, and no other, the products of `stacked()` at half the work.
    """

    again: Float[Array, " columns"] = field(kw_only=True)

    def stacked(self) -> SharedDesign:
        both: Any = np.vstack([self.x, self.x * self.again])
        return SharedDesign(both, 1)

    def scores(self, weights: Weights) -> Scores:
        return (jnp.vstack([weights, weights * self.again]) @ self.turned).reshape(-1, 1)

    def back(self, values: Scores) -> Weights:
        first, second = values.reshape(2, -1) @ self.x
        return (first + second * self.again)[None]

    def gram(self, values: Scores, first: int = 0) -> Float[Array, "tasks kept columns"]:
        once, twice = values.reshape(2, -1)
        if first:
            kept = self.turned[first:]
            both = jnp.outer(self.again[first:], self.again)
            return ((kept * once) @ self.x + both * ((kept * twice) @ self.x))[None]
        marked = self.again[:, None] > 0
        gram = (self.turned * jnp.where(marked, once + twice, once)) @ self.x
        # A marked row is wrong in the unmarked columns, whose own rows hold those entries.
        return jnp.where(marked & ~marked.T, gram.T, gram)[None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TaskDesign:
    """Rows packed into equal chunks of one task each, so that a large task pads no small one.

    `task` is None when chunk i is the whole of task i. The methods are those of SharedDesign.
    """

    x: Float[Array, "chunks rows columns"]
    task: Int[Array, " chunks"] | None
    tasks: int = field(metadata={"static": True})
    turned: Any = None

    def _gather(self, values: Float[Array, "tasks ..."]) -> Float[Array, "chunks ..."]:
        return values if self.task is None else values[self.task]

    def _scatter(self, values: Float[Array, "chunks ..."]) -> Float[Array, "tasks ..."]:
        return values if self.task is None else jax.ops.segment_sum(values, self.task, self.tasks)

    def scores(self, weights: Weights) -> Scores:
        return jnp.einsum("crp,cp->cr", self.x, self._gather(weights))

    def back(self, values: Scores) -> Weights:
        return self._scatter(jnp.einsum("cpr,cr->cp", self.turned, values))

    def gram(self, values: Scores, first: int = 0) -> Float[Array, "tasks kept columns"]:
        if first == self.x.shape[2] - 1:
            return self.back(values * self.turned[:, first])[:, None]
        return self._scatter((self.turned[:, first:] * values[:, None]) @ self.x)

    def pooled_gram(self, values: Scores) -> Float[Array, "columns columns"]:
        return jnp.einsum("crk,crp->kp", self.x * values[..., None], self.x)

    def per_task(self, values: Scores) -> Float[Array, " tasks"]:
        return self._scatter(values.sum(axis=1))

    def per_score(self, values: Float[Array, " tasks"]) -> Scores:
        return self._gather(values)[:, None]


Design = SharedDesign | TaskDesign
