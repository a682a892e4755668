"""The library's functions keep their value and gradients under what users' programs do to them."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from lupi_jax import losses
from lupi_jax.nn import matching, products, recurrent
from tests.support import assert_close

MATRIX = np.random.default_rng(0).normal(0, 0.2, (64, 64)).astype("f")
TOLERANCE = {None: 1e-4, "float32": 1e-4, "bfloat16": 0.02}


def encoded(cell, columns, w, x, dtype):
    weights = recurrent.CellWeights(w[:16, :columns], w[16:20, :columns], w[20, :16])
    lengths = (x > 0).sum(1) % 5
    return recurrent.encode(cell, weights, x.reshape(-1, 4, 16), lengths, dtype=dtype), lengths


def gru(*args):
    return recurrent.pool_states(*encoded("gru", 12, *args))


def lstm(*args):
    return recurrent.last_state(*encoded("lstm", 16, *args))


def matched(w, x, dtype):
    logits = matching.bilinear_logits(x, w, w.T, w[0], dtype=dtype)
    phi = matching.augment_centred(x, matching.match(logits), w, w[0], 0.5, dtype=dtype)
    return losses.matching_loss(logits, x > 0) + losses.label_loss(phi, x > 1)


def as_printed(w, x, dtype):
    logits = matching.additive_logits(x, w, w[:2].ravel())
    phi = matching.augment(x, matching.match(logits), w, dtype=dtype)
    mismatch = (phi * matching.embed_concepts(x > 0, w)).sum(1)
    mismatch += losses.cooccurrence_loss(phi, x, np.eye(len(x))).mean(1)
    return losses.total_loss(mismatch, losses.paper_matching_loss(logits, x > 0), w, decay=0.01)


def contrast(anchors, candidates, dtype):
    overlap = losses.label_overlap(anchors[:, :3] > 0, candidates[:, :3] > 0, dtype=dtype)
    points = map(matching.unit_length, (anchors, candidates))
    others = ~np.eye(*overlap.shape, dtype=bool)
    return losses.contrastive_loss(*points, overlap, where=others, near=2, far=1, dtype=dtype)


def with_others(w, x, dtype):
    return contrast(x, w, dtype)


def within_the_batch(w, x, dtype):
    return contrast(x + w[0], x + w[0], dtype)


def problem(function, dtype, rows):
    """The function's value and gradients, compiled; a batch; and what they are for it."""
    run = jax.jit(jax.value_and_grad(lambda w, x: (function(w, x, dtype) ** 2).sum(), (0, 1)))
    x = np.random.default_rng(1).normal(size=(rows, 64)).astype("f")
    return run, x, run(MATRIX, x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("function", [gru, matched, with_others])
def test_export(function, dtype, monkeypatch):
    monkeypatch.setattr("lupi_jax.xla.cpu_flags", lambda: {"avx2"})
    run, x, expected = problem(function, dtype, rows=4)
    assert_close(jax.export.export(run)(MATRIX, x).call(MATRIX, x), expected, TOLERANCE[dtype])


@pytest.mark.four_devices
@pytest.mark.parametrize(
    ("function", "dtype", "rows"),
    [
        (gru, None, 8),
        (lstm, "bfloat16", 72),
        (matched, "bfloat16", 8),
        (as_printed, None, 8),
        (with_others, "float32", 8),
        (within_the_batch, None, 8),
    ],
)
def test_a_batch_sharded_over_a_mesh(function, dtype, rows):
    run, x, expected = problem(function, dtype, rows)
    for axes in (AxisType.Auto, AxisType.Explicit):
        with jax.set_mesh(jax.make_mesh((4,), ("data",), axis_types=(axes,))):
            assert_close(run(MATRIX, jax.device_put(x, P("data"))), expected, TOLERANCE[dtype])


@pytest.mark.four_devices
def test_each_device_keeps_its_own_stays_on_explicit_axes():
    with jax.set_mesh(jax.make_mesh((2, 2), ("data", "model"))):
        x, weights = jax.device_put(MATRIX[:8], P("data")), jax.device_put(MATRIX, P("model"))
        found = products.product(x, weights, "float32", transposed=True)
        assert found.sharding.spec == P("data", "model")
        assert jax.eval_shape(lambda: gru(MATRIX, x, None)).sharding.spec == P("data", None)
    np.testing.assert_allclose(found, MATRIX[:8] @ MATRIX.T, atol=1e-5)


@pytest.mark.four_devices
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_weights_marked_as_reduced_get_their_gradient(dtype):
    def total(weights, x):
        weights = jax.sharding.reshard(weights, P(reduced={"data"}))
        return products.product(x, weights, dtype).sum()

    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        weights, x = jax.device_put(MATRIX, P()), jax.device_put(MATRIX[:8], P("data"))
        found = jax.jit(jax.grad(total))(weights, x)
    np.testing.assert_allclose(found, MATRIX[:8].T @ np.ones((8, 64)), atol=1e-5)
