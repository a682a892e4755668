"""The two encoders from physiology to g: the default's, and the paper's plain recurrent one."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from lupi_jax.data.features import Inputs
from lupi_jax.methods import layers
from lupi_jax.methods.base import Params, Start
from lupi_jax.nn import noise, recurrent
from lupi_jax.settings.model import ModelSettings
from lupi_jax.xla import apart, in_order


def init(start: Start) -> Params:
    """The weights of `encode`."""
    model = start.model
    features = 2 * model.units + start.inputs.table().shape[1]
    return {
        "cell": layers.init_cell(start, model.hours_per_step * start.inputs.sequence.shape[-1]),
        "mix": layers.init_residual(start.rng, features, model.hidden, model.width),
    }


def encode(
    params: Params,
    inputs: Inputs,
    model: ModelSettings,
    seeds: UInt32[Array, "batch"] | None = None,
) -> Float[Array, "batch width"]:
    """g from pooled recurrent states, summaries and statics. `seeds` turns dropout on."""
    pooled = recurrent.pool_states(*_states(params, inputs.sequence, inputs.lengths, model, seeds))
    # The barrier spares a CPU from padding the gradient of `pooled` to the width of `features`.
    features = jnp.concatenate([apart(pooled), inputs.table()], -1)
    if seeds is None:
        return layers.residual(params["mix"], features)
    features = noise.dropout(features, seeds, "features", model.dropout)
    return layers.residual(params["mix"], features, model.operands, pooled.shape[1])


def init_plain(start: Start) -> Params:
    """The weights of `encode_plain`."""
    features = start.inputs.sequence.shape[-1] + start.inputs.statics.shape[-1]
    return {"cell": layers.init_cell(start, start.model.hours_per_step * features)}


def encode_plain(
    params: Params,
    inputs: Inputs,
    model: ModelSettings,
    seeds: UInt32[Array, "batch"] | None = None,
) -> Float[Array, "batch units"]:
    """g as the last state of a cell that reads the sequence, with the statics at every hour."""
    statics = jnp.repeat(inputs.statics[:, None], inputs.sequence.shape[1], 1)
    # On a CPU, this join is slow if it is fused with the transpose that follows in training.
    sequence = apart(jnp.concatenate([inputs.sequence, statics], -1))
    last = recurrent.last_state(*_states(params, sequence, inputs.lengths, model, seeds))
    return last if seeds is None else noise.dropout(last, seeds, "features", model.dropout)


def _states(
    params: Params, sequence: Array, lengths: Array, model: ModelSettings, seeds: Array | None
) -> tuple[Float[Array, "steps batch units"], Int[Array, "batch"]]:
    """The cell's outputs and each stay's steps, with `hours_per_step` hours joined into a step."""
    batch, hours, features = sequence.shape
    span, training = model.hours_per_step, seeds is not None
    steps = jnp.pad(sequence, ((0, 0), (0, -hours % span), (0, 0)))
    steps = steps.reshape(batch, -1, span, features).astype(jnp.float32)
    if training:  # A CPU vectorises the blend that makes them only while the hours are apart.
        steps = in_order(steps.swapaxes(0, 1)).reshape(-1, batch, span * features).swapaxes(0, 1)
    steps = steps.reshape(batch, -1, span * features)
    lengths = -(-lengths // span)
    weights = recurrent.CellWeights(**params["cell"])
    states = recurrent.encode(model.cell, weights, steps, dtype=model.operands, kernel=training)
    return states, lengths
