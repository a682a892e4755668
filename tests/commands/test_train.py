import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

import lupi_jax
from lupi_jax.commands.inputs import training_cohort
from lupi_jax.commands.workdir import Claim, as_begun, default_workdir
from lupi_jax.data.splits import split_cohort
from lupi_jax.fitting.dataset import Dataset
from lupi_jax.fitting.runs import fit, plan_run
from lupi_jax.settings.config import Config
from lupi_jax.training import checkpoints
from lupi_jax.training.loop import Saving
from tests.support import ROOT, files, flags, simulate, tiny, weights, wide_run, write


def test_a_workdir_holds_the_documented_files(trained):
    assert {"config.json", "checkpoints", "model", "metrics.json", "report.html"} <= {
        path.name for path in trained.iterdir()
    }
    result = json.loads((trained / "metrics.json").read_text())
    assert (result["method"], result["simulated"]) == ("lupi", True)
    assert result["stays"] == {"train": 160, "validation": 0, "test": 80}
    assert result["common"]["macro_auc"] > 0.9
    assert result["common"]["micro_auc"] > 0.92 and result["common"]["micro_f1"] > 0.8
    assert result["rare"]["macro_auc"] is None
    event = Event.FromString(max((trained / "tensorboard").iterdir()).read_bytes()[12:-4])
    assert {"loss", "matching", "validation"} <= {value.tag for value in event.summary.value}


def test_nothing_about_test_stays_or_later_hours_reaches_the_model(trained, tmp_path):
    tables = simulate()
    test = tables["stays"].query("fold == 0").stay_id
    series = tables["series"]
    series.loc[series.stay_id.isin(test) | (series.hour >= 6), ["pulse", "sbp"]] *= 1.3
    series["only_in_test"] = np.where(series.stay_id.isin(test), series.sbp, np.nan)
    tables["stays"].loc[test.index, ["age", "sex"]] = 99, "other"
    for name, column in [("labels", "label"), ("concepts", "concept")]:
        tables[name].loc[tables[name].stay_id.isin(test), column] = "only in test"
    shuffled = {
        name: frame.sample(frac=1, random_state=0).iloc[:, ::-1] for name, frame in tables.items()
    }
    lupi_jax.train(tiny(), tmp_path / "run", write(shuffled, tmp_path / "data"))
    assert files(tmp_path / "run" / "model") == files(trained / "model")


def test_a_finished_run_is_left_alone_and_no_other_takes_its_workdir(
    trained, cohort, cli, tmp_path
):
    before = files(trained)
    assert cli(*flags(cohort), "--workdir", trained)[0] == 0
    status, output = cli(*flags(cohort, {"seed": 1}), "--workdir", trained)
    assert status == 2 and "seed was 0 and is now 1" in output
    status, output = cli("compare", *flags(cohort), "--workdir", trained)
    assert status == 2 and "command was 'train'" in output
    changed = simulate()
    changed["series"].loc[3, "pulse"] = 71.5
    status, output = cli(*flags(write(changed, tmp_path / "data")), "--workdir", trained)
    assert status == 2 and "data have changed" in output
    assert files(trained) == before


def test_a_run_begun_in_float32_goes_on_by_default_but_is_not_the_default_run(
    trained, cohort, cli, tmp_path
):
    assert default_workdir("train", Config()).name == "cohort-lupi-dc09d84b"  # As in 0.2.0.
    exact = {"model.precision": "float32"}
    assert default_workdir("train", tiny(exact)) != default_workdir("train", tiny())
    status, output = cli(*flags(cohort, exact), "--workdir", trained)
    assert status == 2 and "precision was 'auto'" in output

    record = shutil.copytree(trained, tmp_path / "run") / "config.json"
    record.write_text(record.read_text().replace('"precision": "auto"', '"precision": "float32"'))
    status, output = cli(*flags(cohort), "--workdir", record.parent)
    assert status == 0 and "holds this run, finished" in output


def test_a_float32_run_that_stored_nothing_does_not_decide_the_next_ones_precision(tmp_path):
    Claim(tmp_path, tiny({"model.precision": "float32"}), {"command": "train"}).take("digest")
    assert as_begun(tmp_path, tiny()).model.precision == "auto"
    (tmp_path / "checkpoints").mkdir()
    assert as_begun(tmp_path, tiny()).model.precision == "float32"


