import dataclasses
import functools
import json
import os
import signal

import jax
import numpy as np
import pytest

from lupi_jax.errors import InputError, Interrupted
from lupi_jax.training import loop, table
from lupi_jax.training.batches import Plan
from lupi_jax.training.devices import Layout, fetch
from lupi_jax.training.step import Schedule

X = np.random.default_rng(0).normal(size=(37, 3)).astype("f")
Y = X @ np.array([1, -2, 30], "f")


def squared(params, _, batch, _gather):
    x, y = batch.data
    return {"squared": ((x @ params["w"])[:, 0] + params["b"] - y) ** 2}


def job(seed=0, members=1, rate=0.1, **changes):
    params = {"w": np.full((3, 1), 0.5, "f"), "b": np.ones((), "f")}
    plan = Plan(np.zeros(37, int), [-1] * members, 20, seed)
    examples = lambda rows, _: (X[rows], Y[rows])  # noqa: E731
    return loop.Job([params] * members, None, plan, examples, Schedule(60, rate, 0.2), **changes)


def flat(trained):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(trained.params)])


several = functools.partial(pytest.param, marks=pytest.mark.four_devices)


@pytest.mark.parametrize(
    ("devices", "dtype"), [(1, None), several(4, None), several(2, "bfloat16")]
)
def test_steps_are_clipped_adamw_on_the_mean_over_real_examples(devices, dtype):
    plan, p, m, v = job().plan, np.array([1, 0.5, 0.5, 0.5]), 0, 0
    for t in range(60):
        rows = plan.slots([t], range(plan.lanes))[0].ravel()
        x, y = np.c_[np.ones(37), X][rows[rows >= 0]], Y[rows[rows >= 0]]
        g = 2 * x.T @ (x @ p - y) / len(x)
        g *= min(1, 5 / np.linalg.norm(g))
        m, v, done = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2, (t + 0.5) / 60
        rate = 0.1 * (
            done / 0.05 if done < 0.05 else 0.5 + np.cos(np.pi * (done - 0.05) / 0.95) / 2
        )
        step = m / (1 - 0.9 ** (t + 1)) / (np.sqrt(v / (1 - 0.999 ** (t + 1))) + 1e-8)
        p = p - rate * (step + 0.2 * p * [0, 1, 1, 1])
    [trained] = loop.train(squared, [job(dtype=dtype)], Layout.of(1, devices))
    np.testing.assert_allclose(flat(trained), p, atol=3e-3 if dtype else 2e-4)


@pytest.mark.four_devices
def test_each_pair_that_swaps_rounded_gradients_keeps_equal_weights():
    jobs, layout = [job(0, dtype="bfloat16"), job(1, dtype="bfloat16")], Layout.of(2, 4)
    start = jax.tree.map(lambda *x: np.stack(x), *(one.params[0] for one in jobs))
    state, stepper = layout.put(loop.initial_state(start)), loop.Stepper(squared, jobs, layout)
    state, _ = stepper(state, stepper.load(range(16), 16), 16)
    for leaf in jax.tree.leaves(state):
        for shard in leaf.addressable_shards:
            np.testing.assert_array_equal(shard.data, fetch(leaf)[shard.index])
    assert not np.array_equal(*fetch(state.params["w"]))


@pytest.mark.parametrize("backend", ["cpu", "gpu"], ids=["in turn", "vectorised"])
@pytest.mark.four_devices
def test_jobs_at_once_equal_jobs_alone(backend, monkeypatch):
    jobs = [job(0, 2), job(1, 2, rate=0.03)]
    alone = [loop.train(squared, [one], Layout.of(2, 1))[0] for one in jobs]
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    together = loop.train(lambda *args: squared(*args), jobs, Layout.of(4, 2))
    for a, b in zip(alone, together, strict=True):
        np.testing.assert_allclose(flat(a), flat(b), atol=1e-5)
        assert b.curves[-1]["loss"] == pytest.approx(a.curves[-1]["loss"], rel=1e-4)


