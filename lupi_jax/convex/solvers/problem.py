"""The problem that every solver takes, and the duality gap on which they stop."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lupi_jax.convex.penalties import Coef, Scalar
from lupi_jax.convex.solvers.designs import Design, KernelDesign, Scores, Weights
from lupi_jax.convex.solvers.losses import Loss, MulticlassHinge
from lupi_jax.convex.solvers.regularisers import Norm, Penalty, PerFeature, SharedMean

# Separable data can have an optimum of zero, so the gap is relative to the objective plus this
# share of the objective at zero weights.
SMALLEST_OBJECTIVE = 1e-6
# A dual point counts as feasible when its constraints hold to this share of its size.
ROUNDING = 1e-11
BALANCING_ROUNDS = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Minimise loss(design.scores(W)) + sum(ridge * C^2) + penalty(C), for C = W[:, :features].

    The columns after `features` are free: intercepts, as a rule. `baseline` is the objective of
    a model that has learnt nothing.
    """

    design: Design
    loss: Loss
    ridge: PerFeature | None
    penalty: Penalty | None
    baseline: Scalar
    features: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.tasks, self.design.x.shape[-1]

    @property
    def has_free_mean(self) -> bool:
        return isinstance(self.penalty, SharedMean) and not self.penalty.mean_weight

    def ready(self) -> "Problem":
        """The problem with its design's transpose, which a solver makes once, before its loop."""
        turned = jax.lax.optimization_barrier(self.design.x.mT)
        return replace(self, design=replace(self.design, turned=turned))

    def widen(self, coef: Float[Array, "*batch features"]) -> Float[Array, "*batch columns"]:
        """Appends zeros for the free columns."""
        return jnp.pad(coef, [(0, 0)] * (coef.ndim - 1) + [(0, self.shape[1] - self.features)])

    def squares(self, coef: Coef) -> Coef:
        """The terms of the squared norm that the ridge weighs."""
        if not isinstance(self.design, KernelDesign):
            return coef**2
        return coef * self.design.scores(self.widen(coef)).T

    def objective(self, weights: Weights) -> Scalar:
        coef = weights[:, : self.features]
        total = self.loss.value(self.design.scores(weights))
        if self.ridge is not None:
            total += jnp.sum(self.ridge * self.squares(coef))
        return total if self.penalty is None else total + self.penalty.value(coef)

    def allowance(self, objective: Scalar, tol: Scalar | float) -> Scalar:
        """The largest gap that meets the relative tolerance `tol`."""
        return tol * (objective + SMALLEST_OBJECTIVE * self.baseline)


class Certificate(NamedTuple):
    """The best weights so far, their objective, and the best lower bound on the optimum."""

    weights: Weights
    objective: Scalar
    bound: Scalar
    iterations: Int[Array, ""]

    def met(self, problem: Problem, tol: Scalar | float) -> Bool[Array, ""]:
        return self.objective - self.bound <= problem.allowance(self.objective, tol)


def blank(problem: Problem) -> Certificate:
    """Zero weights, and the bound that no objective is negative."""
    return Certificate(
        jnp.zeros(problem.shape), problem.baseline, jnp.zeros(()), jnp.zeros((), int)
    )


def improve(problem: Problem, best: Certificate, weights: Weights, bound: Scalar) -> Certificate:
    """Keeps whichever weights and whichever bound are better. A NaN is never better."""
    objective = problem.objective(weights)
    return best._replace(
        weights=jnp.where(objective < best.objective, weights, best.weights),
        objective=jnp.fmin(objective, best.objective),
        bound=jnp.fmax(bound, best.bound),
    )


def damp(matrix: Float[Array, "*batch n n"], share: Scalar | float) -> Float[Array, "*batch n n"]:
    """Raises the diagonal by `share` of itself, and makes an all-zero row solvable."""
    raised = jnp.where(matrix > 0, matrix * (1 + share), 1)
    return jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), raised, matrix)


def cholesky(matrix: Float[Array, "*batch n n"]) -> Float[Array, "*batch n n"]:
    """The lower root of a symmetric matrix; NaN unless that is positive definite."""
    # LAPACK reads by columns, so the transpose reaches it without being reordered.
    return jax.lax.linalg.cholesky(matrix.mT, symmetrize_input=False)


def _solve(matrix: Float[Array, "*b n n"], right: Float[Array, "*b n k"]) -> Float[Array, "*b n k"]:
    matrix = damp(matrix, 1e-13)
    return right / matrix if matrix.shape[-1] == 1 else jnp.linalg.solve(matrix, right)


def _balance(problem: Problem, force: Scores) -> Scores:
    """The nearest force that pushes no unpenalised direction: a free column or the shared mean."""
    if isinstance(problem.loss, MulticlassHinge):
        return problem.loss.balance(force)
    design, features = problem.design, problem.features
    room, push, shift = problem.loss.room(force), design.back(force), jnp.zeros(problem.shape)
    gram = design.gram(room, features)
    cross, corner = gram[..., :features], gram[..., features:]
    free = _solve(corner, push[:, features:, None])[..., 0]
    if problem.has_free_mean:
        through = _solve(corner, cross)
        pooled = damp(design.pooled_gram(room)[:features, :features], 1e-13)
        pooled -= jnp.einsum("tfa,tfb->ab", cross, through)
        total = push[:, :features].sum(axis=0) - jnp.einsum("tfa,tf->a", cross, free)
        mean = jnp.linalg.solve(pooled, total)
        shift, free = shift.at[:, :features].set(mean), free - through @ mean
    return force - room * design.scores(shift.at[:, features:].set(free))


def _is_balanced(problem: Problem, force: Scores, size: Scalar) -> Bool[Array, ""]:
    x, push = problem.design.x, problem.design.back(force)
    first = 0 if problem.has_free_mean else problem.features
    push = push.at[:, : problem.features].set(push[:, : problem.features].sum(axis=0))
    lengths = jnp.linalg.norm(x.reshape(-1, x.shape[-1])[:, first:], axis=0)
    return jnp.all(jnp.abs(push[:, first:]) <= ROUNDING * size * lengths)


def lower_bound(problem: Problem, force: Scores) -> Scalar:
    """The dual objective at a feasible point made from `force`; zero if none can be made."""
    penalty = problem.penalty
    clipped, scale = problem.loss.clip(force)
    feasible = jnp.array(True)
    if problem.features < problem.shape[1] or problem.has_free_mean:
        size = jnp.linalg.norm(clipped)

        # Balancing can flip the sign of a few forces. Clipped to zero, they sit out the next round.
        def mend(state: tuple) -> tuple:
            clipped, scale = problem.loss.clip(_balance(problem, state[0]))
            return clipped, scale, _is_balanced(problem, clipped, size), state[3] + 1

        clipped, scale, feasible, _ = jax.lax.while_loop(
            lambda state: ~state[2] & (state[3] < BALANCING_ROUNDS),
            mend,
            (clipped, scale, ~feasible, 0),
        )

    push = scale * problem.design.back(clipped)[:, : problem.features]
    conjugate = jnp.zeros(())
    if problem.ridge is not None:
        excess = push if penalty is None else penalty.prox(push, jnp.ones(problem.features))
        conjugate = jnp.sum(problem.squares(excess) / (4 * problem.ridge))
    elif isinstance(penalty, SharedMean):
        conjugate = penalty.conjugate(push)
    elif isinstance(penalty, Norm):
        scale *= jnp.minimum(1, penalty.lam / penalty.dual_norm(push))
    return jnp.where(feasible, problem.loss.dual(scale * clipped) - conjugate, 0)
