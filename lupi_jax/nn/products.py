"""Matrix products that may round their operands to a narrower dtype, and sum in float32 or wider.

A CPU with bfloat16 instructions multiplies such operands twice as fast, but only if they reach
XLA's library in the forms that are used here. Otherwise XLA widens them again, or spends longer on
converting them than the product saves.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, UInt16

from lupi_jax.nn.sharding import call_sharded, spec_of
from lupi_jax.xla import apart, cpu_flags, in_eigen, in_order, products_may_round

FEW_ROWS = 8


class Packed(NamedTuple):
    """A bfloat16 array as its bits. A CPU widens a whole bfloat16 array to move any part of it."""

    bits: UInt16[Array, "..."]


Operand = Array | Packed


def bfloat16_pays() -> bool:
    """Whether JAX computes on a CPU with bfloat16 instructions, and full precision is not set."""
    return jax.default_backend() == "cpu" and products_may_round() and "avx512_bf16" in cpu_flags()


def is_cpu_half(dtype: DTypeLike | None) -> bool:
    """Whether `dtype` is bfloat16 and JAX computes on a CPU."""
    return jnp.dtype(dtype) == jnp.bfloat16 and jax.default_backend() == "cpu"


def widen(x: ArrayLike) -> Float[Array, "..."]:
    """`x` in at least float32."""
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def narrow(x: Float[Array, "*shape"] | Packed, dtype: DTypeLike | None) -> Float[Array, "*shape"]:
    """`x.astype(dtype)`. None leaves it as it is."""
    if isinstance(x, Packed):
        x = jax.lax.bitcast_convert_type(x.bits, jnp.bfloat16)
    if is_cpu_half(dtype) and x.dtype == jnp.float32:
        return _to_bfloat16(x)
    return x if dtype is None else x.astype(dtype)


@jax.custom_jvp
def _to_bfloat16(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # XLA converts one number at a time. This rounds in the same way, and is vectorised.
    bits = jax.lax.bitcast_convert_type(jax.lax.reduce_precision(x, 8, 7), jnp.uint32)
    return jax.lax.bitcast_convert_type((bits >> 16).astype(jnp.uint16), jnp.bfloat16)


_to_bfloat16.defjvps(lambda tangent, rounded, _: tangent.astype(rounded.dtype))


def pack(x: Float[Array, "*shape"], dtype: DTypeLike | None) -> Float[Array, "*shape"] | Packed:
    """An operand in the form that is cheapest to stack and slice. It cannot be differentiated."""
    return Packed(to_bits(x)) if is_cpu_half(dtype) else x


def to_bits(x: Float[Array, "*shape"]) -> UInt16[Array, "*shape"]:
    """The bits of `x` in bfloat16."""
    return _bits(narrow(x, jnp.bfloat16))


def from_bits(bits: UInt16[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The bfloat16 numbers that have these bits, in float32."""
    return jax.lax.bitcast_convert_type(bits.astype(jnp.uint32) << 16, jnp.float32)


@jax.custom_jvp
def _bits(x: Float[Array, "*shape"]) -> UInt16[Array, "*shape"]:
    return jax.lax.bitcast_convert_type(x, jnp.uint16)


@_bits.defjvp
def _refuse_tangent(*_: object) -> NoReturn:
    raise TypeError("With kernel=True, encode can be differentiated only once.")


def _stands_alone(dtype: DTypeLike | None) -> bool:
    """Whether a product must be kept from its neighbours.

    In bfloat16, XLA would fold a transpose into it and then fail to run it. Where it should run in
    Eigen, XLA would hand it to the slower library along with a sum.
    """
    return is_cpu_half(dtype) or in_eigen(dtype)


def transpose(x: Float[Array, "m n"] | Packed, dtype: DTypeLike | None) -> Float[Array, "n m"]:
    """`narrow(x.T, dtype)`."""
    if not _stands_alone(dtype):
        return narrow(x, dtype).T
    # The library wants no transposed left operand, so the transpose is made in memory. That goes
    # one number at a time, and the barrier keeps the rounding out of it.
    return in_order(apart(narrow(x, dtype)).T)