@pytest.mark.parametrize("backend", ["cpu", "gpu"], ids=["in turn", "vectorised"])
@pytest.mark.parametrize("fits", [True, False], ids=["kept", "streamed"])
@pytest.mark.four_devices
def test_rows_of_a_table_train_as_the_examples_themselves(fits, backend, monkeypatch):
    """Two members share each of two devices, twice over, and each job has its part of the table."""
    whole, plain, tabled = table.zeros((80, 3), "f"), [], []
    for seed, (start, x) in enumerate([(0, X), (41, X[:, ::-1])]):
        whole[start:][:37] = x
        one = job(seed, 2)
        plain += [dataclasses.replace(one, examples=lambda rows, _, x=x: (x[rows], Y[rows]))]
        rows_of = lambda rows, _, start=start: (table.Rows(start + rows % 37), Y[rows])  # noqa: E731
        tabled += [dataclasses.replace(one, examples=rows_of, table=whole)]
    layout = Layout.of(2, 4)
    expected = loop.train(squared, plain, layout)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(table, "_fits", lambda *_: fits)
    sent = loop.Stepper(squared, tabled, layout).load(range(1), 1).data[0]
    assert isinstance(sent, table.Rows) == fits
    for a, b in zip(expected, loop.train(lambda *x: squared(*x), tabled, layout), strict=True):
        np.testing.assert_allclose(flat(a), flat(b), atol=1e-5)


@pytest.mark.parametrize(
    ("limit", "value", "size"),
    [("_CALL_STEPS", 4, 4), ("_CALL_WORK", 5 * 24 * 4, 5), ("_CALL_BYTES", 1, 1)],
)
def test_the_length_of_a_call_changes_no_result(limit, value, size, monkeypatch):
    layout = Layout.of(1, 1)
    [expected] = loop.train(squared, [job()], layout)
    monkeypatch.setattr(loop, limit, value)
    calls = list(loop.Stepper(squared, [job()], layout).calls(0, [6, 12]))
    assert {batches.valid.shape for batches, _ in calls} == {(1, size, 24)}
    assert sum(count for _, count in calls) == 12
    [trained] = loop.train(squared, [job()], layout)
    np.testing.assert_allclose(flat(trained), flat(expected), atol=1e-6)
    assert trained.curves == [pytest.approx(point, rel=1e-5) for point in expected.curves]


def stopped_at(step, one, folder):
    def report(now, _):
        if now == step:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted):
        stopping = dataclasses.replace(one, report=report)
        loop.train(squared, [stopping], Layout.of(1, 1), loop.Saving(folder, 1e9))


def test_resuming_takes_the_newest_step_and_keeps_the_best_weights(tmp_path):
    """The score peaks early, and the run is stopped well after the peak."""
    seen = []

    def score(members):
        seen.append(members[0]["w"].copy())
        return -abs(float(members[0]["w"][2, 0]) - 2)

    [unbroken] = loop.train(squared, [job(score=score)], Layout.of(1, 1))
    peak = np.argmax([point["validation"] for point in unbroken.curves])
    assert peak < 5
    np.testing.assert_array_equal(unbroken.params[0]["w"], seen[peak])

    stopped_at(42, job(score=score), tmp_path)
    [resumed] = loop.train(squared, [job(score=score)], Layout.of(1, 1), loop.Saving(tmp_path, 1e9))
    assert len(seen) == 20
    np.testing.assert_array_equal(seen[10:], seen[:10])
    np.testing.assert_array_equal(flat(resumed), flat(unbroken))
    assert resumed.curves == unbroken.curves


def test_a_nan_loss_stops_the_run_and_spares_the_last_checkpoint(tmp_path):
    stopped_at(12, job(), tmp_path)
    broken = dataclasses.replace(job(), examples=lambda rows, _: (X[rows], np.nan * Y[rows]))
    with pytest.raises(InputError, match="NaN"):
        loop.train(squared, [broken], Layout.of(1, 1), loop.Saving(tmp_path, 0))
    assert [path.name for path in tmp_path.iterdir()] == ["12"]


def test_damaged_and_newer_checkpoints_are_refused_by_name(tmp_path):
    stopped_at(12, job(), tmp_path)
    notes = tmp_path / "12" / "notes" / "metadata"
    good = json.loads(notes.read_text())
    for change, message in [({"format": 4}, "checkpoint format 4"), ({"checksum": 1}, "damaged")]:
        notes.write_text(json.dumps(good | change))
        with pytest.raises(InputError, match=message):
            loop.train(squared, [job()], Layout.of(1, 1), loop.Saving(tmp_path, 0))
