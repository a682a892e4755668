import doctest
import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from scipy.special import expit, softmax

from lupi_jax import losses


def bce(target, p):
    return -(target * np.log(p) + (1 - target) * np.log(1 - p))


def draw(seed, stays=8, width=12):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(stays, width)).astype("f"), rng.random((stays, width)) < 0.2


def contrastive(points, labels, **options):
    others = ~jnp.eye(len(points), dtype=bool)
    overlap = losses.label_overlap(labels, labels)
    return losses.contrastive_loss(points, points, overlap, where=others, **options)


LOSSES = {
    "label": losses.label_loss,
    "matching": losses.matching_loss,
    "paper_matching": losses.paper_matching_loss,
    "cooccurrence": lambda x, y: losses.cooccurrence_loss(x, x, y[:, : len(x)]).sum(-1),
    "contrastive": contrastive,
    "printed contrastive": functools.partial(contrastive, squared=False, margin=5.0),
    "total": lambda x, y: losses.total_loss(
        contrastive(x, y), losses.paper_matching_loss(x, y), x, lam=2.0, decay=1e-3
    ),
}
every_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


@pytest.mark.parametrize(("seed", "width"), [(0, 12), (1, 12), (2, 48)])
def test_formulas(seed, width):
    x, y = draw(seed, width=width)
    mu, close = (
        softmax(x.astype(float), 1),
        functools.partial(np.testing.assert_allclose, rtol=2e-5),
    )
    close(losses.label_loss(x, y), bce(y, expit(x)).sum(1))
    close(losses.matching_loss(x, y), -(y * np.log(mu)).sum(1))
    close(losses.paper_matching_loss(x, y), bce(y, mu).mean(1))
    pairs = bce(y[:3, :5], expit(x[:3].astype(float) @ x[3:].T))
    close(losses.cooccurrence_loss(x[:3], x[3:], y[:3, :5]), pairs, atol=1e-6)
    total = losses.total_loss(x[:, 0], x[:, 1], {"a": x, "b": [x[0]]}, lam=2, decay=0.1)
    close(total, x[:, 0] + 2 * x[:, 1] + 0.1 * ((x**2).sum() + (x[0] ** 2).sum()))


@pytest.mark.parametrize(("near", "far"), [(2, 3), (0, 1), (50, 50)])
@pytest.mark.parametrize("power", [1, 2])
def test_contrastive_formula(near, far, power):
    x, y = draw(power, stays=20)
    sets, expected = [set(np.flatnonzero(row)) for row in y], []
    for i in range(20):
        distance = np.linalg.norm(x - x[i], axis=1)
        shared = {j: len(sets[i] & s) / len(sets[i] | s) for j, s in enumerate(sets) if sets[i] & s}
        shared.pop(i, None)
        negatives = sorted(set(range(20)) - set(shared) - {i}, key=distance.__getitem__)
        chosen = list({*negatives[:near], *negatives[::-1][:far]})
        pull = (
            np.average(distance[list(shared)] ** power, weights=list(shared.values()))
            if shared
            else 0
        )
        expected.append(pull + np.mean(np.maximum(6 - distance[chosen], 0) ** power))
    found = contrastive(x, y, near=near, far=far, margin=6.0, squared=power == 2)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_unknown_labels_and_padded_concepts_count_for_nothing():
    x, y = draw(0)
    known = np.arange(12) < 9
    targets = np.where(known, y, np.nan)
    found, grad = jax.value_and_grad(lambda x: losses.label_loss(x, targets, weights=known).sum())(
        x
    )
    assert float(found) == pytest.approx(
        float(losses.label_loss(x[:, :9], y[:, :9]).sum()), rel=1e-6
    )
    assert not grad[:, 9:].any()
    for padded, plain in [
        (losses.paper_matching_loss(x, y, where=known), losses.paper_matching_loss),
        (losses.matching_loss(np.where(known, x, -np.inf), y & known), losses.matching_loss),
    ]:
        np.testing.assert_allclose(padded, plain(x[:, :9], y[:, :9]), rtol=1e-5)


def test_equation_4_is_exact_when_the_softmax_saturates():
    found = losses.paper_matching_loss(jnp.array([200.0, 0.0]), jnp.array([0, 1]))
    assert float(found) == pytest.approx(200)
    assert losses.paper_matching_loss(jnp.array([3.0]), jnp.array([0])) == 0


