"""A primal-dual interior-point method with Mehrotra's corrector.

It takes a few tens of Newton steps whatever the scaling of the data, and treats the hinge and the
norms exactly. For a smooth loss with a quadratic penalty it is Newton's method.
"""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lupi_jax.convex.penalties import Coef, Scalar
from lupi_jax.convex.solvers import newton
from lupi_jax.convex.solvers.designs import Scores, Weights
from lupi_jax.convex.solvers.losses import Hinge, Logistic, Pairs, ratio
from lupi_jax.convex.solvers.problem import Certificate, Problem, blank, improve, lower_bound
from lupi_jax.convex.solvers.regularisers import Cone, Norm, SharedMean

TO_BOUNDARY = 0.99
# The share added to the diagonal of Newton systems. It starts high, so that rounding does not move
# the weights in directions that the data leave open.
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-10, 1e-15, 1e-3
SPARE_STEPS = 15

Tree = TypeVar("Tree")


class Point(NamedTuple):
    """All variables, or a change of them. `cone` is empty unless the penalty is a norm."""

    weights: Weights
    pairs: Pairs
    cone: Cone

    def plus(self, step: Scalar, move: "Point") -> "Point":
        return jax.tree.map(lambda here, change: here + step * change, self, move)


def _complementarity(problem: Problem, point: Point) -> Scalar:
    """The duality gap of the point, were it feasible."""
    total = jnp.zeros(())
    for left, right in zip(point.pairs[::2], point.pairs[1::2], strict=True):
        total += jnp.sum(problem.loss.weight * left * right)
    if isinstance(problem.penalty, Norm):
        total += problem.penalty.gap(point.cone, point.weights[:, : problem.features])
    return total


