import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import expit, log_softmax, softmax

import lupi_jax
from lupi_jax.commands.inputs import training_cohort
from lupi_jax.data.splits import split_cohort
from lupi_jax.fitting.dataset import Dataset
from lupi_jax.fitting.networks import NetworkRun, jobs, train_at_once
from lupi_jax.fitting.runs import fit, plan_run
from lupi_jax.methods import backbone
from lupi_jax.methods.augment import augment
from lupi_jax.methods.base import Objective, Step
from lupi_jax.model import folder
from lupi_jax.settings.config import METHODS
from lupi_jax.training.batches import Batch
from lupi_jax.training.devices import Layout
from lupi_jax.training.table import look_up
from tests.support import simulate, tiny

QUIET = {"model.dropout": 0, "model.variable_dropout": 0, "loss.concept_dropout": 0}


@pytest.fixture(scope="module")
def dataset():
    tables = simulate(250)
    tables["concepts"] = tables["concepts"].iloc[:-60]  # Some stays have none.
    tables["labels"] = tables["labels"].assign(value=lambda x: np.where(x.index % 9, 1, np.nan))
    cohort = training_cohort(tiny(), tables)
    return Dataset(cohort, split_cohort(cohort, tiny().data), tiny())


def one_batch(dataset, changes):
    run = NetworkRun(dataset, tiny(changes))
    [job], rows = jobs([run], Layout.of(2, 1)), np.arange(len(dataset.rows))[-32:]
    seeds = np.arange(32, dtype=np.uint32) << 8
    stays = look_up(job.examples(rows, seeds), job.table)
    return run, job.params[0], Batch(stays, np.ones(32, bool), seeds)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_and_survives_saving(method, dataset, tmp_path):
    changes = {"method": method, "training.members": 1, "training.learning_rate": 0.02}
    changes |= {"training.weight_decay": 1.0, "model.refine": False}
    [fitted] = fit([plan_run(dataset, tiny(changes))])
    scored = fitted.scored()
    assert lupi_jax.evaluation.metrics.macro_auc(scored.truth, scored.probabilities) > 0.75
    assert scored.upper_bound == method.endswith("teacher")
    folder.save(fitted.model, tmp_path / "model")
    again = fitted._replace(model=lupi_jax.load(tmp_path)).scored()
    np.testing.assert_array_equal(again.probabilities, scored.probabilities)
    if scored.upper_bound:
        with pytest.raises(lupi_jax.InputError, match=r"teacher.*upper bound"):
            fitted.model.predict(simulate())


