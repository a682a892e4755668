"""Real processes that are killed, starved of disk, or run side by side."""

import ipaddress
import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lupi_jax
from lupi_jax.evaluation.scored import Scored
from tests.support import files, flags, run_cli, simulate, weights, write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

EVERY_CALL = {"training.checkpoint_seconds": 0}
LONG = EVERY_CALL | {"training.epochs": 40}
SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))"


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts the program with its imports done, so that a signal lands in the work itself."""
    context, logs = multiprocessing.get_context("forkserver"), tmp_path_factory.mktemp("logs")
    modules = ["commands.train", "commands.compare", "evaluation.report", "data.sources", "cli"]
    extras = ["orbax.checkpoint", "tensorboardX", "tests.support"]
    context.set_forkserver_preload([f"lupi_jax.{name}" for name in modules] + extras)
    started = []

    def start(*argv, prelude=None):
        log = logs / f"{len(started)}.txt"
        process = context.Process(target=run_cli, args=(argv, log, prelude))
        process.start()
        process.log = log
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()


def finish(process):
    process.join(120)
    return process.exitcode, process.log.read_text()


def succeed(process):
    status, output = finish(process)
    assert status == 0, output
    return output


def wait_for_checkpoint(workdir):
    deadline = time.monotonic() + 90
    while not any(path.name.isdigit() for path in workdir.glob("checkpoints/*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("command", ["prepare", "train", "compare"])
def test_twenty_kills_change_nothing(command, start, cohort, tmp_path):
    argv = {
        "prepare": ["prepare", "--config", "mimic", "--out"],
        # A small network spends little time tracing, so more kills land while it writes.
        "train": [*flags(cohort, EVERY_CALL | {"method": "mlp_student"}), "--workdir"],
        "compare": [
            "compare",
            *flags(cohort, {"data.test_fold": 0}),
            "--methods=lupi,logistic",
            "--draws=20",
            "--workdir",
        ],
    }[command]

    def result(folder):
        kept = files(folder).items()
        return {k: v for k, v in kept if not k.startswith(("checkpoints", "tensorboard", "runs"))}

    succeed(start(*argv, tmp_path / "unbroken"))
    began = time.monotonic()
    succeed(start(*argv, tmp_path / "warm"))
    longest = 0.7 * (time.monotonic() - began)

    rng, kills, folder = random.Random(0), 0, tmp_path / "killed"
    while True:
        process = start(*argv, folder)
        process.join(rng.uniform(0, longest) if kills < 20 else 120)
        if process.is_alive() and kills < 20:
            process.kill()
            process.join()
            kills += 1
            continue
        succeed(process)
        assert result(folder) == result(tmp_path / "unbroken")
        if kills == 20:
            break
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def unbroken(start, cohort, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    succeed(start(*flags(cohort, LONG), "--workdir", workdir))
    return workdir


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_stop_signal_saves_and_a_second_run_is_kept_out(
    number, start, cohort, unbroken, tmp_path
):
    argv = [*flags(cohort, LONG), "--workdir", tmp_path]
    first = start(*argv)
    wait_for_checkpoint(tmp_path)
    os.kill(first.pid, signal.SIGSTOP)
    status, output = finish(start(*argv))
    assert status == 2 and "Another run is using" in output
    os.kill(first.pid, number)
    os.kill(first.pid, signal.SIGCONT)
    status, output = finish(first)
    assert status == 128 + number and "Stopped." in output and "Traceback" not in output
    assert "Resuming" in succeed(start(*argv))
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))


@pytest.mark.parametrize("trained", [False, True], ids=["at a checkpoint", "at the model"])
def test_a_disk_that_takes_no_more_loses_nothing(trained, start, cohort, unbroken, tmp_path):
    argv = [*flags(cohort, LONG), "--workdir", tmp_path]
    if trained:
        shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
        shutil.rmtree(tmp_path / "model")
    status, output = finish(start(*argv, prelude=SMALL_FILES))
    assert status == 1 and "Traceback" not in output, output
    assert "File too large" in output and str(tmp_path) in output
    assert not (tmp_path / "model").exists()
    succeed(start(*argv))
    np.testing.assert_array_equal(weights(tmp_path), weights(unbroken))


def test_a_damaged_checkpoint_is_named_and_the_model_is_spared(start, cohort, unbroken, tmp_path):
    copy = shutil.copytree(unbroken, tmp_path / "run")
    (copy / "report.html").unlink()
    newest = max((copy / "checkpoints").iterdir(), key=lambda path: int(path.name))
    for path in (newest / "arrays").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:40])
    argv = [*flags(cohort, LONG), "--workdir", copy]
    status, output = finish(start(*argv))
    assert status == 2 and f"{newest} is damaged" in output
    assert files(copy / "model") == files(unbroken / "model")
    shutil.rmtree(newest)
    succeed(start(*argv))
    assert (copy / "report.html").read_text() == (unbroken / "report.html").read_text()


def test_a_diverging_loss_leaves_no_model(start, cohort, tmp_path):
    argv = flags(cohort, {"training.learning_rate": 1e30})
    status, output = finish(start(*argv, "--workdir", tmp_path))
    assert status == 2 and "NaN" in output and "learning_rate" in output
    assert not (tmp_path / "model").exists()


def assert_same_predictions(a, b, cohort):
    first, second = (lupi_jax.load(workdir).predict(cohort) for workdir in (a, b))
    pd.testing.assert_frame_equal(first, second, atol=0.02)


@pytest.mark.four_devices
def test_a_run_of_four_devices_resumes_on_one(start, cohort, unbroken, tmp_path):
    process = start(*flags(cohort, LONG | {"training.devices": 4}), "--workdir", tmp_path)
    wait_for_checkpoint(tmp_path)
    process.kill()
    process.join()
    assert "Resuming" in succeed(start(*flags(cohort, LONG), "--workdir", tmp_path))
    assert_same_predictions(tmp_path, unbroken, cohort)


@pytest.fixture
def two_hosts(start):
    """Starts a command as two hosts on loopback."""
    # Gloo listens on the address of the machine's name, which must not leave the machine.
    addresses = {info[4][0] for info in socket.getaddrinfo(socket.gethostname(), None)}
    if not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        pytest.skip("this machine's name does not resolve to loopback")

    def hosts(*argv):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        argv = [*argv, "--coordinator", address, "--num-processes", 2]
        return [start(*argv, "--process-id", host, prelude=HALF_OF_THE_STAYS) for host in (0, 1)]

    return hosts


HALF_OF_THE_STAYS = """
from lupi_jax.data.folder.series import SeriesReader
def read(self, read=SeriesReader.read):
    held = read(self)
    assert len(held) == 120
    return held
