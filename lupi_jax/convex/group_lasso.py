"""One task whose features are selected in groups."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from lupi_jax.convex.base import (
    MAX_ITER,
    TOL,
    BinaryClassifier,
    ConvexEstimator,
    Predictions,
    Prepared,
)
from lupi_jax.convex.checks import Names, encode, new_rows, training_data
from lupi_jax.convex.packing import Matrix, pack
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.convex.solvers.regularisers import GroupNorm
from lupi_jax.errors import InputError, suggest


def _from_members(groups: Sequence[Any], features: int, names: list[str]) -> Int[np.ndarray, " f"]:
    """Each feature's group, from lists of the columns in each group."""
    position: dict[Any, int] = {index: index for index in range(features)}
    position |= {name: index for index, name in enumerate(names)}
    owner = np.full(features, -1)
    for group, members in enumerate(groups):
        if np.ndim(members) != 1 or len(members) == 0:
            raise InputError(f"groups[{group}] must be a list of one or more columns.")
        for member in members:
            if member not in position:
                hint = suggest(str(member), names)
                raise InputError(f"groups[{group}] names {member}, which is no column of X.{hint}")
            if owner[position[member]] >= 0:
                raise InputError(f"groups is no partition: column {member} is listed twice.")
            owner[position[member]] = group
    if owner.min() < 0:
        left = int(owner.argmin())
        raise InputError(
            f"groups is no partition: column {names[left] if names else left} is in none."
        )
    return owner


class _GroupLasso(ConvexEstimator):
    _lam_may_be_zero = True

    def __init__(
        self,
        groups: Sequence[Any] | None = None,
        lam: float = 0.01,
        *,
        group_weights: ArrayLike | None = None,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.groups, self.lam, self.group_weights = groups, lam, group_weights
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        return self._fit(X, y, sample_weight=sample_weight)

    def _partition(self, features: int) -> tuple[Names, Int[np.ndarray, " features"]]:
        groups: Any = range(features) if self.groups is None else self.groups
        if np.isscalar(groups) or isinstance(groups, dict | set):
            raise InputError("groups must list each column's group, or each group's columns.")
        labels = isinstance(groups, np.ndarray) and groups.ndim == 1 and groups.dtype != object
        if not labels and not all(np.isscalar(group) or group is None for group in groups):
            groups = _from_members(groups, features, list(getattr(self, "feature_names_in_", [])))
        return encode(groups, features, "groups")

    def _prepare(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Prepared:
        data = training_data(self, X, y, **params)
        self.groups_, owner = self._partition(data.x.shape[1])
        count, intercept = len(self.groups_), bool(self.fit_intercept)
        weights = np.ones(count) if self.group_weights is None else self.group_weights
        weights = np.asarray(weights, float)
        if weights.shape != (count,) or not np.all((weights > 0) & np.isfinite(weights)):
            raise InputError(
                f"group_weights must be {count} finite numbers above zero, one a group."
            )
        # Weighting a group's norm is the same as dividing its features by the weight.
        scale = weights[owner]
        x = data.x if self.group_weights is None else data.x / scale
        packed = pack(x, data.y, data.weight, data.task, loss=self.loss, intercept=intercept)
        padding = packed.features - len(owner)
        padded: Any = np.concatenate([owner, count + np.arange(padding)])

        def pose() -> Problem:
            lam: Any = np.float64(self.lam)
            return packed.problem(
                self.loss, GroupNorm(lam, padded, count + padding) if lam else None
            )

        def store(solution: Matrix) -> None:
            coef, intercepts = packed.unpack(solution)
            self.active_groups_ = self.groups_[np.bincount(owner, coef[0] != 0) > 0]
            self.coef_, self.intercept_ = coef / scale, intercepts
            if self.loss == "squared":
                self.coef_, self.intercept_ = self.coef_[0], intercepts[0]

        return Prepared(pose, store)

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        return x @ self.coef_.ravel() + self.intercept_


class GroupLasso(RegressorMixin, _GroupLasso):
    """Least squares that uses or drops whole groups of features.

    Minimises (1/n) sum_i (y_i - w . x_i - b)^2 + lam sum_g weight_g |w_g|.

    Args:
        groups: Each column's group, such as [0, 0, 1]; or each group's columns, by position or by
            name, such as [[0, 1], [2]]. By default each column is a group: the lasso.
        lam: The strength of the penalty.
        group_weights: A positive weight for each of `groups_`; 1 by default, whatever its size.
        fit_intercept: Whether to fit the unpenalised intercept b.
        tol: The duality gap at which to stop, relative to the objective.
        max_iter: The most iterations.

    Attributes:
        coef_: The weights, exactly zero in unused groups.
        intercept_: b.
        groups_: The groups, sorted.
        active_groups_: Those in use.
    """

    loss = "squared"

    def predict(self, X: ArrayLike) -> Predictions:
        return self._scores(new_rows(self, X))


class LogisticGroupLasso(BinaryClassifier, _GroupLasso):
    """`GroupLasso` for two classes, with the loss log(1 + exp(-y (w . x + b))) for y of -1 or 1.

    `coef_` has one row.
    """

    loss = "logistic"