def test_the_default_loss_is_the_documented_one(dataset):
    run, p, batch = one_batch(dataset, QUIET | {"model.mixup": False})
    objective = Objective(run.method, run.config.model, run.config.loss)
    terms = jax.jit(lambda *args: objective(*args, lambda x: x))(p, run.priors, batch)

    g = np.asarray(backbone.encode(p["encoder"], batch.data.inputs, run.config.model), float)
    x, y, share = batch.data.concepts[:, :6], batch.data.truth[:, :3], run.priors.concepts[:6]
    e, b, mean = p["embedding"][:6], p["concept_bias"][:6], share.sum()

    def head_loss(phi):
        prob = expit(phi @ p["head"]["kernel"] + p["head"]["bias"])[:, :3]
        return -(np.log(np.where(y == 1, prob, 1 - prob)) * (y >= 0)).sum(1)

    logits = g @ p["projection"] @ e.T + b
    phi = 0.1 * g + mean * (softmax(logits, 1) - softmax(b)) @ e / 2
    taught = (x * mean / np.maximum(x.sum(1, keepdims=True), 1) - share) @ e / 4
    assert not x.any(1).all() and (y < 0).any()
    np.testing.assert_allclose(terms["labels"], head_loss(phi), rtol=1e-4)
    np.testing.assert_allclose(terms["teacher"], head_loss(taught) * x.any(1), rtol=1e-4)
    expected = -3 * 3 / 6 * (x * log_softmax(logits, 1)).sum(1)
    np.testing.assert_allclose(terms["matching"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"model.units": 1, "model.width": 1, "model.hidden": 1},
        {"model.units": 9, "model.width": 17, "model.hidden": 3, "model.cell": "lstm"},
        {"method": "paper", "model.embedding_start": "random"},
    ],
    ids=["smallest", "odd", "paper"],
)
def test_bfloat16_gives_the_gradient_of_float32_up_to_its_rounding(changes, dataset):
    def gradient(precision):
        run, p, batch = one_batch(dataset, changes | {"model.precision": precision})
        objective = Objective(run.method, run.config.model, run.config.loss)
        slope = jax.grad(lambda *args: sum(objective(*args, lambda x: x).values()).mean())
        return ravel_pytree(jax.jit(slope)(p, run.priors, batch))[0]

    exact = gradient("float32")
    assert 0 < np.linalg.norm(gradient("bfloat16") - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.usefixtures("either_cpu")
def test_the_gradient_of_the_default_loss_is_its_slope(dataset):
    sizes = {"model.width": 80, "model.hidden": 80, "loss.contrastive": 0}  # Eq. 6 has jumps.
    run, p, batch = one_batch(dataset, sizes)
    objective = Objective(run.method, run.config.model, run.config.loss)
    loss = jax.jit(jax.value_and_grad(lambda p: sum(objective(p, *fixed).values()).mean()))
    fixed = run.priors, batch, lambda x: x
    (start, tree), gradient = ravel_pytree(p), ravel_pytree(loss(p)[1])[0]
    shift = 1e-2 * gradient / np.linalg.norm(gradient)
    rise = loss(tree(start + shift))[0] - loss(tree(start - shift))[0]
    np.testing.assert_allclose(rise / 2e-2, np.linalg.norm(gradient), rtol=2e-3)


@pytest.mark.parametrize(
    ("asked", "epochs", "pays", "used"),
    [
        ("auto", 1000, True, "bfloat16"),
        ("auto", 1000, False, "float32"),
        ("auto", 2, True, "float32"),
        ("float32", 1000, True, "float32"),
        ("bfloat16", 2, False, "bfloat16"),
    ],
)
def test_only_a_long_run_picks_bfloat16_and_every_model_predicts_in_float32(
    asked, epochs, pays, used, dataset, monkeypatch
):
    monkeypatch.setattr("lupi_jax.fitting.networks.bfloat16_pays", lambda: pays)
    run = NetworkRun(dataset, tiny({"model.precision": asked, "training.epochs": epochs}))
    assert run.config.model.precision == used
    assert run.ensemble([]).settings.precision == "float32"


@pytest.mark.parametrize(
    ("cell", "units", "used"),
    [("lstm", 128, "bfloat16"), ("gru", 128, "float32"), ("lstm", 256, "float32")],
)
def test_on_hopper_a_cell_is_halved_only_to_fit_the_kernel(cell, units, used, dataset, monkeypatch):
    monkeypatch.setattr("lupi_jax.fitting.networks.bfloat16_pays", lambda: False)
    monkeypatch.setattr("lupi_jax.nn.hopper.present", lambda: True)
    changes = {"model.cell": cell, "model.units": units, "model.precision": "auto"}
    config = tiny(changes | {"training.epochs": 1000})
    with jax.default_matmul_precision("default"):
        assert NetworkRun(dataset, config).config.model.precision == used
    with jax.default_matmul_precision("highest"):
        assert NetworkRun(dataset, config).config.model.precision == "float32"


@pytest.mark.parametrize("method", ["lupi", "paper"])
def test_hours_stored_in_float16_are_computed_on_in_float32(method, dataset):
    run, p, batch = one_batch(dataset, {"method": method, "model.embedding_start": "random"})
    stays, sequence = batch.data, batch.data.inputs.sequence
    assert sequence.dtype == np.float16
    wide = stays._replace(inputs=stays.inputs._replace(sequence=sequence.astype("f")))
    predict = jax.jit(run.method.predict, static_argnums=3)
    found, expected = (predict(p, run.priors, x, run.config.model) for x in (stays, wide))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("term", ["matching", "teacher", "contrastive"])
def test_a_term_of_weight_zero_is_gone(term, dataset):
    run, p, batch = one_batch(dataset, {f"loss.{term}": 0})
    objective = Objective(run.method, run.config.model, run.config.loss)
    terms = jax.eval_shape(lambda *args: objective(*args, lambda x: x), p, run.priors, batch)
    assert {"labels", "matching", "teacher", "contrastive"} - terms.keys() == {term}


def test_mixup_blends_inputs_as_it_blends_targets_and_never_with_padding(dataset):
    run, _, batch = one_batch(dataset, QUIET)
    batch = batch._replace(valid=np.arange(32) % 8 < 5)
    mixed = augment(Step(run.priors, batch, None, run.config.model, run.config.loss))
    shares = np.asarray(mixed.blend(np.eye(32)))
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-6)
    assert not shares[batch.valid][:, ~batch.valid].any()
    assert 0.5 <= shares.diagonal().min() < 0.7
    expected = np.tensordot(shares, batch.data.inputs.sequence.astype("f"), 1)
    np.testing.assert_allclose(mixed.inputs.sequence, expected, atol=1e-5)


@pytest.mark.parametrize("method", ["lupi", "paper"])
@pytest.mark.four_devices
def test_one_device_and_four_train_the_same_weights(method, dataset):
    """Three lanes do not divide over four devices, nor do the stays into batches."""
    changes = {"method": method, "training.members": 1, "training.batch_size": 24}
    changes |= {"training.epochs": 1, "model.embedding_start": "pmi"}
    one, four = (
        train_at_once([NetworkRun(dataset, tiny(changes | {"training.devices": n}))], None)[0]
        for n in (1, 4)
    )
    for a, b in zip(one.curves, four.curves, strict=True):
        assert a == pytest.approx(b, rel=1e-3)
    for a, b in zip(jax.tree.leaves(one.params), jax.tree.leaves(four.params), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4)
