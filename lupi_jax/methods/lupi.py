"""The default method: bilinear matching, retrieval, and a head that also reads true concepts."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lupi_jax import losses
from lupi_jax.methods import backbone, layers
from lupi_jax.methods.augment import augment, known_label_loss
from lupi_jax.methods.base import Method, Params, Priors, Start, Stays, Step, Terms
from lupi_jax.nn import matching, noise
from lupi_jax.nn.products import product
from lupi_jax.nn.rows import row_sum
from lupi_jax.settings.model import ModelSettings
from lupi_jax.xla import apart


def init(start: Start) -> Params:
    """Matching starts at the concepts' frequencies, and the head at the labels' log odds."""
    width = start.model.width
    return {
        "encoder": backbone.init(start),
        "embedding": start.embedding,
        "projection": np.eye(width, dtype=np.float32),
        "concept_bias": np.log(np.maximum(np.asarray(start.priors.concepts), 1e-9)),
        "gain": np.ones((), np.float32),
        "head": layers.init_head(start.rng, width, start.priors.labels),
    }


def retrieve(
    params: Params, priors: Priors, encoded: Float[Array, "batch width"], dtype: str | None = None
) -> tuple[Float[Array, "batch concepts"], Float[Array, "batch width"]]:
    """The concepts' logits, and the augmented representation phi."""
    embedding = params["embedding"]
    bias = jnp.where(priors.concepts > 0, params["concept_bias"], -1e9)
    logits = matching.bilinear_logits(encoded, embedding, params["projection"], bias, dtype=dtype)
    gain = params["gain"] * priors.mean_concepts / 2
    weights = matching.match(logits)
    return logits, matching.augment_centred(encoded, weights, embedding, bias, gain, dtype=dtype)


def read_concepts(
    params: Params,
    priors: Priors,
    present: Float[Array, "batch concepts"],
    dtype: str | None = None,
) -> Float[Array, "batch width"]:
    """Where true concepts lie in the space of phi. `present` is scaled as by `rescaled`."""
    return product(present - priors.concepts, params["embedding"], dtype) / 4


def rescaled(priors: Priors, concepts: Array) -> Float[Array, "batch concepts"]:
    """Each stay's 0/1 concepts, scaled to sum to the mean number of concepts."""
    present = concepts.astype(jnp.float32)
    return present * priors.mean_concepts / jnp.maximum(row_sum(present)[:, None], 1)


def batch_contrast(
    step: Step, points: Float[Array, "batch width"], squared: bool, dtype: str | None = None
) -> Array:
    """Eq. 6 for this device's stays, against every other stay of the whole batch."""
    labels = step.batch.data.truth > 0
    usable = step.batch.valid & (step.batch.data.truth >= 0).any(-1)
    # Each collective makes the devices wait, so all travels in one. An unusable stay's tag is -1.
    tags = jnp.where(usable, (step.batch.seeds >> 8).astype(jnp.float32), -1)[:, None]
    gathered = step.gather(jnp.hstack([tags, points, labels]))
    all_tags, all_points, all_labels = jnp.split(gathered, [1, 1 + points.shape[1]], 1)
    all_tags, all_labels = jax.lax.stop_gradient((all_tags.T, all_labels))
    # On a CPU, comparing the tags is vectorised only once they lie side by side.
    tags, all_tags = apart((tags, all_tags))
    return losses.contrastive_loss(
        points,
        all_points,
        losses.label_overlap(labels, all_labels, dtype=dtype),
        where=(tags >= 0) & (all_tags >= 0) & (tags != all_tags),
        near=step.loss.near,
        far=step.loss.far,
        margin=step.loss.margin,
        squared=squared,
        dtype=dtype,
    )


def loss(params: Params, step: Step) -> Terms:
    """Labels, matching, teacher and contrastive terms. A term of weight 0 is not computed."""
    priors, weights, concepts = step.priors, step.loss, step.batch.data.concepts
    mixed, dtype = augment(step), step.model.operands
    encoded = backbone.encode(params["encoder"], mixed.inputs, step.model, step.batch.seeds)
    logits, phi = retrieve(params, priors, encoded, dtype)
    terms = {"labels": weights.labels * mixed.label_loss(layers.linear(params["head"], phi, dtype))}
    if weights.matching:
        scale = weights.matching * priors.label_count / priors.concept_count
        terms["matching"] = scale * losses.matching_loss(logits, mixed.blend(concepts))
    if weights.teacher:
        present = rescaled(priors, concepts)
        present = noise.dropout(present, step.batch.seeds, "concepts", weights.concept_dropout)
        taught = layers.linear(params["head"], read_concepts(params, priors, present, dtype), dtype)
        has_any = row_sum(concepts.astype(jnp.float32)) > 0  # The same sum as in `rescaled`.
        terms["teacher"] = weights.teacher * has_any * known_label_loss(taught, step)
    if weights.contrastive:
        contrast = batch_contrast(step, matching.unit_length(phi), squared=True, dtype=dtype)
        terms["contrastive"] = weights.contrastive * priors.label_count * contrast
    return terms


def represent(params: Params, priors: Priors, stays: Stays, model: ModelSettings) -> Array:
    """phi, from physiology alone."""
    return retrieve(params, priors, backbone.encode(params["encoder"], stays.inputs, model))[1]


def represent_concepts(params: Params, priors: Priors, stays: Stays, _: ModelSettings) -> Array:
    """What the teacher term shows the head, from concepts alone."""
    assert stays.concepts is not None
    return read_concepts(params, priors, rescaled(priors, stays.concepts))


def concept_logits(params: Params, priors: Priors, stays: Stays, model: ModelSettings) -> Array:
    """How well each concept matches each stay."""
    return retrieve(params, priors, backbone.encode(params["encoder"], stays.inputs, model))[0]


def predict(params: Params, priors: Priors, stays: Stays, model: ModelSettings) -> Array:
    """Label logits."""
    return layers.linear(params["head"], represent(params, priors, stays, model))


LUPI = Method(
    init,
    loss,
    predict,
    defaults={"loss.matching": 3.0, "loss.contrastive": 0.03},
    privileged=True,
    embedding_width="width",
    refined=True,
    represent=represent,
    represent_concepts=represent_concepts,
    concept_logits=concept_logits,
)
