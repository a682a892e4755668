"""GRU and LSTM encoders with fused gate matrices and a hand-written backward pass."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from lupi_jax.nn import hopper, pooling, products
from lupi_jax.nn.cells import CELLS, Blocks, Cell
from lupi_jax.nn.products import Operand
from lupi_jax.nn.sharding import call_sharded, spec_of
from lupi_jax.xla import in_order


class CellWeights(NamedTuple):
    """A cell's weights. A GRU adds the last `units` biases inside the reset gate's product."""

    input: Float[Array, "features gates*units"]
    hidden: Float[Array, "units gates*units"]
    bias: Float[Array, "4*units"]


def encode(
    cell: str,
    weights: CellWeights,
    inputs: Float[Array, "batch time features"],
    lengths: Int[Array, "batch"] | None = None,
    *,
    dtype: DTypeLike | None = None,
    kernel: bool = False,
) -> Float[Array, "time batch units"]:
    """Runs a recurrent cell over padded sequences, from a zero state.

    Args:
        cell: "gru" or "lstm".
        weights: The cell's weights.
        inputs: The sequences, padded at the end.
        lengths: The steps that each sequence really has. What follows them, even a NaN, reaches
            neither an earlier output nor a gradient.
        dtype: What the operands of matrix products are rounded to; by default the dtype of
            `inputs`. States and sums are kept in at least float32.
        kernel: Whether to run as one GPU kernel wherever `hopper.serves`, and with bfloat16 on a
            CPU to keep what the gradient needs in 16 bits. The arrays must then be on JAX's
            default backend, sharded only by `shard_map`, and differentiated at most once.

    Returns:
        The output at each step, time first. Steps past a sequence's length mean nothing:
        `last_state` and `pool_states` leave them out.
    """
    inputs = inputs.swapaxes(0, 1)
    if lengths is not None:
        inputs = jnp.where(_within(len(inputs), lengths), inputs, 0)

    def run(weights: CellWeights, inputs: Array) -> Array:
        # Under shard_map this makes the weights vary over the inputs' axes, as their gradients do.
        zero = jnp.zeros_like(inputs, jnp.promote_types(inputs.dtype, jnp.float32), shape=())
        weights = CellWeights(*(w + zero for w in weights))
        return _scan(CELLS[cell], kernel, inputs.dtype if dtype is None else dtype, weights, inputs)

    return call_sharded((None, spec_of(inputs)[1], None), run, weights, inputs)


def last_state(
    states: Float[Array, "time batch units"], lengths: Int[Array, "batch"]
) -> Float[Array, "batch units"]:
    """Each sequence's output at its last real step; zero for an empty sequence."""
    return jnp.where(
        jnp.arange(1, len(states) + 1)[:, None, None] == lengths[:, None], states, 0
    ).sum(0)


def pool_states(
    states: Float[Array, "time batch units"], lengths: Int[Array, "batch"]
) -> Float[Array, "batch 2*units"]:
    """The mean and the maximum over each sequence's real steps; zero for an empty sequence."""
    real = _within(len(states), lengths)
    total, peak = pooling.sum_and_max(states, real)
    mean = total / jnp.maximum(lengths, 1)[:, None]
    return jnp.concatenate([mean, jnp.where(real[0], peak, 0)], -1)


def _within(steps: int, lengths: Int[Array, "batch"]) -> Array:
    return jnp.arange(steps)[:, None, None] < lengths[:, None]


def _hoists(inputs: Float[Array, "time batch features"]) -> bool:
    """Whether to multiply all steps at once, outside the scan, wherever the recurrence allows.

    On a CPU that pays only while one step's products are too small to run at full speed; past
    that, staying in the cache matters more.
    """
    batch = inputs.shape[1]
    return jax.default_backend() != "cpu" or not isinstance(batch, int) or batch <= 64


