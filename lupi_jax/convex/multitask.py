"""Several related prediction tasks, fitted together under a penalty that ties them."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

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
from lupi_jax.convex.checks import Data, check_choice, check_given, look_up, training_data
from lupi_jax.convex.packing import Codes, Matrix, pack, pack_kernel
from lupi_jax.convex.solvers.regularisers import GroupNorm, NuclearNorm, SharedMean
from lupi_jax.errors import InputError

PENALTIES = {"shared_mean": SharedMean, "nuclear": NuclearNorm, "group_lasso": GroupNorm}


class _MultiTask(ConvexEstimator):
    def __init__(
        self,
        penalty: str = "group_lasso",
        lam: float = 0.01,
        *,
        fit_intercept: bool = True,
        kernel: str | None = None,
        gamma: float | None = None,
        mean_weight: float | None = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.penalty, self.lam, self.fit_intercept = penalty, lam, fit_intercept
        self.kernel, self.gamma, self.mean_weight = kernel, gamma, mean_weight
        self.tol, self.max_iter = tol, max_iter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _prepare(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Prepared:
        check_choice(self, "penalty", PENALTIES)
        check_choice(self, "kernel", (None, *kernels.KERNELS))
        check_given(self, "gamma", "mean_weight")
        if self.penalty != "shared_mean" and (self.kernel or self.mean_weight):
            raise InputError(
                f"A kernel or a mean_weight needs penalty='shared_mean'; got {self.penalty!r}."
            )
        data = training_data(self, X, y, matrix=True, **params)
        self.tasks_, self._is_matrix = data.task_names, data.is_matrix
        self._forget("coef_", "dual_coef_", "support_vectors_")
        return self._prepare_linear(data) if self.kernel is None else self._prepare_kernel(data)

    def _prepare_linear(self, data: Data) -> Prepared:
        intercept = bool(self.fit_intercept)
        packed = pack(data.x, data.y, data.weight, data.task, loss=self.loss, intercept=intercept)

        def store(weights: Matrix) -> None:
            self.coef_, self.intercept_ = packed.unpack(weights)

        penalty: Any = PENALTIES[self.penalty]
        if self.mean_weight:
            penalty = functools.partial(SharedMean, mean_weight=float(self.mean_weight))
        return Prepared(lambda: packed.problem(self.loss, penalty(np.float64(self.lam))), store)

    def _prepare_kernel(self, data: Data) -> Prepared:
        """One task on (task, row) pairs, whose kernel has the multi-task penalty as its norm."""
        weights = np.broadcast_to(data.weight, data.y.shape)
        advice = "Each label of a row counts as one. Use kernel=None, or sample the rows."
        kernels.check_rows(int(np.count_nonzero(weights)), advice)
        row, column = np.nonzero(weights)
        x, task, weight = data.x[row], data.task[row] + column, weights[row, column]
        self.kernel_ = kernels.choose_kernel(str(self.kernel), self.gamma, x, weight)
        free = np.eye(len(self.tasks_))[task] if self.fit_intercept else np.zeros((len(x), 0))
        y = data.y[row, column]
        # With an intercept for each task, centred targets give the same fit and a fairer tolerance.
        offset = np.zeros(len(self.tasks_))
        if free.size and self.loss == "squared":
            offset = (weight * y) @ free * len(offset)
        gram = self.kernel_(x, x) * self._task_kernel(task, task)
        packed = pack_kernel(gram, y - offset[task], weight, free, low_rank=self.kernel == "linear")

        def store(weights: Matrix) -> None:
            support = np.flatnonzero(weights[0, : len(x)])
            self.support_vectors_, self._support_tasks = x[support], task[support]
            self.dual_coef_ = weights[0, support]
            self.intercept_ = offset + (weights[0, packed.features :] if free.size else 0)

        return Prepared(lambda: packed.problem(self.loss, ridge=self.lam), store)

    def _task_kernel(self, task: Codes, others: Codes) -> kernels.Gram:
        return (task[:, None] == others) + 1 / (self.mean_weight or 1.0)

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        count = len(self.tasks_)
        if tasks is not None:
            task = look_up(tasks, len(x), self.tasks_)
        elif self._is_matrix or count == 1:
            scores = self._every_task(x)
            return scores if self._is_matrix else scores[:, 0]
        else:
            raise InputError(
                f"The model has {count} tasks: pass tasks= with each row's task. In a search or "
                "pipeline, first call sklearn.set_config(enable_metadata_routing=True), and "
                "leave scoring unset: scikit-learn's named scorers pass no tasks."
            )
        if hasattr(self, "coef_"):
            return np.einsum("rf,rf->r", x, self.coef_[task]) + self.intercept_[task]
        return self._every_task(x)[np.arange(len(x)), task]

    def _every_task(self, x: Matrix) -> Predictions:
        if hasattr(self, "coef_"):
            return x @ self.coef_.T + self.intercept_
        mix = self._task_kernel(self._support_tasks, np.arange(len(self.tasks_)))
        mix *= self.dual_coef_[:, None]
        return self.intercept_ + kernels.by_blocks(
            lambda rows: self.kernel_(x[rows], self.support_vectors_) @ mix, len(x), len(mix)
        )


class MultiTaskRegressor(TaskRegressor, _MultiTask):
    """Least squares for N related tasks, with weights w_i and intercept b_i for task i.

    Minimises (1/N) sum_i (1/n_i) sum_j (y_ij - w_i . x_ij - b_i)^2 + lam R(W).

    Give `fit` either `tasks`, the task of each row, or a `y` with a column for each task. With such
    a matrix, `sample_weight` may be a matrix too, in which zero marks an unknown target.

    Args:
        penalty: R. "shared_mean" is sum_i |w_i - mean(w)|^2; "nuclear" is the sum of W's singular
            values; "group_lasso" is the sum over features of the norm of the feature's weights.
        lam: The strength of the penalty, above zero.
        fit_intercept: Whether each task has an unpenalised intercept.
        kernel: None, or with the shared mean "linear", "rbf" or "laplacian", for at most
            10,000 rows.
        gamma: The kernel's inverse width; by default from the spread of X.
        mean_weight: Penalises the shared mean too: R is then the least sum_i |w_i - c|^2 +
            mean_weight |c|^2 over centres c. By default absent, or 1 with a kernel.
        tol: The duality gap at which to stop, relative to the objective.
        max_iter: The most iterations.

    Attributes:
        tasks_: The tasks, sorted.
        coef_: A row of weights for each of `tasks_`; absent with a kernel.
        intercept_: An intercept for each of `tasks_`.
    """


class MultiTaskClassifier(TaskClassifier, _MultiTask):
    """Two-class models for N related tasks, or for the columns of a 0/1 matrix of labels.

    Minimises (1/N) sum_i (1/n_i) sum_j loss(y_ij (w_i . x_ij + b_i)) + lam R(W), for y of -1 or 1.
    `loss` is "logistic", log(1 + exp(-m)), or "hinge", max(0, 1 - m). The other arguments and the
    attributes are those of `MultiTaskRegressor`. A task may have only one of the two classes.
    """

    def __init__(
        self,
        loss: str = "logistic",
        penalty: str = "group_lasso",
        lam: float = 0.01,
        *,
        fit_intercept: bool = True,
        kernel: str | None = None,
        gamma: float | None = None,
        mean_weight: float | None = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.loss = loss
        super().__init__(
            penalty,
            lam,
            fit_intercept=fit_intercept,
            kernel=kernel,
            gamma=gamma,
            mean_weight=mean_weight,
            tol=tol,
            max_iter=max_iter,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
