"""Vapnik and Vashist's SVM+, in which privileged features explain the slacks."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from lupi_jax.convex import kernels
from lupi_jax.convex.base import MAX_ITER, TOL, BinaryClassifier, Predictions, Prepared
from lupi_jax.convex.checks import check_choice, check_given, check_size, is_clean, training_data
from lupi_jax.convex.packing import Matrix, Targets, Vector, pack_shared
from lupi_jax.convex.solvers.designs import PairedDesign
from lupi_jax.convex.solvers.losses import Hinge
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.errors import InputError

Keep = Callable[[Vector, Vector], None]


class SVMPlus(BinaryClassifier):
    """An SVM whose slacks are a function of features z that exist only in training.

    Minimises (1/2) |w|^2 + (lam/2) |v|^2 + C sum_i s_i, where s_i = v . z_i + c,
    subject to y_i (w . x_i + b) >= 1 - s_i and s_i >= 0, for y of -1 or 1. The intercepts b
    and c are free. Fitted without z, it warns and is the ordinary SVM.

    Args:
        C: The weight of the summed slack.
        lam: Vapnik's gamma. The larger it is, the less the slacks may vary with z.
        kernel: "linear", "rbf" or "laplacian", on X.
        gamma: The kernel's inverse width; by default from the spread of X.
        privileged_kernel: The same on z; `kernel` by default. Unless both kernels are linear, at
            most 5,000 rows are accepted.
        privileged_gamma: The same on z.
        tol: The duality gap at which to stop, relative to the objective.
        max_iter: The most iterations.

    Attributes:
        coef_: w, as one row; with the linear kernel only.
        intercept_: b, as one value.
        slack_: s for each training row.
        privileged_coef_: v; with the linear privileged kernel only.
        privileged_intercept_: c; likewise.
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
        tol: float = TOL,
        max_iter: int = MAX_ITER,
    ) -> None:
        self.C, self.lam, self.kernel, self.gamma = C, lam, kernel, gamma
        self.privileged_kernel, self.privileged_gamma = privileged_kernel, privileged_gamma
        self.tol, self.max_iter = tol, max_iter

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
        check_given(self, "gamma", "privileged_gamma")
        privileged = params.pop("privileged", None)
        data = training_data(self, X, y, **params)
        x, rows = data.x, len(data.x)
        z = None if privileged is None else _check_privileged(privileged, rows)
        self._forget("coef_", "dual_coef_", "support_vectors_", "privileged_coef_", "slack_")

        z_kernel = self.privileged_kernel or self.kernel
        if {self.kernel, z_kernel} != {"linear"}:
            advice = "Use linear kernels, or sample the rows."
            kernels.check_rows(rows, advice, kernels.MAX_KERNEL_ROWS // 2)
        factor = None
        if self.kernel != "linear":
            self.kernel_ = kernels.choose_kernel(self.kernel, self.gamma, x, np.ones(rows))
            factor = kernels.factor(self.kernel_(x, x))
            self.support_vectors_, x = x[factor.support], factor.features

        def keep(w: Vector, b: Vector) -> None:
            self.intercept_ = b
            if factor is None:
                self.coef_ = w[None].copy()
            else:
                self.dual_coef_ = factor.dual_coef(w)

        if z is None:
            return self._prepare_plain(x, data.y, keep)
        if z_kernel != "linear":
            kernel = kernels.choose_kernel(z_kernel, self.privileged_gamma, z, np.ones(rows))
            z = kernels.factor(kernel(z, z)).features
        return self._prepare_plus(x, z, data.y, keep)

    def _prepare_plain(self, x: Matrix, signs: Targets, keep: Keep) -> Prepared:
        message = "SVMPlus was given no privileged features, so it fits an ordinary SVM."
        warnings.warn(f"{message} Pass them as fit(X, y, privileged=Z).", stacklevel=5)
        packed = pack_shared(x, signs, np.ones_like(signs), intercept=True)

        def store(weights: Matrix) -> None:
            coef, intercept = packed.unpack(weights)
            keep(coef[0], intercept)

        return Prepared(lambda: packed.problem("hinge", ridge=0.5, loss_factor=self.C), store)

    def _prepare_plus(self, x: Matrix, z: Matrix, signs: Targets, keep: Keep) -> Prepared:
        """Each row gives two scores: the margin plus the slack, and the slack."""
        (rows, split), features, ones = x.shape, np.hstack([x, z]), np.ones_like(signs)
        mean = features.mean(axis=0)
        features -= mean
        features[:, :split] *= signs
        packed = pack_shared(features, ones, ones, intercept=False, free=np.hstack([ones, signs]))
        in_slack: Any = np.ones(packed.features + 2)
        in_slack[:split] = in_slack[-1] = 0
        design = PairedDesign(packed.design.x, 1, again=in_slack)
        target = np.concatenate([packed.y, np.zeros_like(packed.y)])
        known = np.concatenate([packed.weight] * 2)

        def pose() -> Problem:
            # The multipliers of the constraints sum to C n, so a price above that for breaking one
            # is an exact penalty; the slack itself costs C. Every multiplier starts at C.
            whole: Any = np.float64(self.C * rows)
            low, first = -self.C * (1 - target) * known, np.full_like(target, 1 / (1.1 * rows))
            arrays: Any = (target, 1.1 * whole * known, low, first)
            ridge: Any = np.where(np.arange(packed.features) < split, 0.5, self.lam / 2)
            return Problem(design, Hinge(*arrays), ridge, None, whole, packed.features)

        def store(weights: Matrix) -> None:
            w, v, (c, b) = weights[0, :split], weights[0, split : packed.real], weights[0, -2:]
            keep(w, np.array([b - w @ mean[:split]]))
            # Row by row, so that no BLAS threads go on spinning beside the next solve's.
            total, slack = (np.vecdot(design.x[:rows], u) for u in (weights, weights * in_slack))
            # Raising c mends what rounding leaves of a broken constraint, within its price.
            lift = max(1 - total.min(), -slack.min(), 0)
            self.slack_ = slack + lift
            if (self.privileged_kernel or self.kernel) == "linear":
                self.privileged_coef_ = v.copy()
                self.privileged_intercept_ = c + lift - v @ mean[split:]

        return Prepared(pose, store)

    def _scores(self, x: Matrix, tasks: ArrayLike | None = None) -> Predictions:
        if hasattr(self, "coef_"):
            return x @ self.coef_[0] + self.intercept_
        return self.intercept_ + kernels.by_blocks(
            lambda rows: self.kernel_(x[rows], self.support_vectors_) @ self.dual_coef_,
            len(x),
            len(self.dual_coef_),
        )


def _check_privileged(privileged: ArrayLike, rows: int) -> Matrix:
    z: Any = privileged
    if not is_clean(z, 2):
        z = check_array(z, dtype=np.float64, ensure_2d=False, input_name="privileged")
        check_size(z, "privileged")
    if len(z) != rows:
        raise InputError(f"privileged has {len(z)} rows, but X has {rows}.")
    return z.reshape(rows, -1)
