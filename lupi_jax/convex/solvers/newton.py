"""The linear systems of the interior-point method, factored once for several right-hand sides."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from lupi_jax.convex.penalties import Coef, Scalar
from lupi_jax.convex.solvers.designs import Scores, SharedDesign, Weights
from lupi_jax.convex.solvers.losses import Coupled, MulticlassHinge, ratio
from lupi_jax.convex.solvers.problem import Problem, cholesky, damp
from lupi_jax.convex.solvers.regularisers import Coupling, Modes, NuclearNorm, PerMode

# From the force on the scores and the pulls on weights and modes, to the change of each of them.
Solve = Callable[[Scores, Coef, PerMode], tuple[Scores, Weights, PerMode]]


def is_coupled(problem: Problem) -> bool:
    """Whether the tasks form one dense system rather than a block each."""
    across = isinstance(problem.penalty, NuclearNorm) and problem.penalty.across_tasks
    return across or isinstance(problem.loss, MulticlassHinge)


def is_wide(problem: Problem) -> bool:
    """Whether a system in the rows is cheaper than one in the columns, as with a kernel."""
    plain = problem.penalty is None and problem.ridge is not None and not is_coupled(problem)
    single = problem.design.x.ndim == 2 and problem.design.tasks == 1
    return plain and single and len(problem.loss.y) < 2 * problem.features


def _factor(matrix: Float[Array, "*batch n n"]) -> Callable[[Array], Array]:
    """Returns a function that solves for right-hand sides of shape (*batch, n, k)."""
    if matrix.shape[-1] == 0:
        return lambda right: right
    root = cholesky(matrix)
    if matrix.shape[-1] > 64:
        return lambda right: cho_solve((root, True), right)
    # For small blocks, a library call for each costs more than products with the inverse root.
    eye = jnp.broadcast_to(jnp.eye(matrix.shape[-1]), matrix.shape)
    inverse = solve_triangular(root, eye, lower=True)
    inverse, turned = jax.lax.optimization_barrier((inverse, inverse.mT))
    return lambda right: turned @ (inverse @ right)


def by_columns(
    problem: Problem,
    curvature: Scores | Coupled,
    stiffness: Callable[[Coef], Coef],
    modes: Modes,
    coupling: Coupling,
    damping: Scalar,
) -> Solve:
    """Eliminates each task's weights, which leaves a small system in the penalty's modes."""
    design, (tasks, columns) = problem.design, problem.shape
    if isinstance(problem.loss, MulticlassHinge):
        assert isinstance(design, SharedDesign)
        hessian = design.coupled_gram(curvature)[None]
    else:
        hessian = design.gram(curvature)
        if is_coupled(problem):
            hessian = jnp.einsum("tab,ts->tasb", hessian, jnp.eye(tasks))
            hessian = hessian.reshape(1, tasks * columns, -1)
    blocks, size, _ = hessian.shape
    if problem.ridge is not None:
        hessian += jnp.diag(jnp.tile(problem.widen(2 * problem.ridge), tasks // blocks))
    hessian *= 1 + damping * jnp.eye(size)

    def as_columns(coefs: Modes, count: int) -> Float[Array, "blocks size modes"]:
        return jnp.moveaxis(problem.widen(coefs).reshape(len(coefs), count, size), 0, -1)

    units = jnp.eye(size).reshape(size, -1, columns)[..., : problem.features]
    solve_blocks = _factor(damp(hessian + as_columns(jax.vmap(stiffness)(units), 1), 0))
    response = solve_blocks(as_columns(jax.vmap(stiffness)(modes), blocks))
    # Written as a product, so that nothing cancels when the penalty is much stiffer than the loss.
    reduced = jnp.einsum("bqr,bqs->rs", as_columns(modes, blocks), hessian @ response)
    solve_modes = _factor(damp(coupling + (reduced + reduced.T) / 2, damping))

    def solve(force: Scores, pull: Coef, on_modes: PerMode) -> tuple[Scores, Weights, PerMode]:
        right = (design.back(force) + problem.widen(pull)).reshape(blocks, size, 1)
        moved = solve_modes(on_modes[:, None] + jnp.einsum("bqr,bqk->rk", response, right))
        change = (solve_blocks(right) + response @ moved).reshape(tasks, columns)
        return design.scores(change), change, moved[:, 0]

    return solve


def row_kernel(problem: Problem) -> Float[Array, "rows rows"]:
    assert problem.ridge is not None
    x = problem.design.x[:, : problem.features]
    return (x / (2 * problem.ridge)) @ x.T


def by_rows(
    problem: Problem, curvature: Scores, kernel: Float[Array, "rows rows"], damping: Scalar
) -> Solve:
    """Solves for the change of the scores, for one task with a ridge penalty alone."""
    design, features, ridge = problem.design, problem.features, problem.ridge
    assert ridge is not None
    root = jnp.sqrt(curvature)
    solve_rows = _factor(damp(jnp.eye(len(kernel)) + root * kernel * root.T, damping))
    free = design.x[:, features:]
    response = solve_rows(root * free)
    solve_free = _factor(damp((root * free).T @ response, damping))

    def solve(force: Scores, pull: Coef, on_modes: PerMode) -> tuple[Scores, Weights, PerMode]:
        def refine(_: int, last: tuple[Scores, Weights]) -> tuple[Scores, Weights]:
            scaled, change = last
            more = solve_rows(root * design.scores(change) - scaled)
            shift = solve_free(free.T @ (force - root * (scaled + more)))
            more += response @ shift
            coef = -design.back(root * more)[:, :features] / (2 * ridge)
            return scaled + more, change + jnp.hstack([coef, shift.T])

        # With a weak ridge the weights are a small difference of large terms; a second pass
        # recovers the digits that the first loses.
        first = problem.widen((design.back(force)[:, :features] + pull) / (2 * ridge))
        scaled, change = jax.lax.fori_loop(0, 2, refine, (jnp.zeros_like(force), first))
        # Stiff rows would magnify the rounding of scores recomputed from the weights.
        stiff = curvature * jnp.diag(kernel)[:, None] > 1
        return jnp.where(stiff, ratio(scaled, root), design.scores(change)), change, on_modes

    return solve