def _longest_step(problem: Problem, point: Point, move: Point) -> Scalar:
    """The step that reaches the boundary; infinite if none does."""
    fall = jnp.zeros(())
    if point.pairs:
        falls = [-change / here for here, change in zip(point.pairs, move.pairs, strict=True)]
        fall = jnp.maximum(fall, functools.reduce(jnp.maximum, falls).max())
    if isinstance(problem.penalty, Norm):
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
    problem: Problem,
    point: Point,
    kernel: Float[Array, "rows rows"] | None,
    damping: Scalar,
    least_gap: Scalar,
) -> tuple[Point, Scores, Scalar]:
    """The next point, the force that a full step would reach, and the loss's Newton decrement."""
    loss, penalty, cone = problem.loss, problem.penalty, point.cone
    coef, scores = point.weights[:, : problem.features], problem.design.scores(point.weights)
    if kernel is not None and isinstance(loss, Hinge):
        # Curvature beyond this would be lost to rounding beside the kernel.
        loss = loss._replace(give=10 * damping * jnp.diag(kernel)[:, None])
    curvature = loss.curvature(point.pairs, scores)
    pull = jnp.zeros_like(coef) if problem.ridge is None else -2 * problem.ridge * coef

    modes, coupling, inverse = jnp.zeros((0, *coef.shape)), jnp.zeros((0, 0)), jnp.zeros(())
    if isinstance(penalty, Norm):
        inverse = penalty.inverse(cone.scale)
        modes, coupling = penalty.model(cone, inverse)
    elif isinstance(penalty, SharedMean):
        eye = jnp.eye(problem.features)
        modes = jnp.repeat(eye[:, None], len(coef), axis=1)
        coupling = 2 * penalty.lam * penalty.mean_weight * eye
        pull -= penalty.gradient(coef)

    def stiffness(change: Coef) -> Coef:
        if isinstance(penalty, Norm):
            return penalty.lam * penalty.act(change, inverse)
        return change * (0 if penalty is None else 2 * penalty.lam)

    if kernel is None:
        solve = newton.by_columns(problem, curvature, stiffness, modes, coupling, damping)
    else:
        solve = newton.by_rows(problem, curvature, kernel, damping)

    known = jnp.broadcast_to(loss.weight > 0, scores.shape)
    count = known.sum() * (len(point.pairs) // 2) + len(cone.scale)
    # Each pair's share of the barrier follows its weight, so a weight acts as a repeated row does.
    mean_weight = jnp.sum(loss.weight * known) / known.sum()
    gap = _complementarity(problem, point)

    def direction(_: int, last: tuple) -> tuple:
        """Aims at `mu`, with the last move as a guess at the second-order terms."""
        guess, mu = last[:2]
        guesses = zip(guess.pairs[::2], guess.pairs[1::2], strict=True)
        targets = tuple(mu / mean_weight - left * right for left, right in guesses)
        force = loss.direction(point.pairs, scores, jnp.zeros_like(scores), targets)[0]
        on_coef, on_modes = jnp.zeros_like(coef), jnp.zeros(len(modes))
        if isinstance(penalty, Norm):
            on_coef, on_modes = penalty.pull(cone, inverse, coef, mu, guess.cone)
        change, weights, moved = solve(force, pull + on_coef, on_modes)
        force, pairs = loss.direction(point.pairs, scores, change, targets)
        move = Point(weights, tuple(jnp.where(known, one, 0) for one in pairs), cone)
        if isinstance(penalty, Norm):
            turn = weights[:, : problem.features]
            move = move._replace(
                cone=penalty.direction(cone, inverse, coef, mu, guess.cone, turn, moved)
            )
        step = jnp.minimum(1, TO_BOUNDARY * _longest_step(problem, point, move))
        share = ratio(_complementarity(problem, point.plus(step, move)), gap)
        target = jnp.maximum(gap * jnp.minimum(share**3, 0.5), least_gap)
        decrement = jnp.zeros(())
        if isinstance(loss, Logistic):
            # The barrier must not vanish before Newton's method has caught up with the loss.
            decrement = jnp.sum(curvature * change**2)
            target = jnp.maximum(target, jnp.minimum(gap, decrement) / 10)
        # The cone's conditions are not linear: trust its move only as far as it could be taken.
        guess = move._replace(cone=jax.tree.map(lambda one: step * one, move.cone))
        return guess, ratio(target, count), move, step, force, change, decrement

    still, zero = jax.tree.map(jnp.zeros_like, point), jnp.zeros(())
    passes = 2 if point.pairs or isinstance(penalty, Norm) else 1
    *_, move, step, force, change, decrement = jax.lax.fori_loop(
        0, passes, direction, (still, zero, still, zero, scores, scores, zero)
    )
    if isinstance(loss, Logistic):
        step = _backtrack(loss, scores, change, step, gap / 10)
    return point.plus(step, move), force, decrement


class _State(NamedTuple):
    """`pruned` has its unused groups at exactly zero; `spare` counts steps taken only for that."""

    point: Point
    damping: Scalar
    best: Certificate
    pruned: Certificate
    steps: Int[Array, ""]
    spare: Int[Array, ""]


def _certify(problem: Problem, state: _State, force: Scores) -> _State:
    weights, bound = state.point.weights, lower_bound(problem, force)
    best = improve(problem, state.best, weights, bound)
    if not isinstance(problem.penalty, Norm):
        return state._replace(best=best, pruned=best)
    coef = problem.penalty.prune(state.point.cone, weights[:, : problem.features])
    pruned = improve(problem, state.pruned, weights.at[:, : problem.features].set(coef), bound)
    return state._replace(best=best, pruned=pruned)


@jax.jit
def solve(problem: Problem, tol: Scalar, max_steps: Int[Array, ""]) -> Certificate:
    """Runs until weights whose unused groups are exactly zero are within `tol` of the optimum."""
    problem = problem.ready()
    empty, cone = blank(problem), Cone(*jnp.zeros((3, 0)))
    if isinstance(problem.penalty, Norm):
        cone = problem.penalty.start(empty.weights[:, : problem.features], problem.baseline)
    kernel = newton.row_kernel(problem) if newton.is_wide(problem) else None

    def advance(state: _State) -> _State:
        # A barrier far below the tolerance makes the Newton systems less accurate, so it waits
        # until the bound is in hand.
        proved = state.best.met(problem, tol)
        least_gap = jnp.where(proved, 0, problem.allowance(state.best.objective, tol) / 30)
        point, force, decrement = _step(problem, state.point, kernel, state.damping, least_gap)
        gap = _complementarity(problem, point)
        # A failed factorisation gives NaN: stay, and try again with more damping.
        sound = jnp.isfinite(gap + point.weights.sum())
        state = state._replace(
            point=_either(sound, point, state.point),
            damping=jnp.maximum(state.damping * jnp.where(sound, 0.25, 100), LEAST_DAMPING),
            steps=state.steps + 1,
            spare=state.spare + proved,
        )
        # Newton's method squares its decrement at each step.
        distance = gap + decrement**2 / problem.baseline
        due = (distance <= 10 * tol * problem.baseline) | (state.steps == max_steps)
        return jax.lax.cond(due, lambda: _certify(problem, state, force), lambda: state)

    def unfinished(state: _State) -> Array:
        able = (state.steps < max_steps) & (state.damping < MOST_DAMPING)
        return able & (state.spare < SPARE_STEPS) & ~state.pruned.met(problem, tol)

    start, none = Point(empty.weights, problem.loss.start(), cone), empty.iterations
    state = _State(start, jnp.array(FIRST_DAMPING, float), empty, empty, none, none)
    state = jax.lax.while_loop(unfinished, advance, state)
    best = _either(state.pruned.met(problem, tol), state.pruned, state.best)
    return best._replace(iterations=state.steps)


def _either(first: Array, one: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda left, right: jnp.where(first, left, right), one, other)
