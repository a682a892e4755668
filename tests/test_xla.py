import jax

from lupi_jax.xla import apart, compiler_options, keeping_apart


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
