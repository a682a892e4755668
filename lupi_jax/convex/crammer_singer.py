"""The multiclass support vector machine, with optional feature selection."""

from typing import Any, Self

import numpy as np
from jaxtyping import Shaped
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from lupi_jax.convex.base import MAX_ITER, TOL, ConvexEstimator, Predictions, Prepared
from lupi_jax.convex.checks import new_rows, training_data
from lupi_jax.convex.packing import Matrix, pack_shared
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.convex.solvers.regularisers import GroupNorm


class CrammerSingerSVM(ClassifierMixin, ConvexEstimator):
    """Crammer and Singer's (2001) SVM: a score f_k = w_k . x + b_k for each class k.

    Minimises (1/2) sum_k |w_k|^2 + (C/n) sum_i s_i + lam sum over features of |W[:, feature]|,
    where s_i = max(0, 1 - f_{y_i}(x_i) + the highest score of another class).

    Args:
        C: The weight of the mean slack. LIBLINEAR's C is this divided by n.
        lam: The strength of the group lasso, which drops a feature for all classes at once.
        fit_intercept: Whether to fit unpenalised intercepts.
        tol: The duality gap at which to stop, relative to the objective.
        max_iter: The most iterations.

    Attributes:
        coef_: A row of weights for each of `classes_`, exactly zero for unused features.
        intercept_: An intercept for each class; they sum to zero.
    """

    loss = "multiclass"
    _lam_may_be_zero = True

    def __init__(
        self,
        C: float = 100.0,
        lam: float = 0.0,
        *,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.C, self.lam, self.fit_intercept = C, lam, fit_intercept
        self.tol, self.max_iter = tol, max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        return self._fit(X, y, sample_weight=sample_weight)

    def _prepare(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Prepared:
        data = training_data(self, X, y, **params)
        packed = pack_shared(data.x, data.y, data.weight, intercept=bool(self.fit_intercept))

        def pose() -> Problem:
            lam: Any = np.float64(self.lam)
            penalty = GroupNorm(lam) if lam else None
            return packed.problem(self.loss, penalty, ridge=0.5, loss_factor=self.C)

        def store(weights: Matrix) -> None:
            self.coef_, intercept = packed.unpack(weights)
            self.intercept_ = intercept - intercept.mean()

        return Prepared(pose, store)

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        return x @ self.coef_.T + self.intercept_

    def decision_function(self, X: ArrayLike) -> Predictions:
        """A score for each class; for two classes, the second's less the first's."""
        scores = self._scores(new_rows(self, X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, " rows"]:
        scores = self._scores(new_rows(self, X))
        return self.classes_[scores.argmax(axis=1)]
