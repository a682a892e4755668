"""The range of `lam` that matters for a problem."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from lupi_jax.convex.penalties import Scalar
from lupi_jax.convex.solvers.designs import KernelDesign, Scores
from lupi_jax.convex.solvers.losses import Logistic, MulticlassHinge, Squared, ratio
from lupi_jax.convex.solvers.problem import Problem
from lupi_jax.convex.solvers.regularisers import Norm


def _null_force(problem: Problem) -> Scores:
    """A force at the best model with no coefficients; targets of a squared loss come centred."""
    design, loss = problem.design, problem.loss
    if isinstance(loss, Squared):
        return loss.force(jnp.zeros_like(loss.y))
    intercept = problem.features < problem.shape[1]
    if isinstance(loss, MulticlassHinge):
        return loss.weight * (loss.y - (1 - loss.y) / (design.tasks - 1))
    if not intercept:
        return loss.weight * loss.y / (2 if isinstance(loss, Logistic) else 1)
    positive, negative = (
        design.per_score(design.per_task(loss.weight * (loss.y == sign))) for sign in (1, -1)
    )
    whole = positive + negative if isinstance(loss, Logistic) else jnp.maximum(positive, negative)
    return loss.weight * loss.y * ratio(jnp.where(loss.y > 0, negative, positive), whole)


@jax.jit
def _largest(problem: Problem) -> Scalar:
    design, features = problem.ready().design, problem.features
    if isinstance(problem.penalty, Norm):
        return problem.penalty.dual_norm(design.back(_null_force(problem))[:, :features])
    weight = jnp.broadcast_to(problem.loss.weight, problem.loss.y.shape)
    if isinstance(design, KernelDesign):
        # An intercept takes out the mean.
        mean = problem.squares(weight.T).sum() / weight.sum() * (features < problem.shape[1])
        return jnp.maximum(design.lengths(jnp.ones(features)) @ weight[:, 0] - mean, 0)
    return jnp.diag(design.pooled_gram(weight))[:features].sum() / design.tasks


def lam_grid(problem: Problem, count: int, span: float | None) -> Float[np.ndarray, " count"]:
    with jax.enable_x64(True):
        largest = float(_largest(problem)) or 1.0
    span = span or (1e-3 if isinstance(problem.penalty, Norm) else 1e-6)
    return largest * np.geomspace(1, span, count)
