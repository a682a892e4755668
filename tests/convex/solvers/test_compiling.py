from lupi_jax.convex.solvers import compiling


def test_options_that_xla_refuses_are_left_out(monkeypatch):
    monkeypatch.setattr(compiling, "CPU_OPTIONS", {"xla_cpu_no_such_option": True})
    monkeypatch.setattr(compiling, "_accepted", compiling._accepted.__wrapped__)
    assert compiling.compiled()(lambda x: 2 * x)(3) == 6
