"""The losses of learning with privileged information, as pure functions of arrays.

Equation numbers are those of Tang et al., "Retaining Privileged Information for Multi-Task
Learning" (KDD 2019). Each loss returns one value per example, in float32 or wider whatever its
inputs, and holds no mean and no collective: the caller owns the reduction. All work under `jit`,
`grad`, `vmap`, `pmap` and `shard_map`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from lupi_jax.nn.matching import softmax_parts
from lupi_jax.nn.products import product, widen
from lupi_jax.nn.rows import row_sum
from lupi_jax.nn.selection import among_smallest
from lupi_jax.nn.sharding import gathered_for


def _expect(name: str, array: ArrayLike, shape: tuple[int, ...]) -> None:
    """Refuses a shape that would otherwise broadcast silently."""
    if jnp.shape(array) != shape:
        raise ValueError(f"{name} has shape {jnp.shape(array)}, expected {shape}.")


def _cross_entropy(logits: Float[Array, "..."], targets: ArrayLike) -> Float[Array, "..."]:
    return jax.nn.softplus(logits) - widen(targets) * logits


def label_loss(
    logits: Float[Array, "*batch labels"],
    targets: Shaped[Array, "*batch labels"],
    *,
    weights: Shaped[Array, "*#batch #labels"] | None = None,
) -> Float[Array, "*batch"]:
    """Binary cross-entropy summed over labels.

    Args:
        logits: One score per label.
        targets: 0, 1 or a probability.
        weights: How much each label counts. Where it is 0 the target is ignored, even a NaN.

    Example:
        >>> round(float(label_loss(jnp.zeros(2), jnp.array([0, 1]))), 3)
        1.386
    """
    _expect("targets", targets, logits.shape)
    if weights is None:
        return _cross_entropy(widen(logits), targets).sum(-1)
    targets = jnp.where(weights != 0, targets, 0)
    return (_cross_entropy(widen(logits), targets) * weights).sum(-1)


def cooccurrence_loss(
    left: Float[Array, "*batch m width"],
    right: Float[Array, "*batch n width"],
    together: Shaped[Array, "*batch m n"],
) -> Float[Array, "*batch m n"]:
    """Eq. 2: BCE(together, sigmoid(left . right)) for each pair of concept vectors.

    Pass sampled concepts, not the whole vocabulary twice, to stay linear in its size.

    Args:
        left: Embeddings of some concepts.
        right: Embeddings of the concepts that they are paired with.
        together: 1 where the two occur in the same stay or document, else 0.
    """
    left, right = widen(left), widen(right)
    scores = jnp.einsum("...mk,...nk->...mn", left, gathered_for(left, right))
    _expect("together", together, scores.shape)
    return _cross_entropy(scores, together)


def matching_loss(
    logits: Float[Array, "*batch concepts"], present: Shaped[Array, "*batch concepts"]
) -> Float[Array, "*batch"]:
    """The default matching loss: -sum_j present_j log softmax(logits)_j.

    A stay without concepts has zero loss and zero gradient. A concept with a logit of -inf is
    left out of the vocabulary, provided that it is not present and that some logit is finite.

    Args:
        logits: Each concept's score, as from `lupi_jax.nn.matching.bilinear_logits`.
        present: Which concepts the stay has: 0, 1 or a weight.

    Example:
        >>> round(float(matching_loss(jnp.zeros(4), jnp.array([1, 0, 0, 0]))), 3)
        1.386
    """
    _expect("present", present, logits.shape)
    shifted, _, total = softmax_parts(logits)
    present = jnp.asarray(present, shifted.dtype)
    chosen = row_sum(jnp.where(present != 0, shifted, 0) * present)
    return row_sum(present) * jnp.log(total[..., 0]) - chosen


def paper_matching_loss(
    logits: Float[Array, "*batch concepts"],
    present: Shaped[Array, "*batch concepts"],
    *,
    where: Bool[Array, "*#batch concepts"] | None = None,
) -> Float[Array, "*batch"]:
    """Eq. 4: the mean over concepts of BCE(present_j, mu_j), with mu = softmax(logits).

    It stays exact when one concept takes all but a rounding error of the softmax. With a single
    concept, mu is 1 whatever the logit and the loss is 0.

    Args:
        logits: Each concept's score, as from `lupi_jax.nn.matching.additive_logits`.
        present: Which concepts the stay has.
        where: The concepts that exist, if the vocabulary is padded.
    """
    _expect("present", present, logits.shape)
    logits, exists = widen(logits), jnp.asarray(True if where is None else where)
    real = jnp.broadcast_to(exists, logits.shape)
    count = jnp.broadcast_to(exists, (*exists.shape[:-1], logits.shape[-1])).sum(-1)
    lowest = jnp.finfo(logits.dtype).min / 4
    shifted, powers, total = softmax_parts(jnp.where(real, logits, lowest))
    mu = powers * (1 / total)
    hit, miss = (jnp.where(real, x, 0) for x in (widen(present), 1 - widen(present)))

    # 1 - mu cancels only for a concept that takes most; there it is the sum of all the others.
    top = mu > 0.75
    others = jax.nn.logsumexp(jnp.where(top, lowest, shifted), -1)
    top_miss = row_sum(jnp.where(top, miss, 0))
    each = hit * shifted + miss * jnp.log1p(-jnp.where(top, 0, mu))
    summed = row_sum(each) + top_miss * others - (row_sum(hit) + top_miss) * jnp.log(total[..., 0])
    return jnp.where(count > 1, -summed / jnp.maximum(count, 1), 0)


def label_overlap(
    left: Shaped[Array, "m labels"],
    right: Shaped[Array, "n labels"],
    *,
    dtype: DTypeLike | None = None,
) -> Float[Array, "m n"]:
    """The Jaccard overlap of each pair of 0/1 label sets; 0 where both are empty.

    `dtype` is that of the matrix product's operands, which changes its speed and not its result.
    """
    left, right = widen(left), widen(right)
    right = gathered_for(left, right)
    shared = product(left, right, dtype, transposed=True)
    return shared / jnp.maximum(left.sum(-1)[:, None] + right.sum(-1) - shared, 1)


def contrastive_loss(
    anchors: Float[Array, "m width"],
    candidates: Float[Array, "n width"],
    overlap: Shaped[Array, "m n"],
    *,
    where: Bool[Array, "#m #n"] | None = None,
    near: int = 8,
    far: int = 8,
    margin: float = 1.4,
    squared: bool = True,
    dtype: DTypeLike | None = None,
) -> Float[Array, "m"]:
    """Eq. 6: pulls each anchor towards stays that share labels, and pushes the others away.

    With D the Euclidean distance, and p = 2 if `squared` or else 1 (as the paper prints it):

        loss = mean over positives, weighted by overlap, of D^p
             + mean over chosen negatives of max(0, margin - D)^p

    The chosen negatives are the `near` nearest and the `far` farthest, ties included. An anchor
    without positives, or without negatives, lacks that term.

    Args:
        anchors: Representations. The default margin suits unit length.
        candidates: What they are compared with: the same batch, or the batch of all devices.
            Gradients reach these too.
        overlap: Above 0 for a positive pair and 0 for a negative, as from `label_overlap`.
        where: The pairs that count. Leave out padding and each anchor's pair with itself.
        near: How many of the nearest negatives to use.
        far: How many of the farthest.
        margin: The distance past which a negative costs nothing.
        squared: Whether to square the distance and the hinge.
        dtype: What the operands of the matrix products are rounded to, as in `nn.products.product`.
            Distances then err in proportion to the points' length, not to their spread.
    """
    anchors, candidates = widen(anchors), widen(candidates)
    candidates = gathered_for(anchors, candidates)
    _expect("overlap", overlap, (len(anchors), len(candidates)))
    allowed = jnp.broadcast_to(True if where is None else where, overlap.shape)
    lengths = (anchors**2).sum(-1)[:, None] + (candidates**2).sum(-1)
    square = jnp.maximum(lengths - 2 * product(anchors, candidates, dtype, transposed=True), 0)
    # The root has no slope at 0, so identical points are kept just off it.
    distance = jnp.sqrt(jnp.maximum(square, 1e-12))

    negative = allowed & (overlap == 0)
    ranked = jax.lax.stop_gradient(square)
    chosen = among_smallest(ranked, negative, near) | among_smallest(-ranked, negative, far)
    hinge = jax.nn.relu(margin - distance)

    def mean(values: Float[Array, "m n"], weights: Float[Array, "m n"]) -> Float[Array, "m"]:
        total = weights.sum(-1)
        return (values * weights).sum(-1) / jnp.where(total > 0, total, 1)

    pull = mean(square if squared else distance, jnp.where(allowed, widen(overlap), 0))
    return pull + mean(hinge**2 if squared else hinge, widen(chosen))


def total_loss(
    contrastive: Float[Array, "*batch"],
    matching: Float[Array, "*batch"],
    weights: Any = (),
    *,
    lam: float = 1.0,
    decay: float = 0.0,
) -> Float[Array, "*batch"]:
    """Eq. 7: contrastive + lam * matching + decay * |weights|^2.

    Args:
        contrastive: Eq. 6 for each example.
        matching: Eq. 4 for each example.
        weights: Any pytree of arrays to penalise. Leave it out if the optimiser decays them.
        lam: The weight of the matching loss.
        decay: The weight of the penalty.
    """
    _expect("matching", matching, contrastive.shape)
    penalty = sum((widen(leaf) ** 2).sum() for leaf in jax.tree.leaves(weights))
    return widen(contrastive) + lam * widen(matching) + decay * penalty
