"""Multi-task penalties and their proximal maps, as pure JAX functions.

`coef` has a row per task, like an estimator's `coef_`. The proximal map of a penalty R is

    prox(coef, step) = argmin over W of  step * R(W) + |W - coef|^2 / 2

The norms are not differentiable at zero: minimise them with their proximal maps.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

Coef = Float[Array, "tasks features"]
Scalar = Float[Array, ""]
Groups = Int[Array, " features"]


def shared_mean(coef: Coef) -> Scalar:
    """The sum of squared distances from each task's weights to the mean over tasks."""
    return jnp.sum((coef - coef.mean(axis=0)) ** 2)


def prox_shared_mean(coef: Coef, step: ArrayLike) -> Coef:
    """Moves each task towards the mean. `step` is a scalar, or one value per feature."""
    mean = coef.mean(axis=0)
    return mean + (coef - mean) / (1 + 2 * step)


def nuclear(coef: Coef) -> Scalar:
    """The sum of the singular values."""
    return jnp.linalg.svd(coef, compute_uv=False).sum()


def prox_nuclear(coef: Coef, step: ArrayLike) -> Coef:
    """Lowers each singular value by the scalar `step`, stopping at zero."""
    # An orthogonal basis of the shorter side costs a fraction of a full SVD. The singular values
    # are measured in that basis, since the roots of small eigenvalues would lose half their digits.
    tall = coef if coef.shape[0] >= coef.shape[1] else coef.T
    basis = jnp.linalg.eigh(tall.T @ tall)[1]
    shrunk = prox_group_lasso(tall @ basis, step) @ basis.T
    return shrunk if tall is coef else shrunk.T


def group_sums(
    values: Float[Array, " features"], groups: Groups | None, count: int | None = None
) -> Float[Array, " groups"]:
    """Sums `values` by group. There are `count` sums, by default as many as there are features."""
    return values if groups is None else jax.ops.segment_sum(values, groups, count or len(groups))


def group_lasso(coef: Coef, groups: Groups | None = None) -> Scalar:
    """The sum over groups of the Euclidean norm of the group's weights in all tasks.

    `groups` numbers each feature's group from 0; by default each feature is a group. A vector of
    weights is one task.
    """
    return jnp.sqrt(group_sums(jnp.sum(jnp.atleast_2d(coef) ** 2, axis=0), groups)).sum()


def prox_group_lasso(coef: Coef, step: ArrayLike, groups: Groups | None = None) -> Coef:
    """Lowers each group's norm by `step`, stopping at exactly zero.

    `step` is a scalar, or one value per feature that is the same within each group.
    """
    squares = group_sums(jnp.sum(jnp.atleast_2d(coef) ** 2, axis=0), groups)
    squares = squares if groups is None else squares[groups]
    kept = squares > jnp.square(step)
    return jnp.where(kept, coef * (1 - step * jax.lax.rsqrt(jnp.where(kept, squares, 1))), 0)
