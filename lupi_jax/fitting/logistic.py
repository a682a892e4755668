"""L2-penalised logistic regression for many labels at once, some of whose truths are unknown."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int8
from scipy import optimize, special

from lupi_jax.model.tabular import Linear
from lupi_jax.threads import blas_threads, cores, map_ahead

_ROWS = 1024  # Stays that a thread takes at once: their arrays stay in the cache.
_COLUMNS = 1024  # Features that are decorrelated together, which is cubic in them.
_OPTIONS = {"maxiter": 300, "ftol": 1e-7, "maxcor": 5}

Weights = Float[np.ndarray, "features+1 labels"]
"""The kernel, and then the intercepts."""


class _Block(NamedTuple):
    """Some stays. A sign is -1 for a positive, 1 for a negative, and 0 for an unknown truth."""

    x: Float32[np.ndarray, "stays features"]
    signs: Float32[np.ndarray, "stays labels"]


def logistic_path(
    x: Float32[np.ndarray, "stays features"],
    truth: Int8[np.ndarray, "stays labels"],
    strengths: Iterable[float],
) -> Iterator[Linear]:
    """Minimises the summed cross-entropy plus strength |W|^2 / 2, with a free intercept.

    It is scikit-learn's objective with alpha = strength. All labels share each pass over `x`, and
    each fit starts from the one before.
    """
    mean, known = x.mean(0), truth >= 0
    # Turning the features to their main axes leaves the penalty as it is, and takes L-BFGS there
    # in a fraction of the steps.
    turned = x - mean
    with blas_threads(len(x)):
        axes = [_turn(part) for part in np.array_split(turned, len(mean) // _COLUMNS + 1, 1)]
    signs = np.where(truth > 0, np.float32(-1), known)
    blocks = list(map(_Block, *(np.array_split(a, len(x) // _ROWS + 1) for a in (turned, signs))))

    share = ((truth > 0).sum(0) + 0.5) / (known.sum(0) + 1)
    per_label = known.sum(0) * share * (1 - share) + 1e-3
    curvature = np.outer(np.einsum("sf,sf->f", turned, turned) / len(x), per_label)
    weights = np.vstack([np.zeros_like(curvature), special.logit(share)])
    for strength in strengths:
        # Scaling each weight by its curvature lets rare and common labels converge alike.
        scale = np.vstack([curvature + strength, per_label]) ** -0.5
        weights = _minimise(blocks, strength, weights, scale)
        parts = np.array_split(weights[:-1].astype(np.float32), len(axes))
        kernel = np.vstack(list(map(np.matmul, axes, parts)))
        yield Linear(kernel, weights[-1].astype(np.float32) - mean @ kernel)


def _turn(x: Float32[np.ndarray, "stays features"]) -> Float32[np.ndarray, "features features"]:
    """Turns centred `x` in place so that its columns are uncorrelated, and returns the rotation."""
    axes = np.linalg.eigh(x.T @ x).eigenvectors
    x[:] = x @ axes
    return axes


def _cross_entropy(weights: Weights, block: _Block) -> tuple[float, Weights]:
    """The sum over a block's known cells, and its gradient."""
    wrong = (block.x @ weights[:-1] + weights[-1]) * block.signs  # The log odds of the other class.
    odds = np.exp(np.minimum(wrong, 80))
    total = odds + 1
    error = odds / total * block.signs
    each = np.maximum(np.log(total), wrong) * abs(block.signs)
    return each.sum(dtype=float), np.vstack([block.x.T @ error, error.sum(0)])


def _minimise(blocks: list[_Block], strength: float, start: Weights, scale: Weights) -> Weights:
    """L-BFGS on the weights divided by `scale`."""
    threads = min(cores(), 8)

    def objective(flat: Float[np.ndarray, "weights"]) -> tuple[float, Float[np.ndarray, "weights"]]:
        weights = flat.reshape(scale.shape) * scale
        gradient = strength * weights
        gradient[-1] = 0
        loss = np.vdot(gradient, weights) / 2
        of_block = functools.partial(_cross_entropy, weights.astype(np.float32))
        for part, slope in map_ahead(of_block, blocks, threads, 2 * threads):
            loss += part
            gradient += slope
        return loss, (gradient * scale).ravel()

    with blas_threads(_ROWS):
        found = optimize.minimize(
            objective, (start / scale).ravel(), jac=True, method="L-BFGS-B", options=_OPTIONS
        )
    return found.x.reshape(scale.shape) * scale
