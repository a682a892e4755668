"""Linear layers and their starting weights, which NumPy draws so that nothing compiles for them."""

import jax
import numpy as np
from jaxtyping import Array, Float

from lupi_jax.methods.base import Params, Start
from lupi_jax.nn.cells import CELLS
from lupi_jax.nn.products import product
from lupi_jax.nn.recurrent import CellWeights


def draw(rng: np.random.Generator, rows: int, columns: int, fan: int = 0) -> np.ndarray:
    """Uniform weights within 1 / √fan, where the fan is `rows` unless given."""
    return (rng.uniform(-1, 1, (rows, columns)) / np.sqrt(fan or rows)).astype(np.float32)


def init_linear(rng: np.random.Generator, inputs: int, outputs: int) -> Params:
    """A linear layer."""
    return {"kernel": draw(rng, inputs, outputs), "bias": np.zeros(outputs, np.float32)}


def init_head(rng: np.random.Generator, inputs: int, shares: Float[Array, "outputs"]) -> Params:
    """A linear layer whose biases start at the log odds of `shares`."""
    clipped = np.clip(np.asarray(shares), 1e-6, 1 - 1e-6)
    return {"kernel": draw(rng, inputs, len(shares)), "bias": np.log(clipped / (1 - clipped))}


def linear(
    layer: Params, x: Float[Array, "*batch inputs"], dtype: str | None = None
) -> Float[Array, "*batch outputs"]:
    """x W + b."""
    return product(x, layer["kernel"], dtype) + layer["bias"]


def init_residual(rng: np.random.Generator, inputs: int, hidden: int, outputs: int) -> Params:
    """The weights of `residual`."""
    return {
        "direct": draw(rng, inputs, outputs),
        "up": init_linear(rng, inputs, hidden),
        "down": init_linear(rng, hidden, outputs),
    }


def residual(
    layers: Params,
    x: Float[Array, "batch inputs"],
    dtype: str | None = None,
    learned: int | None = None,
) -> Float[Array, "batch outputs"]:
    """A linear map plus a hidden GELU layer. `dtype` and `learned` are as in `product`."""
    hidden = product(x, layers["up"]["kernel"], dtype, learned=learned) + layers["up"]["bias"]
    direct = product(x, layers["direct"], dtype, learned=learned)
    return direct + linear(layers["down"], jax.nn.gelu(hidden), dtype)


def init_cell(start: Start, features: int) -> Params:
    """The fields of a `CellWeights`, for the configured cell."""
    units = start.model.units
    columns = CELLS[start.model.cell].gates * units
    matrices = [draw(start.rng, rows, columns, fan=units) for rows in (features, units)]
    return dict(zip(CellWeights._fields, [*matrices, np.zeros(4 * units, np.float32)], strict=True))
