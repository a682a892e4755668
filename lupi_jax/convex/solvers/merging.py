"""Solves a multiclass SVM with many rows through a few small ones, whatever its penalty.

Near the optimum, most rows sit well inside one linear piece of their hinge. Rows of one class and
one piece are merged into their weighted mean. By Jensen's inequality that can only lower the
objective, so the small problem's bound holds for the whole; and once no merged row leaves its
piece, the two objectives are equal.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from lupi_jax.convex.solvers.designs import SharedDesign
from lupi_jax.convex.solvers.losses import MulticlassHinge
from lupi_jax.convex.solvers.problem import Certificate, Problem

STEPS = (0, 1 / 16, 1 / 4, 1 / 2, 1)

Solution = Float[np.ndarray, "classes columns"]
# A problem, and the tolerance to which to solve it.
Solve = Callable[[Problem, float], Certificate]


def first_size(problem: Problem) -> int:
    """Room for the merged rows, and for those at a kink: at most one for each weight."""
    classes, columns = problem.shape
    return max(1 << int(1.25 * classes * (columns + classes)).bit_length(), 1024)


def is_worthwhile(problem: Problem) -> bool:
    multiclass = isinstance(problem.loss, MulticlassHinge)
    return multiclass and len(problem.loss.y) >= 4 * first_size(problem)


class _Rows:
    """The rows of a problem that are not padding."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        real = np.flatnonzero(problem.loss.weight)
        self.x, self.y = np.asarray(problem.design.x)[real], np.asarray(problem.loss.y)[real]
        self.weight, self.label = np.asarray(problem.loss.weight)[real, 0], self.y.argmax(axis=1)

    def pieces(self, weights: Solution) -> Float[np.ndarray, "classes rows"]:
        """The linear pieces of each row's hinge."""
        scores = weights @ self.x.T
        return scores + (1 - self.y.T) - scores[self.label, np.arange(len(self.x))]

    def objective(self, weights: Solution, pieces: Float[np.ndarray, "classes rows"]) -> float:
        problem: Any = self.problem
        squares = np.sum(weights[:, : problem.features] ** 2, axis=0)
        norms = 0 if problem.penalty is None else problem.penalty.lam * np.sqrt(squares).sum()
        return self.weight @ pieces.max(axis=0) + problem.ridge @ squares + norms

    def merged(self, slot: Int[np.ndarray, " rows"], size: int) -> Problem:
        """The problem with one row for each slot; rows that share a slot share a class."""
        sums = csr_array((self.weight, (slot, np.arange(len(slot)))), (size, len(slot)))
        weight: Any = sums.sum(axis=1)[:, None]
        y: Any = np.zeros((size, self.y.shape[1]))
        y[slot, self.label] = 1
        design = SharedDesign(sums @ self.x / np.where(weight > 0, weight, 1), y.shape[1])
        return replace(self.problem, design=design, loss=MulticlassHinge(y, weight))

    def around(self, pieces: Float[np.ndarray, "classes rows"], size: int) -> Problem:
        """Keeps apart the rows nearest to a kink."""
        classes, top = len(pieces), pieces.argmax(axis=0)
        others = np.where(np.arange(classes)[:, None] == top, -np.inf, pieces)
        apart = np.argsort(pieces.max(axis=0) - others.max(axis=0))[: size - classes**2]
        slot = self.label * classes + top
        slot[apart] = classes**2 + np.arange(len(apart))
        return self.merged(slot, size)


def solve(
    problem: Problem, solve_small: Solve, tol: float, max_iter: int, start: Solution | None
) -> Certificate:
    """Doubles the small problem whenever a round fails to halve the gap, up to half the whole."""
    rows, size = _Rows(problem), first_size(problem)
    centre = np.zeros(problem.shape) if start is None else start
    pieces = rows.pieces(centre)
    value, bound, gap, iterations = rows.objective(centre, pieces), 0.0, np.inf, 0
    while True:
        if start is None and iterations == 0:
            # With no guess at the kinks, each class's rows are dealt evenly to its slots.
            each = size // len(pieces)
            small = rows.merged(rows.label * each + np.arange(len(rows.x)) % each, size)
        else:
            small = rows.around(pieces, size)
        inner = max(min(gap / value / 100, 1e-3), tol / 2)
        result = solve_small(small, inner)
        weights: Any = result.weights
        new = rows.pieces(weights)
        bound = max(bound, float(result.bound))
        iterations += max(int(result.iterations), 1)
        fields: Any = (weights, rows.objective(weights, new), bound, iterations)
        found = Certificate(*fields)
        if found.met(problem, tol) or iterations >= max_iter or not result.met(small, inner):
            return found

        # The next round is centred on the best point on the way to these weights.
        tries = ((centre + s * (weights - centre), pieces + s * (new - pieces)) for s in STEPS)
        centre, pieces = min(tries, key=lambda one: rows.objective(*one))
        value = rows.objective(centre, pieces)
        size, gap = size * (2 if value - bound > gap / 2 else 1), value - bound
        if 2 * size >= len(rows.x):
            return found
