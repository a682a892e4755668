"""Checks of parameters and data, shared by the estimators."""

import math
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from lupi_jax.convex.packing import Codes, Matrix, Targets
from lupi_jax.errors import InputError, suggest

# Products of several such numbers must not overflow.
LARGEST_VALUE = 1e50

Names = Shaped[np.ndarray, " names"]


def check_positive(model: BaseEstimator, *names: str, zero: bool = False) -> None:
    for name in names:
        value = getattr(model, name)
        if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf) or (
            value == 0 and not zero
        ):
            least = "zero or more" if zero else "above zero"
            raise InputError(f"{name} must be a finite number, {least}; got {value!r}.")


def check_given(model: BaseEstimator, *names: str) -> None:
    """Each of these is None or above zero."""
    check_positive(model, *(name for name in names if getattr(model, name) is not None))


def check_choice(model: BaseEstimator, name: str, choices: Collection[str | None]) -> None:
    value = getattr(model, name)
    if value not in choices:
        hint = suggest(str(value), map(str, choices))
        raise InputError(f"{name} must be one of {list(choices)}; got {value!r}.{hint}")


def is_clean(values: Any, ndim: int, kinds: str = "") -> bool:
    """Whether this is an array of float64, or of these kinds, with nothing to convert or refuse.

    scikit-learn's checks of such an array take as long as a small fit.
    """
    if type(values) is not np.ndarray or values.ndim != ndim or values.size == 0:
        return False
    usable = values.dtype == np.float64 or values.dtype.kind in kinds
    return usable and _size(values) <= LARGEST_VALUE


def _size(values: Shaped[np.ndarray, "rows ..."]) -> float:
    """The largest absolute value; NaN if there is one."""
    return max(float(values.max()), -float(values.min()))


def check_size(values: Shaped[np.ndarray, "rows ..."], name: str) -> None:
    largest = _size(values)
    if largest > LARGEST_VALUE:
        raise InputError(
            f"{name} holds a value of size {largest:.3g}, too large to fit. Rescale it."
        )


def encode(values: ArrayLike, rows: int, name: str) -> tuple[Names, Codes]:
    """The sorted distinct values, and each row's position among them."""
    given, values = values, np.asarray(values)
    if values.dtype.kind == "U" and not isinstance(given, np.ndarray):
        # NumPy would turn a NaN among strings into the name "nan".
        values = np.array(given, object)
    if values.shape != (rows,):
        raise InputError(f"{name} must hold {rows} values in one dimension; got {values.shape}.")
    try:
        names, codes = np.unique(values, return_inverse=True)
        if any(one is None or one != one for one in names.tolist()):
            raise TypeError
    except TypeError:
        raise InputError(f"{name} has missing values, or mixes text with numbers.") from None
    return names, codes


def look_up(tasks: ArrayLike, rows: int, known: Names) -> Codes:
    """Each row's position among the tasks that were fitted."""
    names, codes = encode(tasks, rows, "tasks")
    position = {name: index for index, name in enumerate(known.tolist())}
    unseen = [name for name in names.tolist() if name not in position]
    if unseen:
        raise InputError(
            f"Task {unseen[0]!r} was not seen in fit. To predict for new tasks, use "
            "MarginalTransferClassifier or MarginalTransferRegressor."
        )
    return np.array([position[name] for name in names.tolist()])[codes]


def check_weights(sample_weight: ArrayLike | None, shape: tuple[int, ...]) -> Targets:
    """A column with a weight for each row or, for a matrix y, perhaps a weight for each cell."""
    if sample_weight is None:
        return np.ones((shape[0], 1))
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape not in (shape, shape[:1]):
        raise InputError(f"sample_weight has shape {weight.shape}, but y has shape {shape}.")
    if weight.min() < 0 or weight.max() == 0:
        raise InputError("sample_weight must have no negative weight, and not all weights zero.")
    return weight.reshape(shape[0], -1)


