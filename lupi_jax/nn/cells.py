"""The elementwise part of the GRU and LSTM cells, forwards and backwards.

They are the cells of PyTorch and Flax, with gates in the order reset, update, candidate (GRU)
and input, forget, candidate, output (LSTM).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.xla import apart

Blocks = tuple[Float[Array, "batch units"], ...]


class Cell(NamedTuple):
    """A recurrent cell, less its matrix products.

    Attributes:
        states: How many arrays the state has. The first is the output.
        forward: (state, input products, hidden products, four biases) -> (state, saved values).
        backward: (gradient of the new state, old state, saved values) -> (the part of the old
            state's gradient that bypasses the hidden product, a gradient for each of the four
            biases). The leading ones are also the gradients of the input products.
        hidden_blocks: Which of those four are the gradients of the hidden products.
    """

    states: int
    forward: Callable[[Blocks, Blocks, Blocks, Blocks], tuple[Blocks, Blocks]]
    backward: Callable[[Blocks, Blocks, Blocks], tuple[Blocks, Blocks]]
    hidden_blocks: tuple[int, ...]

    @property
    def gates(self) -> int:
        """How many blocks of `units` columns the weight matrices have."""
        return len(self.hidden_blocks)


def _sigmoid(x: Float[Array, "..."]) -> Float[Array, "..."]:
    # XLA's tanh is cheaper than its exponential and division.
    # A CPU does not vectorise one loop over a whole cell, so each gate keeps a loop of its own.
    return 0.5 * apart(jnp.tanh(0.5 * x)) + 0.5


def _gru_forward(state: Blocks, x: Blocks, h: Blocks, bias: Blocks) -> tuple[Blocks, Blocks]:
    reset, update = (_sigmoid(x[k] + h[k] + bias[k]) for k in range(2))
    recalled = h[2] + bias[3]
    candidate = jnp.tanh(x[2] + bias[2] + reset * recalled)
    return (candidate + update * (state[0] - candidate),), (reset, update, recalled, candidate)


def _gru_backward(grad: Blocks, state: Blocks, saved: Blocks) -> tuple[Blocks, Blocks]:
    reset, update, recalled, candidate = saved
    d_candidate = grad[0] * (1 - update) * (1 - candidate * candidate)
    d_update = grad[0] * (state[0] - candidate) * update * (1 - update)
    d_recalled = d_candidate * reset
    d_reset = d_recalled * recalled * (1 - reset)
    return (grad[0] * update,), (d_reset, d_update, d_candidate, d_recalled)


def _lstm_forward(state: Blocks, x: Blocks, h: Blocks, bias: Blocks) -> tuple[Blocks, Blocks]:
    write, keep, read = (_sigmoid(x[k] + h[k] + bias[k]) for k in (0, 1, 3))
    candidate = jnp.tanh(x[2] + h[2] + bias[2])
    memory = keep * state[1] + write * candidate
    squashed = jnp.tanh(memory)
    return (read * squashed, memory), (write, keep, candidate, read, squashed)


def _lstm_backward(grad: Blocks, state: Blocks, saved: Blocks) -> tuple[Blocks, Blocks]:
    write, keep, candidate, read, squashed = saved
    d_memory = grad[1] + grad[0] * read * (1 - squashed * squashed)
    gates = (
        d_memory * candidate * write * (1 - write),
        d_memory * state[1] * keep * (1 - keep),
        d_memory * write * (1 - candidate * candidate),
        grad[0] * squashed * read * (1 - read),
    )
    return (jnp.zeros_like(d_memory), d_memory * keep), gates


CELLS = {
    "gru": Cell(1, _gru_forward, _gru_backward, (0, 1, 3)),
    "lstm": Cell(2, _lstm_forward, _lstm_backward, (0, 1, 2, 3)),
}
