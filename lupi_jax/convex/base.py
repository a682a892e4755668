"""What the estimators share: fitting to a certificate, warm-started paths, and predictions."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from lupi_jax.convex.checks import check_choice, check_positive, new_rows
from lupi_jax.convex.packing import Matrix
from lupi_jax.convex.solvers.driver import Solver
from lupi_jax.convex.solvers.grids import lam_grid
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.errors import InputError

TOL = 1e-7
MAX_ITER = 50_000

Predictions = Float[np.ndarray, "rows ..."]


class Prepared(NamedTuple):
    """Data made ready once: `pose` reads the current `lam` and `C`, `store` keeps a solution."""

    pose: Callable[[], Problem]
    store: Callable[[Float[np.ndarray, "tasks columns"]], None]


class ConvexEstimator(BaseEstimator):
    """A model that minimises a convex objective until a duality gap proves it has.

    Attributes:
        objective_: The objective of the fitted model.
        dual_gap_: An upper bound on how far `objective_` is above the minimum.
        converged_: Whether `dual_gap_` is at most `tol` times `objective_`. If not, `fit` warns.
        n_iter_: The solver's iterations.
    """

    lam: float
    tol: float
    max_iter: int
    loss: str
    _lam_may_be_zero = False

    def _prepare(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Prepared:
        raise NotImplementedError

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        raise NotImplementedError

    def _forget(self, *names: str) -> None:
        """Drops attributes of an earlier fit that this one may not set."""
        for name in names:
            if hasattr(self, name):
                delattr(self, name)

    def _solve(self, solver: Solver, prepared: Prepared) -> Self:
        check_positive(self, "lam", zero=self._lam_may_be_zero)
        if hasattr(self, "C"):
            check_positive(self, "C")
        problem = prepared.pose()
        result = solver(problem)
        prepared.store(np.asarray(result.weights))
        self.objective_ = float(result.objective)
        self.dual_gap_ = max(float(result.objective - result.bound), 0.0)
        self.converged_ = bool(result.met(problem, self.tol))
        self.n_iter_ = max(int(result.iterations), 1)
        if not self.converged_:
            warnings.warn(
                f"{type(self).__name__} has not converged after {self.n_iter_} iterations at "
                f"lam={self.lam:g}: the objective {self.objective_:.9g} may be up to "
                f"{self.dual_gap_:.2g} above the minimum. Standardise the features, or raise "
                "max_iter, tol or lam.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self

    def _check_settings(self) -> None:
        check_positive(self, "tol", "max_iter")

    def _fit(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Self:
        self._check_settings()
        return self._solve(Solver(self.tol, self.max_iter), self._prepare(X, y, **params))

    def path(
        self,
        X: ArrayLike,
        y: ArrayLike,
        values: Iterable[float],
        *,
        over: str = "lam",
        **params: Any,
    ) -> Iterator[Self]:
        """Yields a fitted copy for each of `values`, sharing factorisations and warm starts.

        Args:
            X: As for `fit`.
            y: As for `fit`.
            values: The values of `lam`, best given from the strongest penalty to the weakest.
            over: "lam", or "C" for an estimator that has it.
            **params: The other arguments of `fit`.
        """
        if over not in ("lam", "C") or not hasattr(self, over):
            raise InputError(f"{type(self).__name__} has no path over {over!r}.")
        model = clone(self)
        model._check_settings()
        values = list(values)
        solver = Solver(self.tol, self.max_iter, len(values))
        prepared = model._prepare(X, y, **params)
        for value in values:
            setattr(model, over, value)
            yield copy.copy(model._solve(solver, prepared))

    def lam_grid(
        self, X: ArrayLike, y: ArrayLike, count: int = 10, span: float | None = None, **params: Any
    ) -> Float[np.ndarray, " count"]:
        """Values of `lam` that fall geometrically to `span` times the first.

        For a norm the first value makes every coefficient zero, and `span` is 1e-3 by default. For
        a quadratic penalty it outweighs the curvature of the loss, and `span` is 1e-6.
        """
        model = clone(self).set_params(lam=1.0)
        model._check_settings()
        return lam_grid(model._prepare(X, y, **params).pose(), count, span)


def _is_logistic(model: ConvexEstimator) -> bool:
    return getattr(model, "loss", None) == "logistic"


def _labels(model: Any, scores: Predictions) -> Shaped[np.ndarray, "rows ..."]:
    return model.classes_[(scores > 0).astype(int)]


def _probabilities(scores: Predictions) -> Predictions:
    return expit(scores if scores.ndim == 2 else np.column_stack([-scores, scores]))


class BinaryClassifier(ClassifierMixin, ConvexEstimator):
    """Predicts `classes_[1]` where the score is positive."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def decision_function(self, X: ArrayLike) -> Predictions:
        return self._scores(new_rows(self, X))

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, " rows"]:
        return _labels(self, self.decision_function(X))

    @available_if(_is_logistic)
    def predict_proba(self, X: ArrayLike) -> Predictions:
        return _probabilities(self.decision_function(X))


class WithTasks:
    """The methods of an estimator that takes `tasks`: a name or number for each row."""

    _fit: Callable[..., Any]
    _scores: Callable[..., Predictions]

    # With scikit-learn's metadata routing on, pipelines and searches pass `tasks` along unasked.
    __metadata_request__fit = {"tasks": True}  # noqa: RUF012
    __metadata_request__predict = {"tasks": True}  # noqa: RUF012
    __metadata_request__score = {"tasks": True}  # noqa: RUF012

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
    ) -> Self:
        """Fits all tasks together. Each task counts equally; `sample_weight` acts within it."""
        return self._fit(X, y, sample_weight=sample_weight, tasks=tasks)

    def predict(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> Predictions:
        scores = self._scores(new_rows(self, X), tasks)
        return _labels(self, scores) if is_classifier(self) else scores

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        tasks: ArrayLike | None = None,
    ) -> float:
        """Accuracy for a classifier and R^2 for a regressor, over all rows."""
        metric = accuracy_score if is_classifier(self) else r2_score
        return metric(y, self.predict(X, tasks=tasks), sample_weight=sample_weight)


class TaskRegressor(WithTasks, RegressorMixin, ConvexEstimator):
    loss = "squared"


class TaskClassifier(WithTasks, BinaryClassifier):
    __metadata_request__decision_function = {"tasks": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"tasks": True}  # noqa: RUF012

    def _check_settings(self) -> None:
        check_choice(self, "loss", ("hinge", "logistic"))
        super()._check_settings()

    def decision_function(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> Predictions:
        """A score for each row, or for each row and label; positive for `classes_[1]`."""
        return self._scores(new_rows(self, X), tasks)

    @available_if(_is_logistic)
    def predict_proba(self, X: ArrayLike, *, tasks: ArrayLike | None = None) -> Predictions:
        """A column for each class or, after a matrix of labels, for each label being positive."""
        return _probabilities(self.decision_function(X, tasks=tasks))
