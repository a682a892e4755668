import jax

from lupi_jax.xla import compiler_options


def test_options_that_this_release_refuses_are_left_out(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert compiler_options(cpu={"xla_cpu_no_such_option": True}) == {}
    assert compiler_options(cpu={"xla_cpu_ftz": True})["xla_cpu_ftz"]


def test_an_accelerator_gets_no_option_of_the_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert compiler_options(cpu={"xla_cpu_ftz": True}) == {}
