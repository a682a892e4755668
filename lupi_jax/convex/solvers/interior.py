"""A primal-dual interior-point method with Mehrotra's corrector.

It takes a few tens of Newton steps whatever the scaling of the data, and treats the hinge and the
norms exactly. For a smooth loss with a quadratic penalty it is Newton's method.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lupi_jax.convex.penalties import Coef, Scalar
from lupi_jax.convex.solvers import newton
from lupi_jax.convex.solvers.designs import Scores, Weights
from lupi_jax.convex.solvers.losses import Logistic, Pairs, ratio
from lupi_jax.convex.solvers.problem import Certificate, Problem, blank, improve, lower_bound
from lupi_jax.convex.solvers.regularisers import Cone, Norm, SharedMean

TO_BOUNDARY = 0.99
LEAST_DAMPING = 1e-15


class Point(NamedTuple):
    """All variables, or a change of them."""

    weights: Weights
    pairs: Pairs
    cone: Cone | None

    def plus(self, step: Scalar, move: "Point") -> "Point":
        return jax.tree.map(lambda here, change: here + step * change, self, move)


def _complementarity(problem: Problem, point: Point) -> Scalar:
    """The duality gap of the point, were it feasible."""
    total = jnp.zeros(())
    for left, right in zip(point.pairs[::2], point.pairs[1::2], strict=True):
        total += jnp.sum(problem.loss.weight * left * right)
    if point.cone is not None:
        total += problem.penalty.gap(point.cone, point.weights[:, : problem.features])
    return total


def _longest_step(problem: Problem, point: Point, move: Point) -> Scalar:
    """The step that reaches the boundary; infinite if none does."""
    fall = jnp.zeros(())
    if point.pairs:
        falls = [-change / here for here, change in zip(point.pairs, move.pairs, strict=True)]
        fall = jnp.maximum(fall, functools.reduce(jnp.maximum, falls).max())
    if point.cone is not None:
        fall = jnp.maximum(fall, problem.penalty.fall(point.cone, move.cone))
    return 1 / jnp.abs(fall)


def _backtrack(
    loss: Logistic, scores: Scores, change: Scores, step: Scalar, slack: Scalar
) -> Scalar:
    """Halves `step` until the quadratic model of the loss holds, to within `slack`."""
    value = loss.value(scores)
    slope = jnp.sum(loss.force(scores) * change) - 0.8 * jnp.sum(
        loss.curvature((), scores) * change**2
    )

    def too_long(step: Scalar) -> Array:
        return loss.value(scores + step * change) > value * (1 + 1e-13) + step * (slack - slope)

    return jax.lax.while_loop(too_long, lambda step: step / 2, step)


def _step(
    problem: Problem, point: Point, kernel: Float[Array, "rows rows"] | None, damping: Scalar
) -> tuple[Point, Scores, Scalar]:
    """The next point, the force that a full step would reach, and the loss's Newton decrement."""
    loss, penalty, cone = problem.loss, problem.penalty, point.cone
    coef, scores = point.weights[:, : problem.features], problem.design.scores(point.weights)
    curvature = loss.curvature(point.pairs, scores)
    pull = jnp.zeros_like(coef) if problem.ridge is None else -2 * problem.ridge * coef

    modes, coupling, inverse = jnp.zeros((0, *coef.shape)), jnp.zeros((0, 0)), jnp.zeros(())
    if isinstance(penalty, Norm):
        inverse = penalty.inverse(cone.scale)
        modes, coupling = penalty.model(cone, inverse)
    elif isinstance(penalty, SharedMean):
        eye = jnp.eye(problem.features)
        modes, coupling = jnp.repeat(eye[:, None], len(coef), axis=1), jnp.zeros_like(eye)
        # Measured from one task, the pulls cancel over tasks however large the mean is.
        spread = coef - coef[0]
        pull -= 2 * penalty.lam * (spread - spread.mean(axis=0))

    def stiffness(change: Coef) -> Coef:
        if isinstance(penalty, Norm):
            return penalty.lam * penalty.act(change, inverse)
        return change * (0 if penalty is None else 2 * penalty.lam)

    if kernel is None:
        solve = newton.by_columns(problem, curvature, stiffness, modes, coupling, damping)
    else:
        solve = newton.by_rows(problem, curvature, kernel, damping)

    known = jnp.broadcast_to(loss.weight > 0, scores.shape)
    count = known.sum() * (len(point.pairs) // 2) + (0 if cone is None else len(cone.scale))
    gap = _complementarity(problem, point)

    def direction(_: int, last: tuple) -> tuple:
        """Aims at `mu`, with the last move as a guess at the second-order terms."""
        guess, mu = last[:2]
        pairs = zip(guess.pairs[::2], guess.pairs[1::2], strict=True)
        targets = tuple(ratio(mu, loss.weight) - left * right for left, right in pairs)
        force, _ = loss.direction(point.pairs, scores, jnp.zeros_like(scores), targets)
        on_coef, on_modes = jnp.zeros_like(coef), jnp.zeros(len(modes))
        if cone is not None:
            on_coef, on_modes = penalty.pull(cone, inverse, coef, mu, guess.cone)
        change, weights, moved = solve(force, pull + on_coef, on_modes)
        force, moves = loss.direction(point.pairs, scores, change, targets)
        move = Point(weights, tuple(jnp.where(known, one, 0) for one in moves), None)
        if cone is not None:
            turn = weights[:, : problem.features]
            move = move._replace(
                cone=penalty.direction(cone, inverse, coef, mu, guess.cone, turn, moved)
            )
        step = jnp.minimum(1, TO_BOUNDARY * _longest_step(problem, point, move))
        share = ratio(_complementarity(problem, point.plus(step, move)), gap)
        target = gap * jnp.minimum(share, 1) ** 3
        decrement = jnp.zeros(())
        if isinstance(loss, Logistic):
            # The barrier must not vanish before Newton's method has caught up with the loss.
            decrement = jnp.sum(curvature * change**2)
            target = jnp.maximum(target, jnp.minimum(gap, decrement) / 10)
        # The cone's conditions are not linear: trust its move only as far as it could be taken.
        guess = move._replace(cone=jax.tree.map(lambda one: step * one, move.cone))
        return guess, ratio(target, count), move, step, force, change, decrement

    still, zero = jax.tree.map(jnp.zeros_like, point), jnp.zeros(())
    passes = 2 if point.pairs or cone is not None else 1
    _, _, move, step, force, change, decrement = jax.lax.fori_loop(
        0, passes, direction, (still, zero, still, zero, scores, scores, zero)
    )
    if isinstance(loss, Logistic):
        step = _backtrack(loss, scores, change, step, gap / 10)
    return point.plus(step, move), force, decrement


class _State(NamedTuple):
    point: Point
    damping: Scalar
    best: Certificate
    unpruned: Certificate


@jax.jit
def solve(problem: Problem, tol: Scalar, max_steps: Int[Array, ""]) -> Certificate:
    """Runs until weights whose unused groups are exactly zero are within `tol` of the optimum."""
    problem = problem.ready()
    penalty, empty = problem.penalty, blank(problem)
    cone = None
    if isinstance(penalty, Norm):
        cone = penalty.start(empty.weights[:, : problem.features], problem.baseline)
    kernel = newton.row_kernel(problem) if newton.is_wide(problem) else None

    def certify(state: _State, force: Scores) -> _State:
        weights, cone = state.point.weights, state.point.cone
        bound = lower_bound(problem, force)
        unpruned = improve(problem, state.unpruned, weights, bound)
        if cone is None:
            return state._replace(best=unpruned, unpruned=unpruned)
        pruned = penalty.prune(cone, weights[:, : problem.features])
        pruned = weights.at[:, : problem.features].set(pruned)
        return state._replace(best=improve(problem, state.best, pruned, bound), unpruned=unpruned)

    def advance(loop: tuple[_State, Array]) -> tuple[_State, Array]:
        state, steps = loop
        point, force, decrement = _step(problem, state.point, kernel, state.damping)
        gap = _complementarity(problem, point)
        # A failed factorisation gives NaN: stay, and try again with more damping.
        sound = jnp.isfinite(gap + point.weights.sum())
        point = jax.tree.map(lambda new, old: jnp.where(sound, new, old), point, state.point)
        damping = jnp.where(
            sound, jnp.maximum(state.damping / 2, LEAST_DAMPING), state.damping * 30
        )
        state = state._replace(point=point, damping=damping)
        near = gap + decrement**2 / problem.baseline <= problem.allowance(
            problem.baseline, 10 * tol
        )
        due = near | (steps + 1 == max_steps)
        return jax.lax.cond(due, certify, lambda state, _: state, state, force), steps + 1

    def unfinished(loop: tuple[_State, Array]) -> Array:
        state, steps = loop
        return (steps < max_steps) & (state.damping < 1e-3) & ~state.best.met(problem, tol)

    start = Point(empty.weights, problem.loss.start(), cone)
    state, steps = jax.lax.while_loop(
        unfinished,
        advance,
        (_State(start, jnp.array(LEAST_DAMPING), empty, empty), empty.iterations),
    )
    met = state.best.met(problem, tol)
    best = jax.tree.map(lambda one, other: jnp.where(met, one, other), state.best, state.unpruned)
    return best._replace(iterations=steps)
