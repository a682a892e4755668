import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from lupi_jax.nn import products


def rounded(x, dtype):
    return np.asarray(x).astype(jnp.dtype(dtype or "float32")).astype(float)


def problem(*rows):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("f") for shape in [(*rows, 40), (40, 24), (*rows, 24)]]


def test_narrowing_rounds_every_kind_of_number_as_numpy_does():
    bits = np.random.default_rng(0).integers(2**32, size=50_000, dtype=np.uint32)
    ties = bits & 0xFFFF0000 | 0x8000
    x = np.concatenate([bits, ties]).view("f")
    normal = np.abs(np.nan_to_num(x)) >= np.finfo("f").tiny
    x = np.r_[x[normal], 0, np.nan, np.inf, -np.inf, np.finfo("f").max].astype("f")
    found = jax.jit(products.narrow, static_argnums=1)(x, "bfloat16")
    assert found.dtype == jnp.bfloat16
    np.testing.assert_array_equal(np.asarray(found, float), rounded(x, "bfloat16"))


def test_narrowing_has_the_derivative_of_a_cast():
    slope = jax.grad(lambda x: (products.narrow(x, "bfloat16") ** 2).sum())(jnp.arange(3.0))
    np.testing.assert_array_equal(slope, [0, 2, 4])


@pytest.mark.usefixtures("either_cpu")
@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "learned"), [((16,), None), ((4,), None), ((4,), 7), ((3, 5), 7), ((), None)]
)
def test_a_product_and_its_gradients_sum_rounded_operands(dtype, transposed, rows, learned):
    def run(x, weights, grad):
        def product(x, weights):
            laid = weights.T if transposed else weights
            return products.product(x, laid, dtype, transposed=transposed, learned=learned)

        out, back = jax.vjp(product, x, weights)
        return out, *back(grad)

    x, weights, grad = (rounded(array, dtype) for array in problem(*rows))
    d_x = grad @ weights.T * (np.arange(40) < (learned or 40))
    expected = x @ weights, d_x, x.reshape(-1, 40).T @ grad.reshape(-1, 24)
    # A GPU skips the rounding when it multiplies a lone vector.
    given = problem(*rows) if rows or jax.default_backend() == "cpu" else (x, weights, grad)
    for found, exact in zip(jax.jit(run)(*given), expected, strict=True):
        assert found.dtype == jnp.float32
        np.testing.assert_allclose(found, exact, atol=1e-4)


@pytest.mark.parametrize("rows", [(products.FEW_ROWS,), (30,), (3, 5)])
def test_a_matrix_kept_by_column_multiplies_as_itself(rows):
    x, weights, _ = problem(*rows)
    found = jax.jit(lambda x, weights: x @ weights)(x, products.ByColumn(weights.T))
    np.testing.assert_allclose(found, x @ weights, atol=1e-4)


@pytest.mark.four_devices
def test_a_narrow_product_gives_whole_gradients_under_shard_map_and_vmap():
    x, weights, grad = problem(16)
    mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType.Auto,))

    def product(x, weights):
        return products.product(x, weights, "bfloat16")

    sharded = jax.shard_map(product, mesh=mesh, in_specs=(P("data"), P()), out_specs=P("data"))
    expected = rounded(x, "bfloat16").T @ rounded(grad, "bfloat16")
    for form in (sharded, product):
        slope = jax.grad(lambda w, form=form: (form(x, w) * grad).sum())
        for found in jax.jit(jax.vmap(slope))(np.stack([weights, -weights])):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_asking_jax_for_full_precision_rules_out_bfloat16():
    with jax.default_matmul_precision("highest"):
        assert not products.bfloat16_pays()


def test_counts_are_rounded_as_numbers_and_a_packed_operand_gives_the_same_product():
    counts, weights = jnp.arange(12, dtype=jnp.uint16).reshape(4, 3), jnp.eye(3)
    np.testing.assert_array_equal(products.dot(counts, weights, "bfloat16"), counts)
    packed = products.pack(counts.astype(jnp.float32), "bfloat16")
    np.testing.assert_array_equal(products.dot(packed, weights, "bfloat16"), counts)
