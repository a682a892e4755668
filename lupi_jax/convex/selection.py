"""The choice of `lam` by cross-validation along warm-started paths."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from lupi_jax.convex import checks
from lupi_jax.convex.base import ConvexEstimator, Predictions
from lupi_jax.convex.packing import Codes, Targets
from lupi_jax.errors import InputError

Rows = Int[np.ndarray, " rows"]


def _losses(name: str, y: Targets, scores: Targets) -> Targets:
    if name == "squared":
        return (y - scores) ** 2
    if name == "multiclass":
        return (1 - y + scores - np.sum(y * scores, axis=1, keepdims=True)).max(
            axis=1, keepdims=True
        )
    return np.logaddexp(0, -y * scores) if name == "logistic" else np.maximum(1 - y * scores, 0)


def _dealt(strata: Codes, count: int) -> list[tuple[Rows, Rows]]:
    """Deals each stratum's rows to the folds in turn, in a fixed random order."""
    order = np.lexsort([np.random.default_rng(0).random(len(strata)), strata])
    fold = np.argsort(order) % count
    return [(np.flatnonzero(fold != one), np.flatnonzero(fold == one)) for one in range(count)]


def _delegate(name: str) -> Any:
    def method(self: "LamCV", X: ArrayLike, **params: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X, **params)

    method.__name__, method.__doc__ = name, f"Calls `{name}` of `best_estimator_`."
    return available_if(lambda self: hasattr(self.estimator, name))(method)