def shares(weight: Targets, task: Codes, outputs: int) -> Targets:
    """Weights that average within each task, and then over tasks or the columns of y."""
    if weight.shape[1] > 1:
        totals = weight.sum(axis=0)
        return weight / np.where(totals > 0, totals, 1) / outputs
    totals = np.bincount(task, weight[:, 0])
    return (
        weight / np.where(totals > 0, totals, 1)[task, None] / (np.count_nonzero(totals) * outputs)
    )


class Data(NamedTuple):
    """Checked training rows. `weight` sums to one over the cells of `y`, equally for each task."""

    x: Matrix
    y: Targets
    weight: Targets
    task: Codes
    task_names: Names
    is_matrix: bool


def as_targets(model: BaseEstimator, y: Shaped[np.ndarray, "rows ..."]) -> Targets:
    """Numbers for a regressor; -1 or 1 for two classes; one-hot rows for several."""
    if model.loss == "squared":
        return y.astype(float).reshape(len(y), -1)
    if model.loss == "multiclass":
        return (y[:, None] == model.classes_).astype(float)
    return np.where(y == model.classes_[1], 1.0, -1.0).reshape(len(y), -1)


def _find_classes(model: BaseEstimator, y: Shaped[np.ndarray, "rows ..."]) -> Names:
    classes = np.unique(y) if y.dtype != object else encode(y.ravel(), y.size, "y")[0]
    if y.dtype == object or (y.dtype.kind == "f" and np.any(classes % 1)):
        check_classification_targets(classes[:20])
    if len(classes) < 2:
        raise InputError(f"y has only one class ({classes[0]}); a classifier needs two.")
    if len(classes) > 2 and model.loss != "multiclass":
        raise InputError(
            f"Only binary classification is supported. y has {len(classes)} classes: use "
            "CrammerSingerSVM, or MultiTaskClassifier with a 0/1 column for each class."
        )
    return classes


def training_data(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None = None,
    tasks: ArrayLike | None = None,
    *,
    matrix: bool = False,
) -> Data:
    """Checks the arguments of `fit`, drops rows of weight zero and sets a classifier's classes."""
    x: Any = X
    target: Any = y
    classifies = model.loss != "squared"
    if is_clean(x, 2) and is_clean(target, 1, "bif") and len(x) == len(target):
        model.n_features_in_ = x.shape[1]
        vars(model).pop("feature_names_in_", None)
    else:
        x, target = validate_data(model, X, y, dtype=np.float64, multi_output=matrix)
        check_size(x, "X")
        if not isinstance(target, np.ndarray):
            target = target.toarray()
        if not classifies:
            if target.dtype.kind not in "biuf":
                target = check_array(target, ensure_2d=False, dtype=float, input_name="y")
            check_size(target, "y")
    if target.ndim == 2 and tasks is not None:
        if target.shape[1] > 1:
            raise InputError("Give either tasks, or a y with a column for each task; not both.")
        target = target[:, 0]
    weight = check_weights(sample_weight, target.shape)
    names: Any = np.arange(target.shape[1] if target.ndim == 2 else 1)
    task = np.zeros(len(x), int)
    if tasks is not None:
        names, task = encode(tasks, len(x), "tasks")
    kept = weight.any(axis=1)
    if not kept.all():
        x, target, weight = x[kept], target[kept], weight[kept]
        used, task = np.unique(task[kept], return_inverse=True)
        names = names if tasks is None else names[used]
    if classifies:
        model.classes_ = _find_classes(model, target)
    weight = shares(weight, task, target.size // len(target))
    return Data(x, as_targets(model, target), weight, task, names, target.ndim == 2)


def new_rows(model: BaseEstimator, X: ArrayLike) -> Matrix:
    """Checks the X of a prediction against that of `fit`."""
    check_is_fitted(model, "objective_")
    return validate_data(model, X, dtype=np.float64, reset=False)
