"""The compiled training step: data-parallel AdamW, many steps and members per call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from lupi_jax.threads import cores
from lupi_jax.training import exchange
from lupi_jax.training.batches import Batch
from lupi_jax.training.devices import BY_MEMBER, BY_MEMBER_AND_SLOT, Layout
from lupi_jax.training.table import look_up
from lupi_jax.xla import apart, compiler_options, in_train_loop, keeping_apart, product_library

Gather = Callable[[Any], Any]
"""Turns arrays of this device's slots into those of the whole batch."""

Loss = Callable[[Any, Any, Batch, Gather], dict[str, Float[Array, "batch"]]]
"""(parameters, constants, batch, gather) -> weighted terms for each slot. Hashable by value."""

WARM_UP = 0.05

# A call's whole loop becomes one CUDA graph, in which independent kernels run side by side.
_ONE_GRAPH = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL,"
    "DYNAMIC_SLICE_FUSION,CUDNN",
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


class Schedule(NamedTuple):
    """The optimiser's numbers. They are traced, so changing them compiles nothing."""

    steps: Any
    learning_rate: Any
    weight_decay: Any


class State(NamedTuple):
    """What a step changes. Every array has a leading axis of members."""

    params: Any
    optimiser: Any


def optimiser(schedule: Schedule) -> optax.GradientTransformation:
    """AdamW with linear warm-up and cosine decay. Matrices decay; biases do not."""

    def rate(step: Any) -> Array:
        done = (step + 0.5) / schedule.steps
        fall = jnp.maximum(done - WARM_UP, 0) / (1 - WARM_UP)
        return schedule.learning_rate * jnp.minimum(
            done / WARM_UP, 0.5 + jnp.cos(jnp.pi * fall) / 2
        )

    def matrices(params: Any) -> Any:
        return jax.tree.map(lambda p: p.ndim > 1, params)

    adamw = optax.adamw(rate, weight_decay=schedule.weight_decay, mask=matrices)
    return optax.chain(optax.identity(), adamw)  # Checkpoints hold its state in second place.


def _gradients(
    loss: Loss,
    axes: tuple[str, ...],
    params: Any,
    constants: Any,
    batch: Batch,
    examples: Float[Array, ""],
) -> tuple[Any, dict[str, Array]]:
    """This device's share of the mean loss's gradient, and of each term's mean.

    `examples` is the number of valid slots on all the devices of `axes` together.
    """
    gather = functools.partial(jax.lax.all_gather, axis_name=axes, tiled=True)

    def share(params: Any) -> tuple[Array, dict[str, Array]]:
        terms = loss(params, constants, batch, gather)
        stacked = jnp.where(batch.valid, jnp.stack(list(terms.values())), 0)
        means = stacked.sum(1) / jnp.maximum(examples, 1)
        return means.sum(), dict(zip(terms, means, strict=True))

    # Without the cast, `grad` would sum over devices itself, once for each use of a weight.
    return jax.grad(share, has_aux=True)(jax.lax.pcast(params, axes, to="varying"))


def _at(tree: Any, *index: Array) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


@functools.cache
def compile_steps(
    loss: Loss, layout: Layout, dtype: str | None
) -> Callable[..., tuple[State, dict[str, Array]]]:
    """Returns f(state, constants, schedule, table, batches, count) -> (state, sums of each term).

    f takes the first `count` steps of `batches`, whose axes are members, steps and slots, and whose
    `Rows` are those of `table`. It consumes `state`. Gradients may be rounded to `dtype` on their
    way between devices.
    """
    axes, swap = layout.data_axes, exchange.swaps(layout.mesh.shape["data"], dtype)

    def member(
        state: State, fixed: Any, batch_at: Callable[[Array], Batch], count: Array
    ) -> tuple[State, dict[str, Array]]:
        constants, schedule, examples = fixed

        @jax.jit  # Traced once, for both of its uses.
        def gradients(params: Any, index: Any) -> tuple[Any, Any]:
            with in_train_loop(True):
                return _gradients(loss, axes, params, constants, batch_at(index), examples[index])

        def step(index: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            (params, moments), sums = carry
            grads, terms = gradients(params, index)
            grads = exchange.clipped_sum(grads, axes, swap)
            updates, moments = optimiser(schedule).update(grads, moments, params)
            state = State(optax.apply_updates(params, updates), moments)
            return state, jax.tree.map(jnp.add, sums, terms)

        names = jax.eval_shape(gradients, state.params, count)[1]
        zero = jax.lax.pcast(jnp.zeros_like(schedule.learning_rate), axes, to="varying")
        first = jnp.zeros_like(count)  # A plain 0 has another type, and would be traced again.
        return jax.lax.fori_loop(first, count, step, (state, dict.fromkeys(names, zero)))

    def members(
        state: State, constants: Any, schedule: Schedule, table: Any, batches: Batch, count: Array
    ) -> tuple[State, dict[str, Array]]:
        examples = jax.lax.psum(batches.valid.sum(-1, dtype=jnp.float32), axes)
        fixed = constants, schedule, examples

        def batch_at(batches: Batch, *index: Array) -> Batch:
            return apart(look_up(_at(batches, *index), table))

        def vectorised(state: State, fixed: Any, own: Batch) -> tuple[State, dict[str, Array]]:
            return member(state, fixed, functools.partial(batch_at, own), count)

        def in_turn(state: State, m: Array) -> tuple[State, dict[str, Array]]:
            # Working in place keeps the call's scratch memory small enough to be reused.
            own_batch = functools.partial(batch_at, batches, m)
            own, sums = member(_at(state, m), _at(fixed, m), own_batch, count)
            return jax.tree.map(lambda every, new: every.at[m].set(new), state, own), sums

        if jax.default_backend() == "cpu":  # One member's weights then stay in the cache.
            state, sums = jax.lax.scan(in_turn, state, jnp.arange(len(examples)))
        else:
            state, sums = jax.vmap(vectorised)(state, fixed, batches)
        return state, jax.lax.psum(sums, axes)

    specs = (
        BY_MEMBER,
        BY_MEMBER,
        BY_MEMBER,
        PartitionSpec(*axes),
        BY_MEMBER_AND_SLOT if axes else BY_MEMBER,
        PartitionSpec(),
    )
    # JAX cannot tell that a swap leaves both devices with the same weights.
    sharded = jax.shard_map(
        members, mesh=layout.mesh, in_specs=specs, out_specs=BY_MEMBER, check_vma=not swap
    )
    on_cpu = keeping_apart(threaded_loops=layout.mesh.size < cores()) | product_library(dtype)
    options = compiler_options(cpu=on_cpu, gpu=_ONE_GRAPH)
    return jax.jit(sharded, donate_argnums=0, compiler_options=options)