class LamCV(MetaEstimatorMixin, BaseEstimator):
    """Chooses an estimator's `lam` by cross-validation, then refits it on all rows.

    Args:
        estimator: Any estimator of this package.
        lams: The values to try, or how many to take from `estimator.lam_grid`.
        cv: A number of folds, a scikit-learn splitter, or (train, test) pairs of row positions. A
            number keeps each of `groups` in one fold; without groups it spreads each task and
            class over the folds, or for marginal transfer holds out whole tasks.
        scoring: A function of the held-out (y, scores), higher being better, such as
            `roc_auc_score`. By default, minus the estimator's own loss.
        span: The smallest value over the largest, when `lams` is a number.
        patience: Stop once this many weaker penalties in a row have scored below the best.
        over: "lam", or "C" with its values given as `lams`.

    Attributes:
        lams_: The values tried, from the strongest penalty to the weakest.
        scores_: The held-out score for each fold (rows) and value (columns).
        lam_: The value with the best mean score.
        best_estimator_: The refitted estimator, whose `coef_`, `intercept_` and other fitted
            attributes can also be read here.
    """

    __metadata_request__fit = {"groups": True, "tasks": True, "privileged": True}  # noqa: RUF012
    __metadata_request__predict = {"tasks": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"tasks": True}  # noqa: RUF012
    __metadata_request__decision_function = {"tasks": True}  # noqa: RUF012
    __metadata_request__score = {"tasks": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: ConvexEstimator,
        lams: int | Sequence[float] = 10,
        *,
        cv: Any = 5,
        scoring: Callable[..., float] | None = None,
        span: float | None = None,
        patience: int | None = None,
        over: str = "lam",
    ) -> None:
        self.estimator, self.lams, self.cv, self.scoring = estimator, lams, cv, scoring
        self.span, self.patience, self.over = span, patience, over

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _values(self, X: ArrayLike, y: ArrayLike, params: dict[str, Any]) -> Predictions:
        if isinstance(self.lams, numbers.Integral) and self.over == "lam" and int(self.lams) > 0:
            return self.estimator.lam_grid(X, y, int(self.lams), self.span, **params)
        if np.ndim(self.lams) != 1 or np.size(self.lams) == 0:
            raise InputError(f"lams must list the values of {self.over} to try; got {self.lams!r}.")
        return np.sort(np.asarray(self.lams, float))[:: 1 if self.over == "C" else -1]

    def _splits(self, X: Any, y: Any, groups: Any, task: Codes) -> Iterable[tuple[Rows, Rows]]:
        if groups is None and getattr(self.estimator, "predicts_new_tasks", False) and task.any():
            groups = task
        if not isinstance(self.cv, numbers.Integral):
            return check_cv(self.cv).split(X, y, groups)
        if groups is not None:
            return GroupKFold(max(min(int(self.cv), len(np.unique(groups))), 2)).split(X, y, groups)
        if not 2 <= int(self.cv) <= len(y):
            raise InputError(f"cv must be from 2 to n_samples={len(y)}; got {self.cv}.")
        if is_classifier(self) and y.ndim == 1:
            classes, codes = checks.encode(y, len(y), "y")
            task = task * len(classes) + codes
        return _dealt(task, int(self.cv))

    def _fold(
        self, X: Any, y: Any, values: Predictions, train: Rows, test: Rows, params: dict[str, Any]
    ) -> Iterable[float]:
        """Yields the held-out score of each value."""

        def part(rows: Rows) -> dict[str, Any]:
            return {name: _safe_indexing(value, rows) for name, value in params.items()}

        task = _task_codes(params, len(y))
        known = not getattr(self.estimator, "predicts_new_tasks", False)
        if known:
            test = test[np.isin(task[test], task[train])]
        if len(test) == 0:
            raise InputError("A fold holds out no row of a task that it trains on. Check groups.")
        rows, held = _safe_indexing(X, train), part(test)
        models = self.estimator.path(rows, y[train], values, over=self.over, **part(train))
        first = next(models)
        x = checks.new_rows(first, _safe_indexing(X, test))
        target = checks.as_targets(first, y[test])
        weight = checks.check_weights(held.get("sample_weight"), y[test].shape)
        weight = checks.shares(weight, task[test], y[0].size)
        if known and first.loss == "logistic" and getattr(first, "fit_intercept", False):
            weight = weight * _has_both_classes(first, y, task, train, params)[task[test]]
        given = {name: held[name] for name in held.keys() & {"sample_weight"}}
        for model in itertools.chain([first], models):
            scores = model._scores(x, held.get("tasks"))
            if self.scoring is None:
                yield -np.sum(weight * _losses(model.loss, target, scores.reshape(len(x), -1)))
            else:
                yield self.scoring(y[test], scores, **given)

    def fit(self, X: Any, y: Any, *, groups: ArrayLike | None = None, **params: Any) -> Self:
        """`groups`, such as patients, stay whole in the folds. `params` go to each `fit`."""
        if y is None:
            raise InputError("LamCV requires y to be passed, but the target y is None.")
        params = {name: value for name, value in params.items() if value is not None}
        X, y, groups, *others = indexable(X, np.asarray(y), groups, *params.values())
        params = dict(zip(params, others, strict=True))
        y = y if is_classifier(self) else y.astype(float)
        values = self._values(X, y, params)
        splits = self._splits(X, y, groups, _task_codes(params, len(y)))
        folds = [self._fold(X, y, values, train, test, params) for train, test in splits]
        if self.patience is None:
            # One fold after another, so that only one copy of the rows is held at a time.
            scores = list(zip(*map(list, folds), strict=True))
        else:
            scores = []
            for column in zip(*folds, strict=True):
                scores.append(column)
                if len(scores) - 1 - np.mean(scores, axis=1).argmax() >= self.patience:
                    break
        self.scores_, self.lams_ = np.transpose(scores), values[: len(scores)]
        if not np.isfinite(self.scores_).all():
            raise InputError("scoring is undefined on a fold. Use fewer folds, or the default.")
        self.lam_ = float(self.lams_[self.scores_.mean(axis=0).argmax()])
        best = clone(self.estimator).set_params(**{self.over: self.lam_})
        self.best_estimator_ = best.fit(X, y, **params)
        return self

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    decision_function = _delegate("decision_function")

    def score(self, X: ArrayLike, y: ArrayLike, **params: Any) -> float:
        """Calls `score` of `best_estimator_`."""
        check_is_fitted(self)
        return self.best_estimator_.score(X, y, **params)


def _task_codes(params: dict[str, Any], rows: int) -> Codes:
    if "tasks" not in params:
        return np.zeros(rows, int)
    return checks.encode(params["tasks"], rows, "tasks")[1]


def _has_both_classes(model: Any, y: Any, task: Codes, train: Rows, params: dict[str, Any]) -> Any:
    """For each task and column of y. With one class the intercept is infinite, whatever `lam`."""
    known = checks.check_weights(params.get("sample_weight"), y.shape)[train] > 0
    signs = checks.as_targets(model, y[train])
    seen = np.zeros((2, task.max() + 1, signs.shape[1]), bool)
    for side, sign in zip(seen, (-1, 1), strict=True):
        rows, columns = np.nonzero(known & (signs == sign))
        side[task[train][rows], columns] = True
    return seen.all(axis=0)
