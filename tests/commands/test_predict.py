import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special

import lupi_jax
from tests.support import ROOT, files, simulate, write

LABELS = ["038", "041", "428"]


@pytest.fixture(scope="module")
def model(trained):
    return lupi_jax.load(trained)


def test_predictions_depend_on_the_stays_own_window_alone(model, tmp_path):
    tables = simulate(70, seed=1)
    expected = model.predict(tables, explain=2).set_index("stay_id")
    assert expected.index.tolist() == tables["stays"].stay_id.tolist()
    inside = tables["series"].query("hour < 6")
    for count in (1, 17, 70):
        stays = tables["stays"].sample(count, random_state=count).iloc[:, ::-1]
        series = inside[inside.stay_id.isin(stays.stay_id)].sample(frac=1, random_state=0)
        folder = write({"stays": stays, "series": series.melt(["stay_id", "hour"])}, tmp_path)
        for name in ("labels", "concepts", "notes"):
            (folder / f"{name}.csv.gz").write_text("never opened")
        found = model.predict(folder, explain=2).set_index("stay_id")
        pd.testing.assert_frame_equal(found, expected.loc[stays.stay_id], check_exact=True)


def test_probabilities_are_calibrated_and_explanations_name_the_right_drugs(model):
    tables = simulate(1000, seed=2)
    found = model.predict(tables, explain=1)
    truth = pd.crosstab(tables["labels"].stay_id, tables["labels"].label)
    np.testing.assert_allclose(found[LABELS].mean(), truth.sum() / 1000, atol=0.07)
    only_septic = found.stay_id.isin(truth.query("`038` > `041` + `428`").index)
    assert found.top_concept_1[only_septic].isin(["drug 0", "drug 1"]).mean() > 0.6


@pytest.mark.parametrize("count", [3, 1000])
def test_explanations_rank_the_members_mean_matching_above_the_usual(count, model):
    tables, network = simulate(20, seed=3), model.predictor
    [stays] = model.chunks(model.read(tables), np.arange(20))
    real = slice(len(model.concepts))
    logits = network.each(network.method.concept_logits, stays)[..., real].astype(float)
    usual = network.priors.concepts[real]
    order = np.argsort(usual / usual.sum() - special.softmax(logits, -1).mean(0))[:, :count]
    found = model.predict(tables, explain=count).filter(like="top_concept")
    assert found.to_numpy().tolist() == np.array(model.concepts)[order].tolist()


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_the_command_needs_only_a_copy_of_the_model_folder(
    name, trained, model, cohort, cli, tmp_path
):
    copy = shutil.copytree(trained / "model", tmp_path / "elsewhere")
    status, output = cli("predict", "--workdir", copy, "--data", cohort, "--out", tmp_path / name)
    assert status == 0 and "SIMULATED" in output
    found = (pd.read_csv if name.endswith("csv") else pd.read_parquet)(tmp_path / name)
    pd.testing.assert_frame_equal(found, model.predict(cohort), check_dtype=False)


@pytest.mark.parametrize("name", ["series.csv", "Labels.parquet"])
def test_an_input_is_never_the_output(name, trained, cohort, cli):
    before = files(cohort)
    assert cli("predict", "--workdir", trained, "--data", cohort, "--out", cohort / name)[0] == 2
    assert files(cohort) == before


def test_evaluate_leaves_out_the_patients_of_training(trained, cohort, tmp_path):
    own = json.loads((trained / "metrics.json").read_text())
    assert lupi_jax.evaluate(trained, cohort, tmp_path / "own") == own
    grown = {k: pd.concat([v, simulate(50, seed=3)[k]]) for k, v in simulate().items()}
    grown["stays"] = grown["stays"].drop(columns="fold")
    assert lupi_jax.evaluate(trained, grown, tmp_path / "grown")["stays"]["test"] == 80 + 50
    with pytest.raises(lupi_jax.InputError, match="is a workdir"):
        lupi_jax.evaluate(trained, cohort, trained)


def test_evaluate_reports_other_variables_and_stops_at_another_unit(trained, cli, tmp_path):
    tables = simulate(seed=4)
    tables["series"] = tables["series"].rename(columns={"sbp": "lactate"})
    command = ["evaluate", "--workdir", trained, "--data", tmp_path, "--out", tmp_path / "out"]
    write(tables, tmp_path)
    status, output = cli(*command)
    assert status == 0 and "never measured: sbp" in output and "not use: lactate" in output
    tables["series"]["temperature"] = tables["series"].temperature * 1.8 + 32
    write(tables, tmp_path)
    status, output = cli(*command)
    assert status == 2 and "another unit for temperature" in output


def test_an_export_runs_without_lupi_jax_at_any_batch_size(trained, model, cli, tmp_path):
    assert cli("export", "--workdir", trained, "--out", tmp_path / "model.jax")[0] == 0
    tables = simulate(7, seed=5)
    names = json.loads((tmp_path / "model.jax.json").read_text())
    hourly = tables["series"].query("hour < 6")[names["variables"]].to_numpy("f").reshape(7, 6, -1)
    stays = tables["stays"].assign(sex=lambda x: x.sex.map(names["categories"]["sex"].index))
    np.savez(tmp_path / "in.npz", hourly, stays[names["statics"]].to_numpy("f"))
    program = """
import sys, jax, numpy as np
call = jax.export.deserialize(bytearray(open("model.jax", "rb").read())).call
hourly, statics = np.load("in.npz").values()
np.save("out.npy", np.vstack([call(hourly[:1], statics[:1]), call(hourly[1:], statics[1:])]))
assert "lupi_jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    expected = model.predict(tables)[names["labels"]]
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-3)


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests" / "stored").glob("format*")), ids=lambda p: p.name
)
def test_a_stored_model_of_each_format_predicts_as_it_did(stored):
    expected = pd.read_csv(stored / "expected.csv")
    found = lupi_jax.load(stored).predict(stored / "cohort")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-3)


def test_newer_and_damaged_models_are_refused_by_name(trained, tmp_path):
    copy = shutil.copytree(trained / "model", tmp_path / "model")
    spoiled = bytearray((copy / "weights.npz").read_bytes())
    spoiled[spoiled.index(lupi_jax.load(copy).calibration.scale.tobytes())] ^= 1
    (copy / "weights.npz").write_bytes(spoiled)
    with pytest.raises(lupi_jax.InputError, match="damaged"):
        lupi_jax.load(tmp_path)
    (copy / "model.json").write_text('{"format": 2}')
    with pytest.raises(lupi_jax.InputError, match="model format 2"):
        lupi_jax.load(tmp_path)
