"""Vapnik and Vashist's SVM+, in which privileged features explain the slacks."""

from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from lupi_jax.convex import kernels
from lupi_jax.convex.base import MAX_ITER, TOL, BinaryClassifier, Predictions, Prepared
from lupi_jax.convex.checks import check_choice, check_positive, training_data
from lupi_jax.convex.packing import Matrix, pack_shared
from lupi_jax.convex.solvers.losses import Hinge
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.errors import InputError


class SVMPlus(BinaryClassifier):
    """An SVM whose slacks are a function of features z that exist only in training.

    Minimises (1/2) |w|^2 + (lam/2) |v|^2 + C sum_i s_i, where s_i = v . z_i + c,
    subject to y_i (w . x_i + b) >= 1 - s_i and s_i >= 0, for y of -1 or 1.

    Args:
        C: The weight of the summed slack.
        lam: Vapnik's gamma. The larger it is, the less the slacks may vary with z.
        kernel: "linear", "rbf" or "laplacian", on X.
        gamma: The kernel's inverse width; by default from the spread of X.
        privileged_kernel: The same on z; `kernel` by default. Unless both kernels are linear, at
            most 5,000 rows are accepted.
        privileged_gamma: The same on z.
        fit_intercept: Whether to fit b. The slacks always have their intercept c.
        tol: The duality gap at which to stop, relative to the objective.
        max_iter: The most iterations.

    Attributes:
        coef_: w, as one row; with the linear kernel only.
        intercept_: b, as one value.
        slack_: s for each training row.
        privileged_coef_: v; with the linear privileged kernel only.
        privileged_intercept_: c.
    """

    loss = "hinge"
    __metadata_request__fit = {"privileged": True}  # noqa: RUF012

    def __init__(
        self,
        C: float = 1.0,
        lam: float = 1.0,
        *,
        kernel: str = "linear",
        gamma: float | None = None,
        privileged_kernel: str | None = None,
        privileged_gamma: float | None = None,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.C, self.lam, self.kernel, self.gamma = C, lam, kernel, gamma
        self.privileged_kernel, self.privileged_gamma = privileged_kernel, privileged_gamma
        self.fit_intercept, self.tol, self.max_iter = fit_intercept, tol, max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, *, privileged: ArrayLike | None = None) -> Self:
        """`privileged` has a row for each row of X. Predictions never need it."""
        return self._fit(X, y, privileged=privileged)

    def lam_grid(
        self, X: ArrayLike, y: ArrayLike, count: int = 10, span: float | None = None, **params: Any
    ) -> Float[np.ndarray, " count"]:
        """Values of `lam` that fall geometrically from 1,000 C, by default to C / 1,000."""
        return 1e3 * self.C * np.geomspace(1, span or 1e-6, count)

    def _prepare(self, X: ArrayLike, y: ArrayLike, **params: Any) -> Prepared:
        check_choice(self, "kernel", kernels.KERNELS)
        check_choice(self, "privileged_kernel", (None, *kernels.KERNELS))
        widths = ("gamma", "privileged_gamma")
        check_positive(self, *(name for name in widths if getattr(self, name) is not None))
        privileged = params.pop("privileged", None)
        data = training_data(self, X, y, **params)
        x, signs, rows = data.x, data.y, len(data.x)
        z = _check_privileged(privileged, rows)
        for stale in ("coef_", "privileged_coef_"):
            vars(self).pop(stale, None)

        names = (self.kernel, self.privileged_kernel or self.kernel)
        if set(names) != {"linear"}:
            advice = "Use linear kernels, or sample the rows."
            kernels.check_rows(rows, advice, kernels.MAX_KERNEL_ROWS // 2)
        factor = None
        if names[0] != "linear":
            self.kernel_ = kernels.choose_kernel(names[0], self.gamma, x, np.ones(rows))
            factor = kernels.factor(self.kernel_(x, x))
            self.support_vectors_, x = x[factor.support], factor.features
        if names[1] != "linear":
            kernel = kernels.choose_kernel(names[1], self.privileged_gamma, z, np.ones(rows))
            z = kernels.factor(kernel(z, z)).features

        # Each row gives two scores: the margin plus the slack, and the slack.
        x_mean, z_mean = x.mean(axis=0) * bool(self.fit_intercept), z.mean(axis=0)
        ones, zeros, split = np.ones_like(signs), np.zeros_like(signs), x.shape[1]
        design = np.block([[signs * (x - x_mean), z - z_mean], [np.zeros_like(x), z - z_mean]])
        free = np.block([[ones, signs * bool(self.fit_intercept)], [ones, zeros]])
        target = np.vstack([ones, zeros])
        packed = pack_shared(design, target, np.ones_like(target), intercept=False, free=free)

        def pose() -> Problem:
            # The multipliers of the constraints sum to C n, so a price above that for breaking one
            # is an exact penalty; the slack itself costs C.
            check_positive(self, "C")
            price, low = 1.1 * self.C * rows, -self.C * (1 - packed.y) * packed.weight
            ridge = np.where(np.arange(packed.features) < split, 0.5, self.lam / 2)
            arrays: Any = (packed.y, price * packed.weight, low, ridge, np.float64(self.C * rows))
            return Problem(
                packed.design, Hinge(*arrays[:3]), arrays[3], None, arrays[4], len(ridge)
            )

        def store(weights: Matrix) -> None:
            w, v, (c, b) = weights[0, :split], weights[0, split : packed.real], weights[0, -2:]
            self.intercept_ = np.array([b - w @ x_mean])
            slack = (z - z_mean) @ v + c
            # Raising c mends what rounding leaves of a broken constraint, within its price.
            broken = np.maximum(1 - signs[:, 0] * (x @ w + self.intercept_), 0) - slack
            lift = max(broken.max(), 0)
            self.slack_, self.privileged_intercept_ = slack + lift, c + lift - v @ z_mean
            if factor is None:
                self.coef_ = w[None].copy()
            else:
                self.dual_coef_ = factor.dual_coef(w)
            if names[1] == "linear":
                self.privileged_coef_ = v.copy()

        return Prepared(pose, store)

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        if hasattr(self, "coef_"):
            return x @ self.coef_[0] + self.intercept_
        return self.intercept_ + kernels.by_blocks(
            lambda rows: self.kernel_(x[rows], self.support_vectors_) @ self.dual_coef_,
            len(x),
            len(self.dual_coef_),
        )


def _check_privileged(privileged: ArrayLike | None, rows: int) -> Matrix:
    if privileged is None:
        raise InputError("SVMPlus needs privileged features: fit(X, y, privileged=Z).")
    z = check_array(privileged, dtype=np.float64, ensure_2d=False, input_name="privileged")
    if len(z) != rows:
        raise InputError(f"privileged has {len(z)} rows, but X has {rows}.")
    return z.reshape(rows, -1)
