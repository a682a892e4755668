import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from lupi_jax.nn import hopper, recurrent
from tests.support import assert_close


def plain(cell, weights, inputs, lengths):
    """The textbook cell, which stops at each sequence's length. Returns the last state."""
    sigmoid = jax.nn.sigmoid
    h = c = jnp.zeros((len(inputs), len(weights.hidden)))
    for t in range(inputs.shape[1]):
        x, u = inputs[:, t] @ weights.input, h @ weights.hidden
        if cell == "gru":
            (xr, xz, xn), (ur, uz, un) = jnp.split(x, 3, 1), jnp.split(u, 3, 1)
            br, bz, bn, bu = jnp.split(weights.bias, 4)
            r, z = sigmoid(xr + ur + br), sigmoid(xz + uz + bz)
            new = (1 - z) * jnp.tanh(xn + bn + r * (un + bu)) + z * h
        else:
            i, f, g, o = jnp.split(x + u + weights.bias, 4, 1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            new = sigmoid(o) * jnp.tanh(c)
        h = jnp.where(t < lengths[:, None], new, h)
    return h


def tuned(cell, weights, inputs, lengths):
    states = recurrent.encode(cell, weights, inputs, lengths, kernel=True)
    return recurrent.last_state(states, lengths)


def sharded(cell, *args):
    mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))
    specs = {"in_specs": (P(), P("data"), P("data")), "out_specs": P("data")}
    return jax.shard_map(lambda *a: tuned(cell, *a), mesh=mesh, **specs)(*args)


def problem(cell, batch, units=5):
    rng, columns = np.random.default_rng(batch), units * (3 if cell == "gru" else 4)
    shapes = [(3, columns), (units, columns), (4 * units,)]
    weights = recurrent.CellWeights(*(rng.normal(0, units**-0.5, s).astype("f") for s in shapes))
    return weights, rng.normal(size=(batch, 4, 3)).astype("f"), np.arange(batch) % 5


def gradients(encoder, cell):
    return jax.jit(jax.value_and_grad(lambda *a: jnp.sin(encoder(cell, *a)).sum(), (0, 1)))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("batch", [8, 72], ids=["hoisted", "in the scan"])
def test_gradients_match_autodiff_of_a_plain_cell_whatever_the_padding_holds(cell, batch):
    weights, inputs, lengths = problem(cell, batch)
    spoiled = np.where(np.arange(4)[:, None] < lengths[:, None, None], inputs, np.nan)
    expected = gradients(plain, cell)(weights, inputs, lengths)
    assert_close(gradients(tuned, cell)(weights, spoiled, lengths), expected)
    halved = gradients(tuned, cell)(weights, inputs.astype(jnp.bfloat16), lengths)
    assert_close(halved, expected, 0.05)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("units", [4, 5])
def test_the_accelerators_backward_pass_matches_a_plain_cell(cell, units, monkeypatch):
    weights, inputs, lengths = problem(cell, 72, units)
    expected = gradients(plain, cell)(weights, inputs, lengths)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert_close(gradients(tuned, cell)(weights, inputs, lengths), expected)
    halved = gradients(tuned, cell)(weights, inputs.astype(jnp.bfloat16), lengths)
    assert_close(halved, expected, 0.05)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_gates_kept_in_16_bits_give_the_gradient_of_a_long_memory(cell):
    """Gates near 1 are where bfloat16 is coarsest, and their errors multiply over the steps."""
    weights, _, _ = problem(cell, 16, units=16)
    weights.bias[16:32] += 4
    inputs, lengths = np.random.default_rng(0).normal(size=(16, 48, 3)).astype("f"), np.full(16, 48)

    def gradient(kernel):
        def last(*args):
            return recurrent.encode(*args, dtype="bfloat16", kernel=kernel)[-1]

        return gradients(last, cell)(weights, inputs, lengths)[1]

    assert_close(gradient(True), gradient(False), 0.01)


def test_a_second_derivative_in_bfloat16_is_right_or_refused():
    weights, inputs, lengths = problem("gru", 8)

    def second(encoder):
        first = jax.grad(lambda w: jnp.sin(encoder(w)).sum())
        return jax.jit(jax.grad(lambda w: sum((g**2).sum() for g in first(w))))(weights)

    def rounded(kernel, w):
        states = recurrent.encode("gru", w, inputs, lengths, dtype="bfloat16", kernel=kernel)
        return recurrent.last_state(states, lengths)

    expected = second(lambda w: plain("gru", w, inputs, lengths))
    assert_close(second(lambda w: rounded(False, w)), expected, 0.05)
    if jax.default_backend() == "cpu":
        with pytest.raises(TypeError, match="only once"):
            second(lambda w: rounded(True, w))