SeriesReader.read = read
"""


@pytest.mark.four_devices
def test_two_hosts_with_a_kill_and_a_resume_train_as_one(two_hosts, cohort, unbroken, tmp_path):
    argv = [*flags(cohort, LONG), "--workdir", tmp_path]
    running = two_hosts(*argv)
    wait_for_checkpoint(tmp_path)
    for process in running:
        process.kill()
        process.join()
    outputs = [succeed(process) for process in two_hosts(*argv)]
    assert "Resuming" in outputs[0] and "macro AUC" not in outputs[1]
    assert_same_predictions(tmp_path, unbroken, cohort)
    for name in "config.json", "seen.npy":  # These hold hashes of the hourly means.
        assert (tmp_path / name).read_bytes() == (unbroken / name).read_bytes()
    assert len({str(lupi_jax.load(run).features.to_json()) for run in (tmp_path, unbroken)}) == 1


@pytest.mark.four_devices
def test_two_hosts_that_swap_rounded_gradients_train_as_one(two_hosts, start, cohort, tmp_path):
    changes = {"model.precision": "bfloat16", "model.refine": False, "training.members": 1}
    argv = [*flags(cohort, changes), "--workdir"]
    for process in [*two_hosts(*argv, tmp_path / "two"), start(*argv, tmp_path / "one")]:
        succeed(process)
    np.testing.assert_allclose(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=0.005)


@pytest.mark.four_devices
def test_two_hosts_compare_as_one(two_hosts, start, cohort, tmp_path):
    argv = ["compare", *flags(cohort, {"data.test_fold": 0, "data.future_hours": 2})]
    argv += ["--methods=lupi,logistic", "--draws=20", "--workdir"]
    for process in [*two_hosts(*argv, tmp_path / "two"), start(*argv, tmp_path / "one")]:
        succeed(process)
    for method, tolerance in ("logistic", 0), ("lupi", 0.02):
        name = f"runs/{method}-fold0-seed0-fraction1.0.npz"
        one, two = (Scored.load(tmp_path / run / name).probabilities for run in ("one", "two"))
        np.testing.assert_allclose(two, one, rtol=0, atol=tolerance)


NO_NETWORK = """
import os, socket, sys
def refuse(event, args):
    opens = event == "socket.__new__" and args[1] in (socket.AF_INET, socket.AF_INET6)
    if opens or event in ("socket.getaddrinfo", "socket.gethostbyname", "subprocess.Popen"):
        print("NETWORK:", event, file=sys.stderr)
