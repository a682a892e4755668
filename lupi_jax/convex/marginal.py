"""Marginal transfer learning: predictions for a new task from its unlabelled points alone."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.sparse import csc_array
from scipy.spatial.distance import pdist
from sklearn.kernel_approximation import RBFSampler
from sklearn.utils import check_random_state

from lupi_jax.convex import kernels
from lupi_jax.convex.base import (
    MAX_ITER,
    TOL,
    ConvexEstimator,
    Predictions,
    Prepared,
    TaskClassifier,
    TaskRegressor,
)
from lupi_jax.convex.checks import check_given, encode, training_data
from lupi_jax.convex.packing import (
    Codes,
    Matrix,
    Vector,
    pack_kernel,
    pack_shared,
    with_centred_targets,
)
from lupi_jax.errors import InputError

# Comparing a new task with itself takes time as the square of its rows.
MAX_EXACT_TASK_ROWS = 50_000
MAX_COMPONENTS = 10_000
# The median distance between tasks is taken among at most this many of them.
MEDIAN_TASKS = 2_000


def _averager(task: Codes, weight: Vector) -> csc_array:
    """The matrix that takes the weighted mean of each task's rows."""
    return csc_array((weight / np.bincount(task, weight)[task], task, np.arange(len(task) + 1)))


def _members(task: Codes) -> list[Int[np.ndarray, " _"]]:
    """The rows of each task."""
    return np.split(np.argsort(task), np.cumsum(np.bincount(task))[:-1])


def _task_gamma(bandwidth: float | None, squared: Float[np.ndarray, " pairs"]) -> float:
    """By default the bandwidth is the median distance between tasks; infinite if none differ."""
    if bandwidth is not None:
        return 1 / (2 * bandwidth**2)
    apart = squared[squared > 1e-12]
    return 1 / (2 * np.median(apart)) if len(apart) else 0.0


class _Exact:
    """The product kernel, through the rows of the training tasks."""

    def __init__(self, kernel: kernels.Kernel) -> None:
        self.kernel = kernel

    def fit(self, x: Matrix, task: Codes, weight: Vector, bandwidth: float | None) -> kernels.Gram:
        self.x, self.task, self.average = x.copy(), task, _averager(task, weight)
        gram = self.kernel(x, x)
        inner = self.average @ (self.average @ gram).T
        self.norms = np.diag(inner).copy()
        squared = self.norms[:, None] + self.norms - 2 * inner
        self.gamma = _task_gamma(bandwidth, squared[np.tri(len(inner), k=-1, dtype=bool)])
        between = np.exp(-self.gamma * squared)
        for one, rows in enumerate(_members(task)):
            gram[rows] *= between[one, task]
        return gram

    def scores(self, x: Matrix, support: Int[np.ndarray, " rank"], coef: Vector) -> Vector:
        """For the rows of one new task."""
        advice = "That is for each new task. Fit with n_components, or split the task at random."
        kernels.check_rows(len(x), advice, MAX_EXACT_TASK_ROWS)

        def mean_kernel(points: Matrix) -> Vector:
            return kernels.by_blocks(
                lambda rows: self.kernel(points[rows], x).mean(axis=1), len(points), len(x)
            )

        squared = mean_kernel(x).mean() + self.norms - 2 * self.average @ mean_kernel(self.x)
        coef, points = coef * np.exp(-self.gamma * squared)[self.task[support]], self.x[support]
        return kernels.by_blocks(
            lambda rows: self.kernel(x[rows], points) @ coef, len(x), len(coef)
        )


