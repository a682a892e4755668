"""ADMM on one eigendecomposition of the design, for large problems and warm-started paths.

The scores and the penalised weights are each split from the weights. The least-squares step is
exact in the design's eigenbasis for any step sizes, so these adapt at no cost, and correlated
features do not slow it as they do gradient methods.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lupi_jax.convex.penalties import Scalar
from lupi_jax.convex.solvers.compiling import compiled
from lupi_jax.convex.solvers.designs import Scores, SharedDesign, Weights
from lupi_jax.convex.solvers.losses import MulticlassHinge, Squared, ratio
from lupi_jax.convex.solvers.problem import Certificate, Problem, blank, improve, lower_bound

RELAXATION = 1.8
CHECK_EVERY = 10
# Free columns need no pull towards their last value, only enough to keep the system regular.
FREE_METRIC = 1e-4


class Spectrum(NamedTuple):
    """The eigenpairs of X' diag(rows) X for columns scaled by `metric`, once or for each task."""

    rows: Scores
    metric: Float[Array, " columns"]
    values: Float[Array, "*tasks rank"]
    vectors: Float[Array, "*tasks columns rank"]


class Split(NamedTuple):
    """One of the two copies, its dual variable and the weight of its quadratic term."""

    copy: Float[Array, "_ _"]
    dual: Float[Array, "_ _"]
    rate: Float[Array, "..."]


class State(NamedTuple):
    weights: Weights
    loss: Split
    penalty: Split


def is_quadratic(problem: Problem) -> bool:
    """Whether the least-squares step holds the whole loss, so that the scores need no copy."""
    uniform = not isinstance(problem.design, SharedDesign) or problem.loss.weight.shape[1] == 1
    return isinstance(problem.loss, Squared) and uniform


def _start(problem: Problem) -> tuple[Spectrum, State]:
    """What every `lam` shares, and a cold start."""
    design, features, x = problem.design, problem.features, problem.design.x
    rows = problem.loss.weight
    if isinstance(design, SharedDesign):
        rows = rows.mean(axis=1, keepdims=True)
    if isinstance(problem.loss, MulticlassHinge):
        # A heavy row, as merging makes, has no more curvature than a light one.
        rows = (rows > 0) * jnp.nanmedian(jnp.where(rows > 0, rows, jnp.nan))
    weighted = x * jnp.sqrt(rows).reshape(*x.shape[:-1], 1)
    squares = jnp.sum(weighted**2, axis=range(x.ndim - 1)) / (design.tasks if x.ndim == 3 else 1)
    metric = squares[:features]
    if problem.penalty is None or problem.ridge is not None:
        metric = jnp.full_like(metric, metric.sum() / max(features, 1))
    else:
        metric = problem.penalty.metric(metric)
    metric = jnp.concatenate([metric, FREE_METRIC * squares[features:]])
    metric = jnp.where(metric > 0, metric, 1)

    scaled = weighted / jnp.sqrt(metric)
    owner = getattr(design, "task", None)
    if owner is None and x.shape[-2] < x.shape[-1]:
        vectors, singular, _ = jnp.linalg.svd(scaled.mT, full_matrices=False)
        values = singular**2
    else:
        gram = scaled.mT @ scaled
        gram = gram if owner is None else jax.ops.segment_sum(gram, owner, design.tasks)
        values, vectors = jnp.linalg.eigh(gram)
    weights, scores = jnp.zeros(problem.shape), jnp.zeros_like(problem.loss.y)
    rate = 2.0 if isinstance(problem.loss, Squared) else 0.1
    state = State(
        weights,
        Split(scores, scores, jnp.full(design.tasks, rate, float)),
        Split(weights, weights, jnp.array(rate / 4, float)),
    )
    return Spectrum(rows, metric, jnp.maximum(values, 0), vectors), state


def _least_squares(spectrum: Spectrum, state: State, right: Weights) -> Weights:
    vectors, rate, root = spectrum.vectors, state.penalty.rate, jnp.sqrt(spectrum.metric)
    axes = "pk" if vectors.ndim == 2 else "tpk"
    gain = 1 / (state.loss.rate[:, None] * spectrum.values + rate)
    outside = 1 / rate if vectors.shape[-1] < vectors.shape[-2] else 0
    inner = jnp.einsum(f"tp,{axes}->tk", right / root, vectors) * (gain - outside)
    return (jnp.einsum(f"tk,{axes}->tp", inner, vectors) + outside * right / root) / root


