import jax
import numpy as np
import pytest

from lupi_jax.nn import products
from lupi_jax.xla import apart, compiler_options, in_train_loop, keeping_apart, product_library


def test_options_that_this_release_refuses_are_left_out(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert compiler_options(cpu={"xla_cpu_no_such_option": True}) == {}
    assert compiler_options(cpu={"xla_cpu_ftz": True})["xla_cpu_ftz"]


def test_an_accelerator_gets_no_option_of_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert compiler_options(cpu={"xla_cpu_ftz": True}) == {}


def test_a_tiny_loop_compiles_with_its_barriers_kept():
    def powers(x):
        return jax.lax.scan(lambda y, _: (apart(y * x), y), x, length=4)[1]

    compiled = jax.jit(powers, compiler_options=compiler_options(cpu=keeping_apart()))
    assert compiled(2.0).tolist() == [2, 4, 8, 16]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="reads a CPU's compiled code")
@pytest.mark.parametrize(
    ("flags", "dtype", "eigen"),
    [
        ({"avx2"}, "float32", True),
        ({"avx2"}, "bfloat16", False),
        ({"avx2", "avx512f"}, "float32", False),
        (set(), "float32", False),
    ],
)
def test_only_float32_on_avx2_leaves_a_turned_product_to_eigen(flags, dtype, eigen, monkeypatch):
    monkeypatch.setattr("lupi_jax.xla.cpu_flags", lambda: flags)
    options = compiler_options(cpu=keeping_apart() | product_library(dtype))
    run = jax.jit(lambda x, w: products.dot(x, w, dtype, True), compiler_options=options)
    with in_train_loop(True):
        code = run.lower(np.ones((32, 128), "f"), np.ones((512, 128), "f")).compile().as_text()
    assert ("f32[512,32]{1,0} dot(" in code) == eigen
    if dtype == "float32":
        assert ("__ynn_fusion" not in code) == eigen
