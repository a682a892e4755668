"""Exact kernels, and their factors as feature maps, so that the linear solvers serve them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import cdist

from lupi_jax.convex.packing import Matrix, Vector, bucket
from lupi_jax.errors import InputError
from lupi_jax.threads import blas_threads

KERNELS = ("linear", "rbf", "laplacian")
# An exact kernel takes memory as the square of its rows, and time as the cube.
MAX_KERNEL_ROWS = 10_000

Gram = Float[np.ndarray, "rows others"]


def check_rows(rows: int, advice: str, limit: int = MAX_KERNEL_ROWS) -> None:
    if rows > limit:
        raise InputError(f"An exact kernel takes at most {limit:,} rows; got {rows:,}. {advice}")


class Kernel(NamedTuple):
    """x . z, exp(-gamma |x - z|^2) or exp(-gamma |x - z|_1), by `name`."""

    name: str
    gamma: float

    def __call__(self, x: Matrix, z: Float[np.ndarray, "others features"]) -> Gram:
        if self.name == "linear":
            return x @ z.T
        # Differences, not expanded squares, keep the matrix positive far from the origin.
        gram = cdist(x, z, "sqeuclidean" if self.name == "rbf" else "cityblock")
        gram *= -self.gamma
        return np.exp(gram, out=gram)


def choose_kernel(name: str, gamma: float | None, x: Matrix, weight: Vector) -> Kernel:
    """Without `gamma`, one over the typical distance of a row from the mean."""
    if gamma is None:
        away = x - np.average(x, axis=0, weights=weight)
        distance = np.sum(away**2 if name == "rbf" else np.abs(away), axis=1)
        gamma = 1 / np.average(distance, weights=weight) if np.ptp(x, axis=0).any() else 1.0
    return Kernel(name, float(gamma))


class Factor(NamedTuple):
    """Features whose inner products are a kernel matrix to rounding, spanned by rows `support`."""

    features: Matrix
    support: Int[np.ndarray, " rank"]

    def dual_coef(self, coef: Float[np.ndarray, " features"]) -> Float[np.ndarray, " rank"]:
        """The same function as a combination of the kernel at the rows `support`."""
        rank = len(self.support)
        return solve_triangular(
            self.features[self.support, :rank].T, coef[:rank], check_finite=False
        )


def factor(gram: Gram) -> Factor:
    """Cholesky with pivoting, which stops at the numerical rank. Overwrites `gram`."""
    with blas_threads(len(gram)):
        lower, order, rank, _ = dpstrf(gram.T, lower=True, overwrite_a=True)
    features = np.zeros((len(gram), bucket(rank)))
    features[order - 1, :rank] = np.tril(lower[:, :rank])
    return Factor(features, order[:rank] - 1)


def by_blocks(
    compute: Callable[[slice], Float[np.ndarray, "block ..."]], rows: int, width: int
) -> Float[np.ndarray, "rows ..."]:
    """Joins the results for blocks of rows, each small enough for `width` numbers a row."""
    size = max(2**22 // max(width, 1), 1)
    return np.concatenate([compute(slice(start, start + size)) for start in range(0, rows, size)])
