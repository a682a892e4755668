"""An active-set method for a hinge loss under a ridge: the SVMs, linear or with a kernel.

It is the augmented Lagrangian method. Each force is tied to a centre, the more loosely the higher
the `rate`, which leaves a smooth and piecewise quadratic function of the weights. Semismooth Newton
steps minimise that. The centre then moves to the new forces, so the solution is the true hinge's.
Only the kinks have curvature, so a Newton system needs a row for each of those and no more.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, Int

from lupi_jax.convex.penalties import Scalar
from lupi_jax.convex.solvers.compiling import compiled
from lupi_jax.convex.solvers.designs import SharedDesign, Weights
from lupi_jax.convex.solvers.faces import Cells, Rows, faces_of
from lupi_jax.convex.solvers.losses import Hinge, MulticlassHinge
from lupi_jax.convex.solvers.problem import (
    Certificate,
    Problem,
    blank,
    cholesky,
    damp,
    improve,
    lower_bound,
)

# The first rate, and the most curvature that it may give a row beside the ridge's.
FIRST_RATE, COLD_CURVATURE, WARM_CURVATURE = 0.7, 0.5, 10
# The centre moves once the weights' part of the gap is less than this times the loss's.
BALANCE = 10
# The rate then grows by a factor in this range: the more, the better the weights had converged.
GROWTH = 1.8, 5
# Free columns get a ridge this much weaker than the rest, in the Newton systems alone.
FREE_REACH = 1e3
MOST_STALLS = 4
MOST_TRIALS = 20
GOLDEN = (5**0.5 - 1) / 2


class _Slope(NamedTuple):
    """Minus the `gradient`, and the step `descent` that the inverse ridge `reach` makes of it."""

    reach: Float[Array, " columns"]
    descent: Weights
    gradient: Weights


class State(NamedTuple):
    """`share` and `centre` give forces; `share` has `kinks` degrees of freedom.

    While those outnumber the rows of the Newton system, it holds a sample of them with the rate
    divided by `caution`, and `stalls` counts the steps at which the sample was too poor a guide.
    """

    weights: Weights
    centre: Cells
    share: Cells
    rate: Scalar
    caution: Scalar
    kinks: Scalar
    stalls: Scalar


def applies(problem: Problem) -> bool:
    design, plain = problem.design, problem.penalty is None and problem.ridge is not None
    single = isinstance(problem.loss, Hinge) and design.tasks == 1
    multiclass = isinstance(problem.loss, MulticlassHinge)
    shared = isinstance(design, SharedDesign) and not getattr(design, "low_rank", False)
    return plain and shared and (single or multiclass)


def start(problem: Problem, last: State | None = None) -> State:
    """At the solution `last` of a nearby problem, or at zero. `solve` sets the first rate."""
    weights: Any = np.zeros(problem.shape) if last is None else last.weights
    share = faces_of(problem.loss).at_rest() if last is None else last.share
    return State(weights, share, share, *np.array([0.0, 1, 0, 0]))


def _sample(counts: Int[Array, " rows"], size: int) -> tuple[Rows, Rows, Bool[Array, " size"]]:
    """For each slot, a row and one of its `counts` kinks: all kinks, or an even sample of them."""
    ends = jnp.cumsum(counts)
    edges = jnp.floor(jnp.arange(size + 1) * jnp.maximum(ends[-1].astype(float) / size, 1))
    # A fixed stride could fall on the same class of every row.
    picks = (edges[:-1] + jnp.diff(edges) * (jnp.arange(size) * GOLDEN % 1)).astype(ends.dtype)
    rows = jnp.searchsorted(ends, picks, side="right").astype(jnp.uint32)
    return rows, picks - (ends - counts)[rows], rows < len(ends)


def _newton(problem: Problem, state: State, size: int, slope: _Slope, lack: Cells) -> Weights:
    """Corrects the gradient step for the kinks, whose scores are to change by `lack`."""
    faces, (reach, descent, gradient) = faces_of(problem.loss), slope
    rows, which, used = _sample(faces.freedom(state.share), size)
    basis = faces.directions(state.share, rows, which) * used[:, None]
    rate = state.rate * jnp.where(state.kinks > size, state.kinks / size / state.caution, 1)
    give = 1 / (rate * jnp.where(used, faces.weight[0, rows], 1))
    assert isinstance(problem.design, SharedDesign)
    part = problem.design.part(rows, reach)
    matrix = (basis @ basis.T) * (part.kernel + (rows[:, None] == rows) * give)
    root = cholesky(damp(matrix, 1e-14))
    right = jnp.sum(basis * (part.scores(gradient * reach) - lack[:, rows].T), axis=1)
    return descent - reach * part.back(basis * cho_solve((root, True), right)[:, None])


def _search(
    trial: Callable[[Scalar], tuple[Cells, Scalar]],
    longest: Scalar,
    fall: Scalar,
    trust: Bool[Array, ""],
    like: Cells,
) -> tuple[Scalar, Cells]:
    """A step and its shares, where the slope has risen from -`fall` to about zero, or `longest`."""

    def narrow(loop: tuple) -> tuple:
        *_, (low, at_low, high, at_high), _, count = loop
        share_of_way = jnp.clip(at_low / (at_low - at_high), 0.1, 0.8)
        step = jnp.where(count == 0, longest, low + (high - low) * share_of_way)
        share, slope = trial(step)
        ends = jnp.array([[low, at_low, step, slope], [step, slope, high, at_high]])
        done = trust | (jnp.abs(slope) <= fall / 10) | ((slope < 0) & (count == 0))
        return step, share, jnp.where(slope > 0, *ends), done, count + 1

    first = longest, like, jnp.array([0, -fall, longest, fall]), False, 0
    return jax.lax.while_loop(lambda loop: ~loop[3] & (loop[4] < MOST_TRIALS), narrow, first)[:2]


def _step(
    problem: Problem, state: State, scores: Cells, size: int, slope: _Slope, balance: Scalar
) -> tuple[State, Cells]:
    """A Newton step. One that moves the centre keeps the old kinks, and is taken on trust."""
    design, faces, share = problem.design, faces_of(problem.loss), state.share
    assert isinstance(design, SharedDesign) and problem.ridge is not None
    moves = balance < BALANCE
    growth = jnp.where(moves, jnp.clip(GROWTH[0] / balance**0.2, *GROWTH), 1)
    state = state._replace(
        centre=jnp.where(moves, share, state.centre),
        rate=state.rate * growth,
        kinks=faces.freedom(share).sum().astype(float),
    )
    lack, sampled = moves * (faces.y - scores), state.kinks > size
    move = _newton(problem, state, size, slope, lack)
    change = design.scores(move).T
    bend = jnp.sum(problem.widen(2 * problem.ridge) * move * design.lowered(move, change.T))
    fall = jnp.sum(slope.gradient * move)
    # The best step if the kinks stayed the same: 1, unless the system held a sample of them.
    spring = state.rate * faces.weight * faces.along(share, change)
    best = (fall + jnp.sum(spring * lack)) / (bend + jnp.sum(spring * change))

    def trial(step: Scalar) -> tuple[Cells, Scalar]:
        new = faces.project(state.centre + state.rate * faces.slope(scores + step * change))
        return new, step * bend - fall - jnp.sum((faces.force(new) - faces.force(share)) * change)

    step, share = _search(trial, jnp.where(sampled, best, 1), fall, moves, share)
    # A sample misses some stiff directions. Softening it makes room for them.
    caution = jnp.maximum(jnp.sqrt(0.6 * state.caution / jnp.abs(best)), 1)
    return state._replace(
        weights=state.weights + step * move,
        share=share,
        caution=jnp.where(sampled, caution, state.caution),
        stalls=state.stalls + (sampled & (caution > 2 * state.kinks / size)),
    ), scores + step * change


@compiled("size")
def solve(
    problem: Problem, state: State, tol: Scalar, max_steps: Int[Array, ""], size: int
) -> tuple[Certificate, State]:
    """Steps until the gap meets `tol`, or until systems of `size` rows have proved too small."""
    problem = problem.ready()
    design, faces = problem.design, faces_of(problem.loss)
    assert isinstance(design, SharedDesign) and problem.ridge is not None
    reach, known = 0.5 / problem.ridge, jnp.sum(faces.weight > 0)
    penalised = jnp.arange(problem.shape[1]) < problem.features
    # How far a typical row's score moves for a unit of its force, and that row's weight.
    length, weight = design.lengths(reach).sum() / known, faces.weight.sum() / known

    def advance(loop: tuple[Certificate, State, Cells]) -> tuple[Certificate, State, Cells]:
        best, state, scores = loop
        force, give = faces.force(state.share), 1 / (state.rate * weight)
        reaches = jnp.where(penalised, problem.widen(reach), FREE_REACH * (length + give))
        descent = reaches * design.back(force.T) - penalised * state.weights
        gradient = design.lowered(descent, design.scores(descent)) / reaches
        slope = _Slope(reaches, descent, gradient)

        # The gap is these two parts; with free columns, about so.
        on_free = gradient * (length + give / jnp.maximum(state.kinks, 1))
        error = jnp.abs(jnp.sum(gradient * jnp.where(penalised, descent, on_free))) / 2
        regret = jnp.abs(faces.regret(state.share, faces.slope(scores)))
        objective = jnp.abs(jnp.sum(force * (faces.y - scores / 2)))
        due = error + regret <= 1.5 * problem.allowance(objective, tol)
        best = jax.lax.cond(
            due | (best.iterations == max_steps),
            lambda: improve(problem, best, state.weights, lower_bound(problem, force.T)),
            lambda: best,
        )
        met = best.met(problem, tol)
        return best._replace(iterations=best.iterations + ~met), *jax.lax.cond(
            met | (best.iterations == max_steps),
            lambda: (state, scores),
            lambda: _step(problem, state, scores, size, slope, error / regret),
        )

    def unfinished(loop: tuple[Certificate, State, Cells]) -> Array:
        best, state, _ = loop
        able = (best.iterations <= max_steps) & jnp.isfinite(state.weights.sum())
        return able & (state.stalls < MOST_STALLS) & ~best.met(problem, tol)

    curvature = jnp.where(state.weights.any(), WARM_CURVATURE, COLD_CURVATURE)
    rate = jnp.minimum(FIRST_RATE, curvature / (weight * length))
    rate, scores = jnp.where(state.rate > 0, state.rate, rate), design.scores(state.weights).T
    share = faces.project(state.centre + rate * faces.slope(scores))
    state = state._replace(share=share, rate=rate, caution=jnp.ones(()), stalls=jnp.zeros(()))
    best, state, _ = jax.lax.while_loop(unfinished, advance, (blank(problem), state, scores))
    return best._replace(iterations=jnp.minimum(best.iterations, max_steps)), state