class _Random:
    """Random Fourier features of a point joined with its task's mean random features."""

    def __init__(self, gamma: float, count: int, features: int, seed: Any) -> None:
        random = check_random_state(seed)
        self.inner = RBFSampler(gamma=gamma, n_components=count, random_state=random)
        self.inner.fit(np.zeros((1, features)))
        self.on_point = random.normal(size=(features, count)) * np.sqrt(2 * gamma)
        self.on_task = random.normal(size=(count, count))
        self.phase = random.uniform(0, 2 * np.pi, count)

    def fit(self, x: Matrix, task: Codes, weight: Vector, bandwidth: float | None) -> Matrix:
        means = _averager(task, weight) @ self.inner.transform(x)
        some = means[:: -(-len(means) // MEDIAN_TASKS)]
        self.gamma = _task_gamma(bandwidth, pdist(some, "sqeuclidean"))
        return self._features(x, self._phases(means)[task])

    def _phases(self, means: Float[np.ndarray, "tasks count"]) -> Float[np.ndarray, "tasks count"]:
        return np.sqrt(2 * self.gamma) * means @ self.on_task + self.phase

    def _features(self, x: Matrix, phases: Float[np.ndarray, "#rows count"]) -> Matrix:
        angles = x @ self.on_point
        angles += phases
        return np.multiply(np.cos(angles, out=angles), np.sqrt(2 / len(self.phase)), out=angles)

    def scores(self, x: Matrix, coef: Vector) -> Vector:
        """For the rows of one new task."""
        sums = kernels.by_blocks(
            lambda rows: self.inner.transform(x[rows]).sum(axis=0, keepdims=True), len(x), len(coef)
        )
        phases = self._phases(sums.sum(axis=0, keepdims=True) / len(x))
        return kernels.by_blocks(
            lambda rows: self._features(x[rows], phases) @ coef, len(x), len(coef)
        )


class _MarginalTransfer(ConvexEstimator):
    predicts_new_tasks = True

    def __init__(
        self,
        lam: float = 1e-3,
        *,
        bandwidth: float | None = None,
        task_bandwidth: float | None = None,
        n_components: int | None = None,
        random_state: Any = 0,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.lam, self.bandwidth, self.task_bandwidth = lam, bandwidth, task_bandwidth
        self.n_components, self.random_state = n_components, random_state
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def _prepare(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Prepared:
        check_given(self, "bandwidth", "task_bandwidth", "n_components")
        if (self.n_components or 0) > MAX_COMPONENTS:
            raise InputError(
                f"n_components is at most {MAX_COMPONENTS:,}; got {self.n_components}."
            )
        data = training_data(self, X, y, **params)
        x, weight, intercept = data.x, data.weight[:, 0], bool(self.fit_intercept)
        gamma = None if self.bandwidth is None else 1 / (2 * self.bandwidth**2)
        kernel = kernels.choose_kernel("rbf", gamma, x, weight)
        self._map: _Exact | _Random
        if self.n_components is None:
            kernels.check_rows(len(x), "Set n_components, say to 500, to use random features.")
            self._map = _Exact(kernel)
            gram = self._map.fit(x, data.task, weight, self.task_bandwidth)
            packed = pack_kernel(gram, data.y[:, 0], weight, np.ones((len(x), int(intercept))))
        else:
            self._map = _Random(
                kernel.gamma, math.ceil(self.n_components), x.shape[1], self.random_state
            )
            features = self._map.fit(x, data.task, weight, self.task_bandwidth)
            packed = pack_shared(features, data.y, data.weight, intercept=intercept)
        self.bandwidth_, self.task_bandwidth_ = (
            (2 * one) ** -0.5 if one else np.inf for one in (kernel.gamma, self._map.gamma)
        )
        if self.loss == "squared" and intercept:
            packed = with_centred_targets(packed)

        def store(weights: Matrix) -> None:
            (self._coef,), self.intercept_ = packed.unpack(weights)
            if isinstance(self._map, _Exact):
                self.support_ = np.flatnonzero(self._coef)
                self._coef = self._coef[self.support_]

        return Prepared(lambda: packed.problem(self.loss, ridge=self.lam), store)

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        task = np.zeros(len(x), int) if tasks is None else encode(tasks, len(x), "tasks")[1]
        scores = np.empty(len(x))
        for rows in _members(task):
            if isinstance(self._map, _Exact):
                scores[rows] = self._map.scores(x[rows], self.support_, self._coef)
            else:
                scores[rows] = self._map.scores(x[rows], self._coef)
        return scores + self.intercept_


class MarginalTransferRegressor(TaskRegressor, _MarginalTransfer):
    """Blanchard, Lee and Scott's (2011) predictor f(S, x) of a point x and the sample S it is in.

    Minimises (1/N) sum_i (1/n_i) sum_j (y_ij - f(S_i, x_ij) - b)^2 + lam |f|^2 in the space of

        k((S, x), (S', x')) = exp(-|m(S) - m(S')|^2 / (2 task_bandwidth^2)) k_x(x, x')
        k_x(x, x') = exp(-|x - x'|^2 / (2 bandwidth^2))

    where m(S) is the mean of k_x(., x) over S. In `predict`, the rows of each task are its sample,
    so pass a task whole; without `tasks`, all rows are one task. Task names only group the rows.

    Args:
        lam: The strength of the penalty, above zero.
        bandwidth: By default, the root of half the total variance of X.
        task_bandwidth: By default, the median distance between training tasks. A very large one
            gives the pooled model.
        n_components: None for the exact kernel, which takes at most 10,000 rows and keeps them in
            the model; or a number of random features, for time and memory linear in the rows.
        random_state: Seeds the random features.
        fit_intercept: Whether to fit the unpenalised intercept b.
        tol: The duality gap at which to stop, relative to the objective.
        max_iter: The most iterations.

    Attributes:
        bandwidth_: The bandwidth used.
        task_bandwidth_: The task bandwidth used.
        intercept_: b, as one value.
    """


class MarginalTransferClassifier(TaskClassifier, _MarginalTransfer):
    """`MarginalTransferRegressor` for two classes, with the "hinge" or the "logistic" `loss`."""

    def __init__(
        self,
        lam: float = 1e-3,
        *,
        loss: str = "hinge",
        bandwidth: float | None = None,
        task_bandwidth: float | None = None,
        n_components: int | None = None,
        random_state: Any = 0,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.loss = loss
        super().__init__(
            lam,
            bandwidth=bandwidth,
            task_bandwidth=task_bandwidth,
            n_components=n_components,
            random_state=random_state,
            fit_intercept=fit_intercept,
            tol=tol,
            max_iter=max_iter,
        )