sys.addaudithook(refuse)
"""


def test_a_run_opens_no_connection_keeps_no_record_and_keeps_names_as_text(start, tmp_path):
    tables, names = (
        simulate(),
        {"038": "<script>alert(1)</script>", "041": "=1+1", "428": "'; drop"},
    )
    tables["labels"]["label"] = tables["labels"].label.map(names)
    tables["concepts"]["concept"] = "=<script>" + tables["concepts"].concept
    ids = tables["stays"].stay_id
    secrets = ["zq" + "".join(chr(97 + int(digit)) for digit in stay[-4:]) for stay in ids]
    texts = [
        f"Mr {name} {'has wheezing' if i % 3 else 'is well'}." for i, name in enumerate(secrets)
    ]
    tables["notes"] = pd.DataFrame({"stay_id": ids, "text": texts})
    data, workdir = write(tables, tmp_path / "data"), tmp_path / "run"

    process = start(*flags(data), "--workdir", workdir, prelude=NO_NETWORK)
    sockets = set()
    while process.is_alive():  # Native code is beyond the audit hook, so watch its sockets too.
        sockets |= internet_sockets(process.pid)
        time.sleep(0.02)
    output = succeed(process)
    assert "NETWORK" not in output and not sockets

    kept = b"\n".join([output.encode(), *files(workdir).values()])
    assert b"wheezing" in kept
    assert not [
        text for text in [*ids, *tables["stays"].patient_id, *secrets] if text.encode() in kept
    ]
    with np.load(workdir / "model" / "weights.npz") as arrays:
        assert not {160, 240} & {size for array in arrays.values() for size in array.shape}

    assert "<script" not in (workdir / "report.html").read_text()
    assert set(json.loads((workdir / "metrics.json").read_text())["labels"]) == set(names.values())
    out = tmp_path / "scores.csv"
    succeed(start("predict", "--workdir", workdir, "--data", data, "--out", out, "--explain", 1))
    scores = pd.read_csv(out)
    assert "'=1+1" in scores and not scores.top_concept_1.str.startswith("=").any()


def internet_sockets(pid):
    """The TCP and UDP sockets that a process holds, where /proc shows them."""
    try:
        held = {os.readlink(entry.path) for entry in os.scandir(f"/proc/{pid}/fd")}
        tables = [p for p in os.scandir(f"/proc/{pid}/net") if p.name[:3] in ("tcp", "udp")]
        rows = [row.split() for table in tables for row in Path(table).read_text().splitlines()[1:]]
    except OSError:
        return set()
    return held & {f"socket:[{row[9]}]" for row in rows}
