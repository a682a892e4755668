"""L2-penalised logistic regression for many labels at once, some of whose truths are unknown."""

import numpy as np
from jaxtyping import Float, Float32, Int8
from scipy import optimize, special

from lupi_jax.model.tabular import Linear
from lupi_jax.threads import blas_threads


def fit_logistic(
    x: Float32[np.ndarray, "stays features"],
    truth: Int8[np.ndarray, "stays labels"],
    strength: float,
) -> Linear:
    """Minimises the summed cross-entropy plus strength |W|^2 / 2, with a free intercept.

    It is scikit-learn's objective with C = 1 / strength. All labels share each pass over `x`.
    """
    mean, known, positive = x.mean(0), truth >= 0, (truth > 0).astype(np.float32)
    centred = x - mean
    share = (positive.sum(0) + 0.5) / (known.sum(0) + 1)
    # Dividing by the root of each weight's curvature lets rare and common labels converge alike.
    curvature = known.sum(0) * share * (1 - share) + 1e-3
    scale = np.vstack([np.outer(centred.var(0), curvature) + strength, curvature]) ** -0.5

    def objective(flat: Float[np.ndarray, "weights"]) -> tuple[float, Float[np.ndarray, "weights"]]:
        weights = flat.reshape(scale.shape) * scale
        kernel = weights[:-1]
        logits = centred @ kernel.astype(np.float32) + weights[-1].astype(np.float32)
        each = np.maximum(logits, 0) + np.log1p(np.exp(-abs(logits))) - positive * logits
        error = (special.expit(logits) - positive) * known
        gradient = np.vstack([centred.T @ error + strength * kernel, error.sum(0)])
        loss = (each * known).sum(dtype=float) + strength / 2 * np.square(kernel).sum()
        return loss, (gradient * scale).ravel()

    start = np.zeros(scale.shape)
    start[-1] = special.logit(share) / scale[-1]
    options = {"maxiter": 300, "ftol": 1e-7, "maxcor": 5}
    with blas_threads(len(x)):
        found = optimize.minimize(
            objective, start.ravel(), jac=True, method="L-BFGS-B", options=options
        )
    weights = (found.x.reshape(scale.shape) * scale).astype(np.float32)
    return Linear(weights[:-1], weights[-1] - mean @ weights[:-1])