def test_a_folder_of_other_files_is_not_written_over(cohort, cli, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    status, output = cli(*flags(cohort), "--workdir", tmp_path)
    assert status == 2 and "report.html" in output
    assert files(tmp_path) == {"report.html": b"mine"}


def test_lost_outputs_are_rebuilt_from_the_checkpoint(trained, cohort, cli, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(copy / "model")
    status, output = cli(*flags(cohort), "--workdir", copy)
    assert status == 0 and "Resuming" in output and "Static features: age, sex." in output
    np.testing.assert_array_equal(weights(copy), weights(trained))


@pytest.mark.parametrize("parts", [["train", "validation", "test"], ["train"] * 3])
def test_a_given_split(parts, cli, tmp_path):
    tables = simulate()
    tables["stays"]["split"] = np.array(parts)[tables["stays"].pop("fold")]
    status, output = cli(*flags(write(tables, tmp_path / "data")), "--workdir", tmp_path / "run")
    result = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert status == 0
    assert result["stays"] == {part: 80 * parts.count(part) for part in result["stays"]}
    assert (
        ("nothing to evaluate" in output) == ("test" not in parts) == (not result["all"]["auprc"])
    )


@pytest.mark.parametrize(
    ("column", "values"),
    [("seen_on", "2024-01-31"), ("record", np.arange(240) + 700_000), ("flag", None)],
)
def test_a_leaking_static_stops_the_run_before_it_stores_anything(column, values, cli, tmp_path):
    tables = simulate()
    septic = tables["stays"].stay_id.isin(tables["labels"].query("label == '038'").stay_id)
    tables["stays"][column] = septic.astype(int) if values is None else values
    status, output = cli(*flags(write(tables, tmp_path / "data")), "--workdir", tmp_path / "run")
    assert status == 2 and column in output
    assert not files(tmp_path / "run")


def test_without_concepts_the_default_says_so_and_others_refuse(cli, tmp_path):
    tables = simulate()
    del tables["concepts"]
    data = write(tables, tmp_path / "data")
    status, output = cli(*flags(data, {"method": "mtl"}), "--workdir", tmp_path / "run")
    assert status == 2 and "needs privileged information" in output
    status, output = cli(*flags(data), "--workdir", tmp_path / "run")
    assert status == 0 and "without privileged information" in output


@pytest.mark.parametrize("method", ["lupi", "logistic", "lightgbm"])
def test_a_cohort_of_one_patient_trains(method, tmp_path):
    tables = {name: frame.head(3) for name, frame in simulate().items()}
    ids = tables["stays"].stay_id[:2]
    tables = {name: frame[frame.stay_id.isin(ids)] for name, frame in tables.items()}
    tables["stays"] = tables["stays"].drop(columns="fold")
    tables["labels"] = pd.DataFrame({"stay_id": ids[:1], "label": "038"})
    lupi_jax.train(tiny({"method": method}), tmp_path, tables)
    assert lupi_jax.load(tmp_path).predict(tables)["038"].between(0, 1).all()


def test_a_stored_checkpoint_of_format_1_resumes_to_the_stored_model(tmp_path):
    stored, tables = ROOT / "tests" / "stored" / "format1", simulate()
    tables["labels"] = tables["labels"].query("label != '041'")
    config = tiny({"model.random_features": 16})
    cohort = training_cohort(config, tables)
    run = plan_run(Dataset(cohort, split_cohort(cohort, config.data), config), config)
    before = files(shutil.copytree(stored / "checkpoints", tmp_path / "checkpoints"))
    [fitted] = fit([run], Saving(tmp_path / "checkpoints", 0))
    assert files(tmp_path / "checkpoints") == before
    expected = lupi_jax.load(stored).predictor.members
    jax.tree.map(np.testing.assert_array_equal, fitted.model.predictor.members, expected)


@pytest.mark.parametrize("number", range(1, checkpoints.FORMAT + 1))
def test_a_run_stopped_halfway_in_each_checkpoint_format_ends_as_an_unbroken_one(
    number, tmp_path, caplog
):
    stored = shutil.copytree(ROOT / "tests" / "stored" / f"halfway{number}", tmp_path / "stored")
    with caplog.at_level("INFO"):
        [resumed] = fit([wide_run()], Saving(stored, 1e9))
    assert "Resuming from step 20" in caplog.text
    [unbroken] = fit([wide_run()])
    found, expected = (x.scored().probabilities for x in (resumed, unbroken))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_long_run_alone_pads_its_concepts_less_and_resumes_a_wider_checkpoint(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("lupi_jax.fitting.networks.LONG_RUN", 1)
    changes = {"model.refine": False, "model.precision": "float32", "data.min_concept_stays": 1}
    tables, config = simulate(), tiny(changes | {"training.members": 1})
    tables["concepts"]["concept"] = (np.arange(len(tables["concepts"])) % 140).astype(str)
    cohort = training_cohort(config, tables)
    dataset = Dataset(cohort, split_cohort(cohort, config.data), config)
    wide, tight = (plan_run(dataset, config, alone=alone) for alone in (False, True))
    assert [len(run.priors.concepts) for run in (wide, tight)] == [176, 144]

    with monkeypatch.context() as earlier:
        earlier.setattr(checkpoints, "FORMAT", 2)
        [unbroken] = fit([wide], Saving(tmp_path, 0))
    shutil.rmtree(tmp_path / str(wide.steps))
    with caplog.at_level("INFO"):
        [resumed] = fit([tight], Saving(tmp_path, 1e9))
    assert "Resuming" in caplog.text
    found, expected = (x.scored().probabilities for x in (resumed, unbroken))
    np.testing.assert_allclose(found, expected, atol=1e-4)
