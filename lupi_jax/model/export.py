"""A model as a `jax.export` artefact, from raw hourly means to probabilities."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.errors import InputError
from lupi_jax.files import atomic, write_json
from lupi_jax.methods.base import Stays
from lupi_jax.model.model import Model
from lupi_jax.model.tabular import Trees


def description_of(path: Path) -> Path:
    """The JSON file, beside an artefact, that names its axes."""
    return path.with_name(f"{path.name}.json")


def export(model: Model, path: Path) -> Path:
    """Writes the artefact and its description, whose path it returns."""
    model.require_deployable()
    features = model.features
    if isinstance(model.predictor, Trees):
        raise InputError("A lightgbm model is not a JAX function, so it cannot be exported.")

    @jax.default_matmul_precision("highest")
    def predict(
        hourly: Float[Array, "stays hours variables"], statics: Float[Array, "stays statics"]
    ) -> Float[Array, "stays labels"]:
        logits = model.logits(Stays(features.transform(hourly, statics)))
        return jax.nn.sigmoid(logits * model.calibration.scale + model.calibration.shift)

    [stays] = jax.export.symbolic_shape("stays")
    shapes = (stays, features.hours, len(features.variables)), (stays, len(features.statics))
    exported = jax.export.export(jax.jit(predict), platforms=("cpu", "cuda", "tpu"))(
        *(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    )
    description = description_of(path)
    names = {"hours": features.hours, "variables": list(features.variables)}
    names |= {"statics": features.statics, "categories": features.categories}
    outputs = {"labels": model.labels, "thresholds": model.thresholds}
    write_json(
        description, {"method": model.method, "simulated": model.simulated} | names | outputs
    )
    with atomic(path) as scratch:
        scratch.write_bytes(exported.serialize())
    return description