def _blocks(x: Array | Blocks, units: int) -> Blocks:
    return x if isinstance(x, tuple) else tuple(jnp.split(x, x.shape[-1] // units, -1))


def _cast(tree: Any, dtype: DTypeLike) -> Any:
    return jax.tree.map(lambda x: x.astype(dtype), tree)


def _recur(
    step: Callable,
    matrix: Array,
    vectors: Blocks,
    start: Any,
    xs: Any,
    *,
    reverse: bool = False,
    kernel: bool = False,
    join: bool = False,
) -> tuple[Any, Any]:
    """`lax.scan` of `step(product, vectors, carry, x)`, where `product` multiplies by `matrix`.

    With `join`, the outputs come side by side in one array. The kernel's last carry is None.
    """
    if kernel and hopper.serves(matrix, len(start[0])):
        return None, hopper.scan(step, matrix, vectors, start, xs, reverse, join)

    def product(blocks: Blocks) -> Blocks:
        joined = jnp.concatenate(blocks, -1)
        return _blocks(products.dot(joined, matrix, matrix.dtype), min(matrix.shape))

    last, ys = jax.lax.scan(functools.partial(step, product, vectors), start, xs, reverse=reverse)
    return last, jnp.concatenate(ys, -1) if join else ys


class _Tape(NamedTuple):
    """What the forward pass keeps for the backward one. `states` are those before each step."""

    weights: CellWeights
    inputs: Float[Array, "time batch features"]
    packed: Operand
    states: Blocks
    saved: Blocks


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _scan(
    cell: Cell,
    kernel: bool,
    dtype: DTypeLike,
    weights: CellWeights,
    inputs: Float[Array, "time batch features"],
) -> Float[Array, "time batch units"]:
    return _forward(cell, kernel, dtype, weights, inputs)[0]


def _forward(
    cell: Cell,
    kernel: bool,
    dtype: DTypeLike,
    weights: CellWeights,
    inputs: Float[Array, "time batch features"],
) -> tuple[Float[Array, "time batch units"], _Tape]:
    dot = functools.partial(products.dot, dtype=dtype)
    hoist = _hoists(inputs)
    w_input, w_hidden = (products.narrow(w, dtype) for w in weights[:2])
    biases = tuple(jnp.split(weights.bias, 4))

    def step(product: Callable, biases: Blocks, state: Blocks, x: Any) -> tuple[Blocks, Any]:
        from_input = _blocks(x if hoist else dot(x, w_input), len(w_hidden))
        new, saved = cell.forward(state, from_input, product(state[:1]), biases)
        if kernel and products.is_cpu_half(dtype):  # bfloat16 is too coarse for a gate near 1.
            state, saved = _cast((state, saved), jnp.float16)
        return new, (new[0], state, saved)

    zeros = jnp.zeros_like(weights.hidden, shape=(inputs.shape[1], len(weights.hidden)))
    packed = jax.tree.map(in_order, products.pack(inputs, dtype)) if kernel else inputs
    steps = dot(packed, w_input) if hoist else packed
    start = (zeros,) * cell.states
    _, (outputs, states, saved) = _recur(step, w_hidden, biases, start, steps, kernel=kernel)
    return outputs, _Tape(weights, inputs, packed, states, saved)


def _backward(
    cell: Cell,
    kernel: bool,
    dtype: DTypeLike,
    tape: _Tape,
    d_outputs: Float[Array, "time batch units"],
) -> tuple[CellWeights, Float[Array, "time batch features"]]:
    back_input, back_hidden = (products.transpose(w, dtype) for w in tape.weights[:2])
    back = _back_on_cpu if jax.default_backend() == "cpu" else _back_on_accelerator
    zeros, xs = (jnp.zeros_like(d_outputs[0]),) * cell.states, (d_outputs, tape.states, tape.saved)
    total, gates = back(cell, kernel, back_hidden, tape, zeros, xs)
    # Where the inputs are data, the compiler drops this product and the stack that feeds it.
    return total, products.dot(gates, back_input, dtype).astype(tape.inputs.dtype)


def _step_back(
    cell: Cell, product: Callable, _: Blocks, d_state: Blocks, at: Any
) -> tuple[Blocks, Blocks]:
    """The gradient of the state before a step, and each sequence's of the step's four biases."""
    d_output, state, kept = _cast(at, d_state[0].dtype)
    d_state, blocks = cell.backward((d_state[0] + d_output, *d_state[1:]), state, kept)
    [d_hidden] = product([blocks[k] for k in cell.hidden_blocks])
    return (d_state[0] + d_hidden, *d_state[1:]), blocks


def _back_on_accelerator(
    cell: Cell, kernel: bool, matrix: Array, tape: _Tape, zeros: Blocks, xs: Any
) -> tuple[CellWeights, Float[Array, "time batch gates*units"]]:
    """The gradients of the weights, as parts of one product, and that of the input products."""
    step, wide = functools.partial(_step_back, cell), zeros[0].dtype
    _, gates = _recur(step, matrix, (), zeros, xs, reverse=True, kernel=kernel, join=True)
    (features, columns), units = tape.weights.input.shape, len(tape.weights.hidden)
    # Ones make the product sum the biases' gradients, and align its rows for the tensor cores.
    ones = jnp.ones_like(gates, shape=(*gates.shape[:2], 8 - (units + features) % 8))
    left = jnp.concatenate(_cast([tape.states[0], tape.inputs, ones], matrix.dtype), -1)
    sums = products.sum_outer(left, gates, matrix.dtype).astype(wide)
    d_hidden = jnp.hstack([_blocks(sums[:units], units)[k] for k in cell.hidden_blocks])
    return CellWeights(sums[units:][:features, :columns], d_hidden, sums[-1]), gates[..., :columns]


def _back_on_cpu(
    cell: Cell, kernel: bool, matrix: Array, tape: _Tape, zeros: Blocks, xs: Any
) -> tuple[CellWeights, Operand]:
    """The same with no product to spare, and with blocks joined while they are in the cache."""
    sum_outer = functools.partial(products.sum_outer, dtype=matrix.dtype)
    pack = functools.partial(products.pack, dtype=matrix.dtype if kernel else None)
    units = len(tape.weights.hidden)

    def with_sums(x: Operand, grads: Operand, one: Operand | int = 1) -> tuple[Array, Array]:
        """A column of ones makes the product sum the biases' gradients too."""
        x = jax.tree.map(lambda x, one: jnp.pad(x, ((0, 0), (0, 1)), constant_values=one), x, one)
        both = sum_outer(x, grads)
        return both[:-1], both[-1]

    def weight_gradients(x: Operand, h: Array, gates: tuple) -> CellWeights:
        """Summed over the rows of one step, or of all steps."""
        h = h.astype(zeros[0].dtype)
        x, h, gates = jax.tree.map(lambda a: a.reshape(-1, a.shape[-1]), (x, h, gates))
        d_input, bias = with_sums(x, gates[0], pack(jnp.ones((), tape.inputs.dtype)))
        if len(gates) == 1:
            return CellWeights(d_input, sum_outer(h, gates[0]), bias)
        d_hidden, sums = with_sums(h, gates[1])
        return CellWeights(d_input, d_hidden, jnp.concatenate([bias, sums[-units:]]))

    def step(product: Callable, _: Blocks, d_state: Blocks, at: Any) -> tuple[Blocks, Any]:
        """Gives the gradient of the input product and, if it differs, of the hidden product."""
        d_state, blocks = _step_back(cell, product, _, d_state, at)
        picks = dict.fromkeys([tuple(range(cell.gates)), cell.hidden_blocks])
        joined = (jnp.concatenate([blocks[k] for k in pick], -1) for pick in picks)
        return d_state, tuple(map(pack, joined))

    def summing_step(product: Callable, _: Blocks, carry: Any, at: Any) -> tuple[Any, Blocks]:
        (d_state, total), (x, at) = carry, at
        d_state, gates = step(product, _, d_state, at)
        total = jax.tree.map(jnp.add, total, weight_gradients(x, at[1][0], gates))
        return (d_state, total), gates

    if _hoists(tape.inputs):
        _, gates = _recur(step, matrix, (), zeros, xs, reverse=True)
        return weight_gradients(tape.packed, tape.states[0], gates), gates[0]
    start = zeros, jax.tree.map(jnp.zeros_like, tape.weights)
    (_, total), gates = _recur(summing_step, matrix, (), start, (tape.packed, xs), reverse=True)
    return total, gates[0]


_scan.defvjp(_forward, _backward)