def dot(
    left: Float[Array, "*rows inner"] | Packed,
    right: Float[Array, "_ _"] | Packed,
    dtype: DTypeLike | None,
    transposed: bool = False,
) -> Float[Array, "*rows columns"]:
    """`left @ right`, or `left @ right.T`. Use `product` where its gradient must be fast too."""
    guard = apart if _stands_alone(dtype) else lambda x: x
    first, second = guard(narrow(left, dtype)), guard(narrow(right, dtype))
    if transposed and in_eigen(dtype) and _cheaper_turned(first, second):
        # Eigen is slow to pack a transposed right operand. The barriers keep XLA from undoing this.
        return in_order(dot(second, in_order(first.T), dtype).T)
    wide = jnp.result_type(first, second, jnp.float32)
    axes = ((first.ndim - 1,), (int(transposed),)), ((), ())
    return guard(jax.lax.dot_general(first, second, axes, preferred_element_type=wide))


def _cheaper_turned(left: Float[Array, "*rows inner"], right: Float[Array, "n inner"]) -> bool:
    """Whether (right @ left.T).T transposes no more numbers than left @ right.T."""
    return _is_fixed_matrix(left) and len(left) * sum(right.shape) <= right.size


def _is_fixed_matrix(x: Float[Array, "*rows columns"]) -> bool:
    """Whether `x` has two axes and a known number of rows, which an export's batch has not."""
    return x.ndim == 2 and isinstance(x.shape[0], int)


def sum_outer(
    left: Float[Array, "*rows m"] | Packed,
    right: Float[Array, "*rows n"] | Packed,
    dtype: DTypeLike | None,
) -> Float[Array, "m n"]:
    """The sum of the rows' outer products, which is the gradient of a matrix of weights."""
    left, right = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (left, right))
    return dot(transpose(left, dtype), right, dtype)


def product(
    x: Float[Array, "*rows inputs"],
    weights: Float[Array, "_ _"],
    dtype: DTypeLike | None = None,
    *,
    transposed: bool = False,
    learned: int | None = None,
) -> Float[Array, "*rows outputs"]:
    """`x @ weights`, or `x @ weights.T`.

    Args:
        x: The inputs.
        weights: A matrix.
        dtype: What the operands are rounded to, here and in the gradient's products.
        transposed: Whether `weights` has a row for each output.
        learned: How many leading columns of `x` get a gradient. XLA would compute all of them,
            and then drop those of the data.
    """
    if dtype is None and learned is None:
        if transposed and _few_rows_on_cpu(x):
            # The library would repack all of a transposed right operand, for these rows alone.
            return apart(jnp.einsum("nk,mk->nm", weights, x)).T
        return jnp.einsum("...k,nk->...n" if transposed else "...k,kn->...n", x, weights)

    def multiply(x: Array, weights: Array) -> Array:
        # Under shard_map this makes the weights vary over the axes of x, as their gradient does.
        return _product(x, weights + jnp.zeros_like(x, shape=()), dtype, transposed, learned)

    spec = *spec_of(x)[:-1], spec_of(weights)[0 if transposed else -1]
    return call_sharded(spec, multiply, x, weights)


def _few_rows_on_cpu(x: Float[Array, "*rows inputs"]) -> bool:
    return jax.default_backend() == "cpu" and _is_fixed_matrix(x) and len(x) <= FEW_ROWS


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ByColumn:
    """A matrix kept as its transpose, which a CPU reads straight through for `FEW_ROWS` @ it."""

    columns: Float[Array, "outputs inputs"]

    def __rmatmul__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        return product(x, self.columns, transposed=True)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def _product(
    x: Array, weights: Array, dtype: DTypeLike | None, transposed: bool, learned: int | None
) -> Array:
    return dot(x, weights, dtype, transposed)


def _forward(
    x: Array, weights: Array, dtype: DTypeLike | None, transposed: bool, _: int | None
) -> tuple[Array, tuple[Array, Array]]:
    return dot(x, weights, dtype, transposed), (x, weights)


def _backward(
    dtype: DTypeLike | None,
    transposed: bool,
    learned: int | None,
    saved: tuple[Array, Array],
    grad: Array,
) -> tuple[Array, Array]:
    x, weights = saved
    part = weights[:, :learned] if transposed else weights[:learned]
    d_x = dot(grad, part, dtype, not transposed)
    d_x = jnp.pad(d_x, [(0, whole - made) for whole, made in zip(x.shape, d_x.shape, strict=True)])
    d_weights = sum_outer(grad, x, dtype) if transposed else sum_outer(x, grad, dtype)
    return d_x.astype(x.dtype), d_weights.astype(weights.dtype)


_product.defvjp(_forward, _backward)
