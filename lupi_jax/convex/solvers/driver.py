"""Chooses between the solvers by what each would cost, and carries warm starts along a path."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from lupi_jax.convex import kernels
from lupi_jax.convex.solvers import active, admm, costs, interior, merging, newton
from lupi_jax.convex.solvers.designs import Design, KernelDesign, PairedDesign, SharedDesign
from lupi_jax.convex.solvers.problem import Certificate, Problem
from lupi_jax.threads import blas_threads

# The most steps that either Newton method gets.
NEWTON_STEPS = 150
# The active-set method runs only where its budget covers this many.
ACTIVE_STEPS = 40


class Solver:
    """Solves a sequence of problems on one design, in float64.

    The active-set method, ADMM and the interior-point method are tried in turn. Each runs only if
    it should be cheaper than the later ones, and hands over once it has spent twice what they would
    cost. So bad conditioning, which the last does not feel, costs time and not accuracy. `solves`
    is how many problems will share the set-up.
    """

    def __init__(self, tol: float, max_iter: int, solves: int = 1) -> None:
        self.tol, self.max_iter, self.solves = float(tol), int(max_iter), solves
        self._design: Design | None = None
        self._factored: tuple[kernels.Factor, Design] | None = None
        self._sizes: list[int] = []
        self._active: active.State | None = None
        self._admm: tuple[admm.Spectrum, admm.State] | None = None
        self._last: Any = None

    def __call__(self, problem: Problem) -> Certificate:
        """Returns a certificate made of NumPy values."""
        tasks, columns = problem.shape
        side = columns * (tasks if newton.is_coupled(problem) else 1)
        with jax.enable_x64(True), blas_threads(side):
            best = self._first_met(problem, self._attempts(costs.cheapest_form(problem)))
        self._last = best.weights
        return best

    def _first_met(self, problem: Problem, attempts: Iterator[Certificate]) -> Certificate:
        """The first attempt that meets the tolerance; failing that, the best of them."""
        best = _to_numpy(next(attempts))
        while not best.met(problem, self.tol) and (found := next(attempts, None)):
            found = _to_numpy(found)
            bound, iterations = max(best.bound, found.bound), best.iterations + found.iterations
            if found.met(problem, self.tol) or found.objective < best.objective:
                best = found
            best = best._replace(bound=bound, iterations=iterations)
        return best

    def _attempts(self, problem: Problem) -> Iterator[Certificate]:
        """Runs the next method each time that it is asked."""
        if isinstance(problem.design, PairedDesign):
            # Its constraints have a price far above their multipliers, which stalls the others.
            if newton.is_wide(problem):
                problem = replace(problem, design=problem.design.stacked())
            yield self._by_interior_point(problem)
            return
        if active.applies(problem):
            yield from self._by_active_set(problem)
        if isinstance(problem.design, KernelDesign):
            yield self._by_factor(problem)
            return
        if merging.is_worthwhile(problem):
            yield merging.solve(problem, self._solve_merged, self.tol, self.max_iter, self._last)
        yield from self._general_attempts(problem)

    def _general_attempts(self, problem: Problem) -> Iterator[Certificate]:
        start, step = costs.admm_costs(problem)
        budget = (costs.interior_cost(problem) - start / self.solves) / step
        if budget > costs.admm_steps(problem, self.tol):
            yield self._by_admm(self._placed(problem), int(min(2 * budget, self.max_iter)))
            if budget > self.max_iter:
                return
        yield self._by_interior_point(problem)

    def _placed(self, problem: Problem) -> Problem:
        """Copies a large design to the device once. A small one goes faster with each call."""
        if problem.design.x.size < 3e5:
            return problem
        self._design = self._design or jax.device_put(problem.design)
        return replace(problem, design=self._design)

    def _by_admm(self, problem: Problem, steps: int) -> Certificate:
        if self.solves == 1:
            return admm.solve_once(problem, self.tol, steps)
        spectrum, state = self._admm or admm.start(problem)
        found, state = admm.solve(problem, spectrum, state, self.tol, steps)
        self._admm = spectrum, state
        return found

    def _by_interior_point(self, problem: Problem) -> Certificate:
        return interior.solve(self._placed(problem), self.tol, min(self.max_iter, NEWTON_STEPS))

    def _by_active_set(self, problem: Problem) -> Iterator[Certificate]:
        """Enlarges the Newton system whenever it has proved too small for the kinks."""
        sizes = self._sizes = self._sizes or costs.active_sizes(problem)
        state = active.start(problem, self._active)
        work = costs.active_budget(problem, self.tol, self.solves)
        while not self._factored and work > ACTIVE_STEPS * costs.active_cost(problem, sizes[0]):
            cost = costs.active_cost(problem, sizes[0])
            steps = int(min(self.max_iter, NEWTON_STEPS, work / cost))
            found, state = active.solve(self._placed(problem), state, self.tol, steps, sizes[0])
            # The run goes on past this yield only if it failed, and so left no warm start.
            self._active = state
            yield found
            self._active, work = None, work - int(found.iterations) * cost
            if int(state.stalls) < active.MOST_STALLS or len(sizes) == 1:
                return
            del sizes[0]

    def _by_factor(self, problem: Problem) -> Certificate:
        """Solves a kernel's problem as a linear one, on features whose products are the kernel."""
        rows, ridge = problem.features, np.asarray(problem.ridge)
        if self._factored is None:
            self._design = None
            factor = kernels.factor(np.array(problem.design.x[:, :rows]))
            x: Any = np.hstack([factor.features, problem.design.x[:, rows:]])
            self._factored = factor._replace(features=x), SharedDesign(x, 1)
        factor, design = self._factored
        rank = design.x.shape[1] - (problem.shape[1] - rows)
        ridges: Any = np.full(rank, ridge[0])
        linear = replace(problem, design=design, ridge=ridges, features=rank)
        found: Any = self._first_met(linear, self._general_attempts(linear))
        weights = np.hstack([np.zeros((1, rows)), found.weights[:, rank:]])
        weights[0, factor.support] = factor.dual_coef(found.weights[0])
        return found._replace(weights=weights)

    def _solve_merged(self, problem: Problem, tol: float) -> Certificate:
        solver = Solver(tol, self.max_iter)
        return solver._first_met(problem, solver._general_attempts(problem))


def _to_numpy(certificate: Certificate) -> Certificate:
    return Certificate._make(np.asarray(one)[()] for one in certificate)
