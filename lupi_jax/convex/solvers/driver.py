"""Chooses between the solvers by what each would cost, and carries warm starts along a path."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from lupi_jax.convex.solvers import admm, interior, merging, newton
from lupi_jax.convex.solvers.designs import Design
from lupi_jax.convex.solvers.losses import Hinge, MulticlassHinge, Squared
from lupi_jax.convex.solvers.problem import Certificate, Problem
from lupi_jax.convex.solvers.regularisers import GroupNorm, Norm, NuclearNorm
from lupi_jax.threads import blas_threads

INTERIOR_STEPS = 150
# The interior-point method is not used where its matrices would hold more numbers than this.
INTERIOR_NUMBERS = 5e8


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
    if 3 * (blocks * size * (size + modes) + modes**2) + coupled > INTERIOR_NUMBERS:
        return math.inf
    gram = 2 * cells * columns * (size if isinstance(problem.loss, MulticlassHinge) else columns)
    algebra = blocks * size * (size**2 + 6 * size * modes + 2 * modes**2) + modes**3
    return steps * (gram + algebra + 2e3 * cells + 2e5 * blocks + 2e6)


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


def _cheapest_form(problem: Problem) -> Problem:
    if not isinstance(problem.penalty, NuclearNorm):
        return problem
    turned = replace(problem, penalty=replace(problem.penalty, across_tasks=True))
    return min(problem, turned, key=interior_cost)


def _combined(first: Certificate | None, second: Certificate, met: bool) -> Certificate:
    if first is None:
        return second
    best = second if met or second.objective < first.objective else first
    bound, iterations = max(first.bound, second.bound), first.iterations + second.iterations
    return best._replace(bound=bound, iterations=iterations)


class Solver:
    """Solves a sequence of problems on one design, in float64.

    The interior-point method runs where it is the cheaper. Elsewhere ADMM runs, and hands over once
    it has spent twice what the interior-point method would cost. So bad conditioning, which only
    ADMM feels, costs time and not accuracy. `solves` is how many problems will share the set-up.
    """

    def __init__(self, tol: float, max_iter: int, solves: int = 1) -> None:
        self.tol, self.max_iter, self.solves = float(tol), int(max_iter), solves
        self._design: Design | None = None
        self._last: Any = None
        self._warm: tuple[admm.Spectrum, admm.State] | None = None

    def __call__(self, problem: Problem) -> Certificate:
        """Returns a certificate made of NumPy arrays."""
        if not merging.is_worthwhile(problem):
            return self._whole(problem)

        def solve_small(small: Problem, tol: float) -> Certificate:
            return Solver(tol, self.max_iter)._whole(small)

        with blas_threads(problem.shape[1]):
            result = merging.solve(problem, solve_small, self.tol, self.max_iter, self._last)
        self._last = result.weights
        return result

    def _whole(self, problem: Problem) -> Certificate:
        tasks, columns = problem.shape
        side = columns * (tasks if newton.is_coupled(problem) else 1)
        with jax.enable_x64(True), blas_threads(side):
            if self._design is None:
                # A small design is copied faster by each call than by device_put.
                self._design = (
                    problem.design
                    if problem.design.x.size < 1e5
                    else jax.device_put(problem.design)
                )
            return self._solve(_cheapest_form(replace(problem, design=self._design)))

    def _solve(self, problem: Problem) -> Certificate:
        start, step = admm_costs(problem)
        digits = max(-math.log10(self.tol), 1)
        expected = digits**2 * 50 if _has_kinks(problem) else digits * 12
        cost = interior_cost(problem)
        budget = (cost - start / self.solves) / step
        first = None
        if budget > expected:
            spectrum, state = self._warm or admm.start(problem)
            steps = int(min(2 * budget, self.max_iter))
            first, state = admm.solve(problem, spectrum, state, self.tol, steps)
            first, self._warm = _to_numpy(first), (spectrum, state)
            if first.met(problem, self.tol) or budget > self.max_iter:
                return first
        second = _to_numpy(interior.solve(problem, self.tol, min(self.max_iter, INTERIOR_STEPS)))
        return _combined(first, second, bool(second.met(problem, self.tol)))


def _to_numpy(certificate: Certificate) -> Certificate:
    return jax.tree.map(np.asarray, certificate)
