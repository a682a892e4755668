"""A whole recurrence as one Pallas kernel, for NVIDIA Hopper GPUs (H100, H200).

XLA launches several kernels for each step of a scan, and the launches take longer than the
arithmetic. Here each block of threads follows `TILE` sequences from start to end, with the weights
in its shared memory and the state in its registers. The tensor cores need 64 rows but only 8
columns, so everything is held transposed, as units by sequences.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.nn.cells import Blocks
from lupi_jax.xla import products_may_round

TILE = 8
_SHARED_BYTES = 208 << 10
_MOST_UNITS = 128  # Wider states spill out of the registers.


def present() -> bool:
    """Whether JAX computes on Hopper GPUs."""
    return getattr(jax.local_devices()[0], "compute_capability", "") == "9.0"


def serves(matrix: Float[Array, "inputs outputs"] | jax.ShapeDtypeStruct, batch: int) -> bool:
    """Whether `scan` can run here with this matrix, at the precision that is asked for."""
    units = min(matrix.shape)
    return (
        present()
        and batch > 0
        and batch % TILE == units % 64 == 0
        and units <= _MOST_UNITS
        and matrix.dtype in (jnp.float32, jnp.bfloat16)
        and matrix.size * matrix.dtype.itemsize <= _SHARED_BYTES
        and products_may_round()
    )


def needs_bfloat16(units: int, gates: int) -> bool:
    """Whether `scan` can run here with such a cell's weights, but only once they are halved."""
    wide, half = (jax.ShapeDtypeStruct((units, gates * units), x) for x in ("float32", "bfloat16"))
    return serves(half, TILE) and not serves(wide, TILE)


def scan(
    step: Callable,
    matrix: Array,
    vectors: Blocks,
    start: Blocks,
    xs: Any,
    reverse: bool,
    join: bool,
) -> Any:
    """The stacked outputs of `step(product, vectors, state, x) -> (state, outputs)`.

    Args:
        step: Elementwise but for one call of `product`, which maps blocks to blocks.
        matrix: What `product` multiplies by. Its shorter side is the width of a block.
        vectors: Constants, each with one value for each unit.
        start: Stands for the first state, which is zero.
        xs: Arrays of time by batch by features. A wider one reaches `step` as a tuple of blocks.
        reverse: Whether to go from the last step to the first.
        join: Whether to write all outputs side by side, as one array.
    """
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu

    gpu: Any = mosaic_gpu  # By its annotations, its transforms are abstract.
    units, (steps, batch, _) = min(matrix.shape), jax.tree.leaves(xs)[0].shape
    inputs, outputs = (side // units for side in matrix.shape)
    layout = gpu.Layout.WGMMA_TRANSPOSED
    tiled = gpu.TilingTransform((8, 128 // matrix.dtype.itemsize)), gpu.SwizzleTransform(128)

    def blocks(x: Any, get: Callable[[int], Any]) -> Any:
        count = x.shape[-1] // units
        return get(0) if count == 1 else tuple(get(k) for k in range(count))

    def transposed(ref: Any, block: int) -> Any:
        return ref.at[:, pl.ds(block * units, units)].transpose((1, 0))

    def body(*refs: Any) -> None:
        weights_ref, vector_refs, x_refs, y_refs, weights, operand, arrived = jax.tree.unflatten(
            structure, refs
        )
        rows = pl.ds(jax.lax.axis_index("tile") * TILE, TILE)

        def load(ref: Any, k: int = 0) -> Array:
            return gpu.load(transposed(ref, k), layout=layout, optimized=False).astype(jnp.float32)

        def time(index: Any) -> Any:
            return steps - 1 - index if reverse else index

        def read(index: Any) -> Any:
            now = time(jnp.minimum(index, steps - 1))
            return jax.tree.map(
                lambda ref: blocks(ref, functools.partial(load, ref.at[now, rows])), x_refs
            )

        def product(left: Sequence[Array]) -> Blocks:
            for k, block in enumerate(left):
                transposed(operand, k)[...] = block.astype(matrix.dtype)
            gpu.commit_smem()

            def multiply(*sums: Any) -> Blocks:
                for k, total in enumerate(sums):
                    gpu.wgmma(total, weights.at[pl.ds(k * units, units)], operand.transpose((1, 0)))
                return tuple(gpu.layout_cast(total[...], layout) for total in sums)

            return pl.run_scoped(multiply, *[gpu.ACC((units, TILE), jnp.float32)] * outputs)

        def advance(index: Array, carry: tuple[Blocks, Any]) -> tuple[Blocks, Any]:
            upcoming = read(index + 1)  # It arrives while this step computes.
            state, ys = step(product, constants, *carry)
            places = itertools.product(jax.tree.leaves(y_refs), range(width))
            for (ref, k), y in zip(places, jax.tree.leaves(ys), strict=True):
                transposed(ref.at[time(index), rows], k)[...] = y
            return tuple(gpu.layout_cast(x, layout) for x in state), upcoming

        gpu.copy_gmem_to_smem(weights_ref, weights, arrived)
        constants, first = tuple(load(ref) for ref in vector_refs), read(0)
        zeros = gpu.layout_cast(jnp.zeros((units, TILE), jnp.float32), layout)
        gpu.barrier_wait(arrived)
        jax.lax.fori_loop(0, steps, advance, ((zeros,) * len(start), first))

    one = jax.tree.map(lambda x: blocks(x, lambda _: start[0]), xs)
    ys = jax.eval_shape(lambda: step(lambda _: start[:1] * outputs, vectors, start, one)[1])
    # Only the tree of `ys` matters from here, and a joined output is one leaf.
    ys, width = (0, len(jax.tree.leaves(ys))) if join else (ys, 1)
    stack = jax.ShapeDtypeStruct((steps, batch, width * units), jnp.float32)
    operands = matrix.T, [jnp.tile(vector, (TILE, 1)) for vector in vectors], xs
    structure = jax.tree.structure((*operands, ys, 0, 0, 0))
    stacked = gpu.kernel(
        body,
        out_type=[stack] * len(jax.tree.leaves(ys)),
        scratch_types=[
            gpu.SMEM(matrix.shape[::-1], matrix.dtype, transforms=tiled),
            gpu.SMEM((TILE, inputs * units), matrix.dtype, transforms=tiled),
            gpu.Barrier(),
        ],
        grid=(batch // TILE,),
        grid_names=("tile",),
    )(*jax.tree.leaves(operands))
    # Under shard_map, adding this makes the results vary over the state's axes.
    zero = jnp.zeros_like(start[0], shape=())
    return jax.tree.unflatten(jax.tree.structure(ys), [y + zero for y in stacked])