def pretend_hopper(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(hopper, "present", lambda: True)


@pytest.fixture
def on_hopper(monkeypatch):
    """A Hopper GPU or, on a CPU, JAX's simulation of one, which misses faults of timing."""
    if hopper.present():
        yield
        return
    if jax.default_backend() != "cpu":
        pytest.skip("needs an H100, an H200 or JAX_PLATFORMS=cpu")
    from jax._src.pallas.mosaic_gpu.interpret import params

    pretend_hopper(monkeypatch)
    with params.force_gpu_interpret_mode():
        yield


@pytest.mark.usefixtures("on_hopper")
@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(("units", "dtype"), [(64, "float32"), (64, "bfloat16"), (128, "bfloat16")])
def test_the_hopper_kernel_matches_a_plain_cell_for_each_of_several_members(cell, units, dtype):
    weights, inputs, lengths = problem(cell, 24, units)
    members = jax.tree.map(lambda w: np.stack([w, -w]), weights)
    expected = jax.vmap(gradients(plain, cell), (0, None, None))(members, inputs, lengths)
    with jax.default_matmul_precision("default"):
        ours = jax.jit(jax.vmap(gradients(tuned, cell), (0, None, None)))
        args = members, inputs.astype(dtype), lengths
        assert "wgmma" in str(ours.trace(*args).jaxpr)
        assert_close(ours(*args), expected, 0.005 if dtype == "float32" else 0.05)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_hopper_kernel_lowers_under_shard_map(cell, dtype, monkeypatch):
    """Pallas changes between releases, and lowering needs no GPU."""
    pretend_hopper(monkeypatch)
    weights, inputs, lengths = problem(cell, 24 * jax.device_count(), 64)
    with jax.default_matmul_precision("default"):
        traced = gradients(sharded, cell).trace(weights, inputs.astype(dtype), lengths)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("custom_call @mosaic_gpu") == 2


@pytest.mark.four_devices
def test_replicated_weights_get_their_whole_gradient_under_shard_map():
    args = problem("gru", 8)
    assert_close(gradients(sharded, "gru")(*args), gradients(plain, "gru")(*args))


def test_pooling_reads_real_steps_only():
    states = np.random.default_rng(0).uniform(-1, 1, (4, 3, 2)).astype("f")
    pooled = recurrent.pool_states(states, np.array([0, 2, 4]))
    expected = [np.r_[states[:n, i].mean(0), states[:n, i].max(0)] for i, n in [(1, 2), (2, 4)]]
    np.testing.assert_allclose(pooled, [np.zeros(4), *expected], atol=1e-6)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_pooling_and_its_derivatives_read_real_steps_only(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    states, tangent = np.random.default_rng(0).uniform(-3, 1, (2, 4, 3, 5)).astype("f")
    lengths = np.array([0, 2, 4])
    states[:, 0] = states[2:, 1] = np.nan

    def sliced(x):
        rows = [jnp.r_[x[:n, i].mean(0), x[:n, i].max(0)] for i, n in [(1, 2), (2, 4)]]
        return jnp.stack([jnp.zeros(10), *rows])

    def derivatives(pool):
        gradient = jax.grad(lambda x: jnp.sin(pool(x)).sum())
        return pool(states), *(jax.jvp(f, (states,), (tangent,)) for f in (pool, gradient))

    assert_close(derivatives(lambda x: recurrent.pool_states(x, lengths)), derivatives(sliced))


def test_a_maximum_that_several_steps_share_passes_its_gradient_on_once():
    gradient = jax.grad(lambda x: recurrent.pool_states(x, np.array([3]))[0, 1])(np.ones((4, 1, 1)))
    assert float(gradient[:3].sum()) == pytest.approx(1) and gradient[3] == 0


def test_bfloat16_states_are_summed_in_float32():
    pooled = recurrent.pool_states(jnp.ones((512, 1, 1), jnp.bfloat16), np.array([512]))
    assert pooled.dtype == jnp.bfloat16 and pooled.tolist() == [[1, 1]]
