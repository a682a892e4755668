"""The output folder, the cache and the simulated database, under reruns, kills and races."""

import dataclasses
import gzip
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from lupi_jax.data.sources import cached, preparation, prepare
from lupi_jax.data.sources.simulation import simulated_database
from lupi_jax.errors import InputError
from lupi_jax.settings.data import DataSettings
from lupi_jax.settings.prepare import PrepareSettings

SETTINGS = PrepareSettings()
# Once it has said that it is ready, it prepares into each folder that it is told of, in a child.
SERVER = """
import os, sys
from lupi_jax.data.sources import prepare
from lupi_jax.settings.data import DataSettings
from lupi_jax.settings.prepare import PrepareSettings
for line in sys.stdin:
    if not (child := os.fork()):
        prepare(DataSettings("mimic3", sys.argv[1]), PrepareSettings(), line.strip())
        os._exit(0)
    print(child, flush=True)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_simulation_is_labelled_and_can_be_learnt_from(run, caplog):
    with caplog.at_level("INFO"):
        cohort = run("mimic3", "")
    assert cohort.account["simulated"]
    assert "SIMULATED" in caplog.text
    assert run("mimic3", simulated_database(20)).account["simulated"]
    assert (len(cohort.series.columns), cohort.account["missing"]) == (42, {})
    shares = cohort.labels.label.value_counts() / len(cohort.stays)
    assert (shares < 0.01).sum() >= 3
    assert (shares > 0.1).sum() >= 5

    def has(table, rows):
        return cohort.stays.stay_id.isin(table.stay_id[rows])

    kidney = has(cohort.labels, cohort.labels.label == "584")
    creatinine = cohort.stays.stay_id.map(cohort.series.groupby("stay_id").creatinine.mean())
    assert 0.75 < roc_auc_score(kidney, creatinine.fillna(1)) < 0.99
    assert roc_auc_score(kidney, has(cohort.notes, cohort.notes.text.str.contains("casts"))) > 0.8
    failure = has(cohort.labels, cohort.labels.label == "428")
    assert (
        roc_auc_score(failure, has(cohort.concepts, cohort.concepts.concept == "drug: furosemide"))
        > 0.8
    )


def test_the_simulation_is_seeded(monkeypatch, tmp_path):
    first = contents(simulated_database(20))
    monkeypatch.setenv("LUPI_JAX_CACHE", str(tmp_path))
    assert contents(simulated_database(20)) == first != contents(simulated_database(20, seed=1))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ({"source": "eicu"}, {}, "Name the eicu folder"),
        ({"source": "cohort"}, {}, "nothing to prepare"),
        ({"root": "/no/such/folder"}, {}, "is not a folder"),
        ({"root": "."}, {}, "no table icustays"),
        ({"root": ".", "source": "meds"}, {}, "data/"),
        ({"root": "."}, {"labels": "table"}, "go together"),
        ({"root": "."}, {"variables": "none.csv"}, "is not a file"),
        ({"root": "."}, {"split": "hospital"}, "needs data.source=eicu"),
        ({"root": "."}, {"labels": "long_stay", "long_stay_days": 2}, "shows the answer"),
    ],
)
def test_wrong_roots_and_settings(tmp_path, monkeypatch, data, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        prepare(
            DataSettings(**{"source": "mimic3"} | data),
            PrepareSettings(**settings),
            tmp_path / "out",
        )
    assert not list(tmp_path.glob("*out"))


def test_only_the_same_preparation_is_accepted_in_out(mimic3, tmp_path):
    root, out = mimic3(), tmp_path / "out"
    data, inputs = DataSettings("mimic3", str(root)), contents(root)
    account, outputs = prepare(data, SETTINGS, out), contents(out)
    assert prepare(data, SETTINGS, out) == account
    with pytest.raises(InputError, match="other files or settings"):
        prepare(data, PrepareSettings(labels="codes"), out)
    for taken in (root, root / "PATIENTS.csv"):
        with pytest.raises(InputError, match="not an empty folder"):
            prepare(data, SETTINGS, taken)
    assert (contents(root), contents(out)) == (inputs, outputs)


def test_a_truncated_table_leaves_nothing(mimic3, tmp_path):
    root = mimic3()
    plain = root / "CHARTEVENTS.csv"
    (root / "CHARTEVENTS.csv.gz").write_bytes(gzip.compress(plain.read_bytes())[:-4])
    plain.unlink()
    with pytest.raises(InputError, match=r"CHARTEVENTS\.csv\.gz is damaged"):
        prepare(DataSettings("mimic3", str(root)), SETTINGS, tmp_path / "out")
    assert not list(tmp_path.glob("*out"))


def test_the_cache_follows_files_settings_and_version(mimic3, monkeypatch):
    root = mimic3()
    data = DataSettings("mimic3", str(root))
    folder = cached(data, SETTINGS)
    written, outputs = (folder / "account.json").stat().st_mtime_ns, contents(folder)
    assert cached(dataclasses.replace(data, split_seed=1, ignore=("age",)), SETTINGS) == folder
    assert (folder / "account.json").stat().st_mtime_ns == written
    (folder / "series.parquet").write_bytes(b"damaged")
    assert contents(cached(data, SETTINGS)) == outputs

    seen = {folder, cached(dataclasses.replace(data, future_hours=1), SETTINGS)}
    seen.add(cached(data, PrepareSettings(labels="codes")))
    (root / "PRESCRIPTIONS.csv").write_text("HADM_ID,DRUG\n11,Heparin\n")
    seen.add(cached(data, SETTINGS))
    (root / "PRESCRIPTIONS.csv").write_text("HADM_ID,DRUG\n11,Insulin Pump\n")
    seen.add(cached(data, SETTINGS))
    monkeypatch.setattr(preparation, "__version__", "99")
    seen.add(cached(data, SETTINGS))
    assert len(seen) == 6
    assert sum(folder.exists() for folder in seen) == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_kills_and_races(tmp_path):
    root = simulated_database(40)
    data = DataSettings("mimic3", str(root))
    prepare(data, SETTINGS, tmp_path / "unbroken")
    expected = contents(tmp_path / "unbroken")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER, root], **pipes) as server:

        def start(out):
            print(out, file=server.stdin, flush=True)
            return int(server.stdout.readline())

        def wait_for(*paths):
            deadline = time.monotonic() + 60
            while not any(path.exists() for path in paths):
                assert time.monotonic() < deadline
                time.sleep(0.001)
            return time.monotonic()

        out = tmp_path / "race"
        start(out)
        began = wait_for(tmp_path / ".partial-race", out)
        prepare(data, SETTINGS, out)
        duration, interrupted = time.monotonic() - began, 0
        assert contents(out) == expected

        for number, share in enumerate(np.random.default_rng(0).random(20)):
            out = tmp_path / f"out{number}"
            child = start(out)
            wait_for(tmp_path / f".partial-{out.name}", out)
            time.sleep(share * duration)
            os.kill(child, 9)
            interrupted += not out.exists()
            assert not out.exists() or contents(out) == expected
            prepare(data, SETTINGS, out)
            assert contents(out) == expected
    assert interrupted
    assert not list(tmp_path.glob(".partial-*"))