def test_equation_4_and_its_gradient_hold_as_one_concept_takes_over():
    x, y = draw(0, stays=40, width=16)
    x[:, 0] = np.linspace(0, 20, 40)
    y = np.where(y, 0.7, 0)
    mu = softmax(x.astype(float), 1)
    pull = y - (1 - y) * mu / (1 - mu)
    found, back = jax.vjp(jax.jit(lambda x: losses.paper_matching_loss(x, y)), x)
    np.testing.assert_allclose(found, bce(y, mu).mean(1), rtol=1e-5)
    slopes = (mu * pull.sum(1, keepdims=True) - pull) / 16
    np.testing.assert_allclose(back(jnp.ones(40))[0], slopes, atol=1e-6)


@every_loss
def test_gradients_match_finite_differences(loss):
    x, y = draw(1)
    with jax.enable_x64(True):
        x, direction = x.astype(float), np.random.default_rng(0).normal(size=x.shape)
        f = jax.jit(jax.value_and_grad(lambda x: loss(x, y).sum()))
        slope = (f(x + 1e-6 * direction)[0] - f(x - 1e-6 * direction)[0]) / 2e-6
        assert float((f(x)[1] * direction).sum()) == pytest.approx(float(slope), rel=1e-5)


@every_loss
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_gradients_stay_finite(loss, dtype):
    x, y = draw(2)
    f = jax.jit(jax.value_and_grad(lambda x, y: loss(x, y).sum()))
    for points in (x, 0 * x, np.ones_like(x), 1e4 * x):
        for targets in (y, y & False, y | True, np.eye(8, 12, dtype=bool)):
            value, grad = f(jnp.asarray(points, dtype), targets)
            assert value.dtype == jnp.float32
            assert np.isfinite(value) and np.isfinite(grad.astype(float)).all()
    assert float(f(jnp.asarray(x, dtype), y)[0]) == pytest.approx(float(loss(x, y).sum()), rel=0.02)


@every_loss
@pytest.mark.four_devices
def test_works_under_vmap_pmap_and_shard_map(loss):
    x, y = (np.stack(arrays) for arrays in zip(*map(draw, range(4)), strict=True))
    grad = jax.grad(lambda x, y: loss(x, y).sum())
    expected = np.stack([jax.jit(grad)(*pair) for pair in zip(x, y, strict=True)])
    mesh = jax.make_mesh((4,), ("data",), axis_types=(AxisType.Auto,))
    sharded = jax.jit(jax.shard_map(grad, mesh=mesh, in_specs=P("data"), out_specs=P("data")))
    flat = sharded(x.reshape(32, 12), y.reshape(32, 12))
    for found in (jax.jit(jax.vmap(grad))(x, y), jax.pmap(grad)(x, y), flat.reshape(x.shape)):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_a_stay_without_concepts_has_no_matching_gradient():
    x, y = draw(0)
    assert not jax.grad(lambda x: losses.matching_loss(x, y & False).sum())(x).any()


@pytest.mark.parametrize(
    "loss", [losses.label_loss, losses.matching_loss, losses.paper_matching_loss]
)
def test_a_shape_that_would_broadcast_is_refused(loss):
    with pytest.raises(ValueError, match=r"expected \(8, 12\)"):
        loss(draw(0)[0], np.ones(12))


def test_docstring_examples():
    assert doctest.testmod(losses) == (0, 2)


def test_import_loads_only_jax_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import lupi_jax.losses
assert jax.config.values == before
heavy = {"flax", "optax", "orbax", "pandas", "pyarrow", "sklearn", "ml_collections", "matplotlib"}
assert not heavy & sys.modules.keys()
jax.config.update("jax_num_cpu_devices", 3)  # Raises if an array was made.
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_bfloat16_operands_leave_the_overlap_exact_and_the_contrast_close():
    x, y = draw(3, stays=24, width=600)
    x, y = x / np.linalg.norm(x, axis=1, keepdims=True), ~y & (np.arange(24) % 2 == 0)[:, None]
    exact = losses.label_overlap(y, y)
    np.testing.assert_array_equal(losses.label_overlap(y, y, dtype="bfloat16"), exact)

    def both(dtype):
        f = jax.value_and_grad(lambda x: contrastive(x, y, near=24, dtype=dtype).mean())
        return jax.jit(f)(x)

    for found, expected in zip(both("bfloat16"), both(None), strict=True):
        np.testing.assert_allclose(found, expected, atol=0.01 * abs(expected).max())