def _prox_penalty(problem: Problem, point: Weights, step: Float[Array, " columns"]) -> Weights:
    coef, step = point[:, : problem.features], step[: problem.features]
    if problem.penalty is not None:
        coef = problem.penalty.prox(coef, step)
    if problem.ridge is not None:
        coef /= 1 + 2 * step * problem.ridge
    return jnp.hstack([coef, point[:, problem.features :]])


def _iterate(problem: Problem, spectrum: Spectrum, state: State, fixed: Weights | None) -> State:
    design, (_, loss, penalty) = problem.design, state
    on_scores = design.per_score(loss.rate) * spectrum.rows
    on_weights = penalty.rate * spectrum.metric
    right = design.back(on_scores * loss.copy - loss.dual) if fixed is None else fixed
    weights = _least_squares(spectrum, state, right + on_weights * penalty.copy - penalty.dual)

    def relaxed(value: Array, split: Split, step: Array) -> Array:
        return RELAXATION * value + (1 - RELAXATION) * split.copy + step * split.dual

    point = relaxed(weights, penalty, 1 / on_weights)
    copy = _prox_penalty(problem, point, 1 / on_weights)
    penalty = Split(copy, on_weights * (point - copy), penalty.rate)
    if fixed is None:
        step = ratio(1, on_scores)
        point = relaxed(design.scores(weights), loss, step)
        copy = problem.loss.prox(point, step, loss.copy)
        loss = Split(copy, on_scores * (point - copy), loss.rate)
    return State(weights, loss, penalty)


def _adapt(new: Split, old: Split, metric: Array, total: Callable, pace: Scalar) -> Split:
    """Moves the rate towards the one at which the copy and its dual have travelled equally far."""
    dual = total(ratio((new.dual - old.dual) ** 2, metric))
    primal = total(metric * (new.copy - old.copy) ** 2) * new.rate**2
    factor = jnp.where(dual + primal > 0, jnp.clip(jnp.sqrt(dual / primal), 1 / 9, 9), 1)
    return new._replace(rate=jnp.clip(new.rate * factor**pace, 1e-9, 1e6))


def _solve(
    problem: Problem, spectrum: Spectrum, state: State, tol: Scalar, max_steps: Int[Array, ""]
) -> tuple[Certificate, State]:
    """Iterates from `state` until the gap meets `tol`. The new state warm-starts the next `lam`."""
    problem = problem.ready()
    design, loss, features = problem.design, problem.loss, problem.features
    fixed = design.back(2 * loss.weight * loss.y) if is_quadratic(problem) else None

    def advance(loop: tuple[Certificate, State]) -> tuple[Certificate, State]:
        best, old = loop
        steps = jnp.minimum(CHECK_EVERY, max_steps - best.iterations)
        new = jax.lax.fori_loop(0, steps, lambda _, s: _iterate(problem, spectrum, s, fixed), old)
        force = -new.loss.dual
        if isinstance(loss, Squared) and fixed is not None:
            force = loss.force(design.scores(new.weights))
        best = improve(problem, best, new.penalty.copy, lower_bound(problem, force))

        # The rates settle as the run goes on, as ADMM's convergence requires.
        pace = 0.5 / (1 + (best.iterations / 500) ** 2)
        penalty = _adapt(
            new.penalty, old.penalty, spectrum.metric, lambda x: x[:, :features].sum(), pace
        )
        if fixed is None:
            total = jnp.sum if isinstance(loss, MulticlassHinge) else design.per_task
            new = new._replace(loss=_adapt(new.loss, old.loss, spectrum.rows, total, pace))
        return best._replace(iterations=best.iterations + steps), new._replace(penalty=penalty)

    def unfinished(loop: tuple[Certificate, State]) -> Array:
        return (loop[0].iterations < max_steps) & ~loop[0].met(problem, tol)

    return jax.lax.while_loop(unfinished, advance, (blank(problem), state))


start, solve = compiled()(_start), compiled()(_solve)


@compiled()
def solve_once(problem: Problem, tol: Scalar, max_steps: Int[Array, ""]) -> Certificate:
    """`start` and `solve` in one call, for a problem that no other follows."""
    return _solve(problem, *_start(problem), tol, max_steps)[0]
