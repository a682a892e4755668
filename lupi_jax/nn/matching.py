"""Concept embedding, matching and retrieval (Eq. 3 and 5), over the whole vocabulary at once.

A `dtype` is what the operands of the matrix products are rounded to, as in `products.product`.
"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

from lupi_jax.nn.products import product, widen
from lupi_jax.nn.rows import row_max
from lupi_jax.xla import apart


def embed_concepts(
    present: Shaped[Array, "*batch concepts"], embedding: Float[Array, "concepts width"]
) -> Float[Array, "*batch width"]:
    """The mean embedding of each stay's concepts; zero for a stay that has none."""
    present = present.astype(embedding.dtype)
    return present @ embedding / jnp.maximum(present.sum(-1, keepdims=True), 1)


def additive_logits(
    encoded: Float[Array, "*batch width"],
    embedding: Float[Array, "concepts width"],
    projection: Float[Array, "2*width"],
) -> Float[Array, "*batch concepts"]:
    """The scores of Eq. 3, relu([g; e_j] . A), as an outer sum of two matrix-vector products."""
    for_stay, for_concept = jnp.split(projection, [encoded.shape[-1]])
    return jax.nn.relu((encoded @ for_stay)[..., None] + embedding @ for_concept)


def bilinear_logits(
    encoded: Float[Array, "*batch width"],
    embedding: Float[Array, "concepts width"],
    projection: Float[Array, "width width"],
    bias: Float[Array, "concepts"],
    *,
    dtype: DTypeLike | None = None,
) -> Float[Array, "*batch concepts"]:
    """The default's scores, g A E^T + b, with which each stay ranks the concepts in its own way."""
    return product(product(encoded, projection, dtype), embedding, dtype, transposed=True) + bias


def match(logits: Float[Array, "*batch concepts"]) -> Float[Array, "*batch concepts"]:
    """mu of Eq. 3: the softmax over the vocabulary, in at least float32."""
    _, powers, total = softmax_parts(logits)
    return powers * (1 / total)


def softmax_parts(
    logits: Float[Array, "*batch concepts"],
) -> tuple[
    Float[Array, "*batch concepts"], Float[Array, "*batch concepts"], Float[Array, "*batch 1"]
]:
    """The logits less their maximum, the exponentials of those, and each row's sum of these.

    A compiled step computes them once for all that use them, and keeps only the exponentials.
    """
    wide = widen(logits)
    shifted = wide - apart(row_max(jax.lax.stop_gradient(wide)))[..., None]
    powers = _exp(shifted)
    return shifted, powers, powers.sum(-1, keepdims=True)


@jax.custom_jvp
def _exp(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return apart(jnp.exp(x))


_exp.defjvps(lambda tangent, powers, _: tangent * powers)


def augment(
    encoded: Float[Array, "*batch width"],
    weights: Float[Array, "*batch concepts"],
    embedding: Float[Array, "concepts width"],
    *,
    dtype: DTypeLike | None = None,
) -> Float[Array, "*batch width"]:
    """Eq. 5, phi = g + mu E: the stay's encoding plus the concepts that it retrieves."""
    return encoded + product(weights, embedding, dtype)


def augment_centred(
    encoded: Float[Array, "*batch width"],
    weights: Float[Array, "*batch concepts"],
    embedding: Float[Array, "concepts width"],
    bias: Float[Array, "concepts"],
    gain: Float[Array, ""] | float,
    *,
    dtype: DTypeLike | None = None,
) -> Float[Array, "*batch width"]:
    """The default's Eq. 5, phi = g / 10 + gain (mu - softmax(b)) E.

    Subtracting the prior leaves only what is particular to the stay.
    """
    return 0.1 * encoded + gain * product(weights - match(bias), embedding, dtype)


def unit_length(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Scales each row to length 1, with a finite gradient for a row of zeros."""
    return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-12)
