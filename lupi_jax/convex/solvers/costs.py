"""Estimates of each solver's work, by which the driver chooses between them."""

import math
from dataclasses import replace

from lupi_jax.convex.solvers import admm, newton
from lupi_jax.convex.solvers.designs import KernelDesign
from lupi_jax.convex.solvers.losses import Hinge, MulticlassHinge, Squared
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.convex.solvers.regularisers import GroupNorm, Norm, NuclearNorm

# A method is not used where its matrices would hold more numbers than this.
MOST_NUMBERS = 5e8


def _modes(problem: Problem) -> int:
    penalty = problem.penalty
    if isinstance(penalty, NuclearNorm):
        side = problem.design.tasks if penalty.across_tasks else problem.features
        return side * (side + 1) // 2
    if isinstance(penalty, GroupNorm) and penalty.count:
        return penalty.count
    return 0 if penalty is None else problem.features


def _has_kinks(problem: Problem) -> bool:
    return isinstance(problem.loss, Hinge | MulticlassHinge)


def interior_cost(problem: Problem) -> float:
    """The work of a whole solve, in floating-point operations at the pace of a matrix product."""
    (tasks, columns), cells, modes = problem.shape, problem.loss.y.size, _modes(problem)
    steps = 25 if _has_kinks(problem) else 12
    if isinstance(problem.loss, Squared) and not isinstance(problem.penalty, Norm):
        steps = 1
    if newton.is_wide(problem):
        return 2 * cells**2 * columns + steps * cells**3 / 2
    blocks, size = (1, tasks * columns) if newton.is_coupled(problem) else (tasks, columns)
    coupled = cells * (tasks + columns) if isinstance(problem.loss, MulticlassHinge) else 0
    if 3 * (blocks * size * (size + modes) + modes**2) + coupled > MOST_NUMBERS:
        return math.inf
    gram = 2 * cells * columns * (size if isinstance(problem.loss, MulticlassHinge) else columns)
    algebra = blocks * size * (size**2 + 6 * size * modes + 2 * modes**2) + modes**3
    return steps * (gram + algebra + 2e3 * cells + 2e5 * blocks + 2e6)


def admm_steps(problem: Problem, tol: float) -> float:
    """About how many iterations ADMM takes, if the problem is none too easy."""
    digits = max(-math.log10(tol), 1)
    return digits**2 * 50 if _has_kinks(problem) else digits * 12


def admm_costs(problem: Problem) -> tuple[float, float]:
    """The work of the start and of one iteration, in the units of `interior_cost`."""
    (tasks, columns), x = problem.shape, problem.design.x
    spectra, rank = (tasks if x.ndim == 3 else 1), min(columns, x.shape[-2])
    start = 2 * x.size * rank + spectra * (40 * columns * rank**2 + 1e6)
    step = 4 * columns * rank * (tasks + 3 * spectra) + 2e5
    if not admm.is_quadratic(problem):
        step += (4 * columns + 400) * problem.loss.y.size + 16 * x.size
    if isinstance(problem.penalty, NuclearNorm):
        side = min(tasks, problem.features)
        step += 40 * side**3 + 2e3 * side**2 + 6 * side * tasks * columns
    return start, step


def active_cost(problem: Problem, size: int) -> float:
    """The work of one step whose system has `size` rows, in the units of `interior_cost`."""
    x, cells = problem.design.x, problem.loss.y.size
    columns = 1 if isinstance(problem.design, KernelDesign) else x.shape[-1]
    if size * (3 * size + columns) > MOST_NUMBERS:
        return math.inf
    passes = (4 * columns + 200) * cells + 24 * x.size + 2e6
    return passes + size**2 * (size / 2 + 2 * columns + 40)


def active_budget(problem: Problem, tol: float, solves: int) -> float:
    """Twice what the cheaper of the other methods usually costs.

    Their own estimates allow for hard problems, on which the active-set method is slow too. ADMM
    is at its best with fewer rows than weights.
    """
    (start, step), (tasks, _) = admm_costs(problem), problem.shape
    share = 1 / 12 if len(problem.loss.y) < tasks * problem.features else 1 / 4
    by_admm = start / solves + step * share * admm_steps(problem, tol)
    return 2 * min(0.7 * interior_cost(problem), by_admm)


def active_sizes(problem: Problem) -> list[int]:
    """The sizes of system to try in turn. Each must be compiled, so the first should mostly do."""
    (tasks, columns), rows = problem.shape, len(problem.loss.y)
    cells = rows * max(tasks - 1, 1)
    # As a rule there are fewer kinks than unknowns, and far fewer with a kernel.
    most = min(cells, 2 * tasks * columns)
    likely = 0 if isinstance(problem.design, KernelDesign) else 0.4 * tasks * columns
    # The rows of a matrix whose side is a multiple of a large power of two compete for the cache.
    sizes = [size for size in (8 + 16 * round(8 * 1.5**n) for n in range(12)) if size < most]
    passes = active_cost(problem, 0)
    small = sum(size < likely or active_cost(problem, size) < 1.3 * passes for size in sizes)
    return [*sizes[small::2], most]


def cheapest_form(problem: Problem) -> Problem:
    if not isinstance(problem.penalty, NuclearNorm):
        return problem
    turned = replace(problem, penalty=replace(problem.penalty, across_tasks=True))
    return min(problem, turned, key=interior_cost)
