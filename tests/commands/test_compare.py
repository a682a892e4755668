import json

import jax
import numpy as np
import pytest

import lupi_jax
from lupi_jax.evaluation.scored import Scored
from tests.support import files, flags, simulate, tiny, write


def test_methods_share_splits_and_finished_runs_are_kept(cohort, trained, cli, tmp_path):
    command = ["compare", *flags(cohort), "--workdir", tmp_path, "--draws", 50]
    assert cli(*command, "--methods", "lupi")[0] == 0
    kept = files(tmp_path / "runs")
    status, output = cli(*command, "--methods", "lupi,no_pi,logistic")
    assert status == 0 and "Run 4 of 9" in output and "Run 3 of" not in output
    assert kept.items() <= files(tmp_path / "runs").items()

    result = json.loads((tmp_path / "compare.json").read_text())
    assert list(result["methods"]) == ["lupi", "no_pi", "logistic"]
    assert result["stays"]["test"] == 240 and result["differences"][0]["against"] == "no_pi"
    low, high = result["methods"]["lupi"]["intervals"]["all"]["macro_auc"]
    assert 0.85 < low < result["methods"]["lupi"]["all"]["macro_auc"] < high
    assert {path.suffix for path in (tmp_path / "tables").iterdir()} == {".csv", ".tex"}

    first = Scored.load(tmp_path / "runs" / "lupi-fold0-seed0-fraction1.0.npz")
    alone = lupi_jax.load(trained).predict(cohort).iloc[np.arange(240) // 2 % 3 == 0, 1:]
    np.testing.assert_array_equal(first.probabilities, alone)


def test_learning_curves_over_drawn_folds(cli, tmp_path):
    tables = simulate()
    del tables["stays"]["fold"]
    options = ["--methods", "logistic", "--folds", 2, "--fractions", "0.25,0.5", "--seeds", 2]
    data = write(tables, tmp_path / "data")
    assert cli("compare", *flags(data), "--workdir", tmp_path / "run", *options)[0] == 0
    runs = [Scored.load(path) for path in (tmp_path / "run" / "runs").glob("*.npz")]
    assert sorted(run.stays["train"] for run in runs) == [30] * 4 + [60] * 4 + [120] * 4


def test_runs_at_once_equal_runs_in_turn_and_other_folds_compile_nothing(cohort, tmp_path, caplog):
    options = {"methods": ["lupi"], "draws": 0}
    lupi_jax.compare(tiny({"data.test_fold": "0"}), tmp_path / "first", cohort, **options)
    with jax.log_compiles():
        config = tiny({"seed": 1, "training.at_once": 1})
        in_turn = lupi_jax.compare(config, tmp_path / "a", cohort, **options)
    assert "Compiling" not in caplog.text
    at_once = lupi_jax.compare(
        tiny({"seed": 1, "training.at_once": 3}), tmp_path / "b", cohort, **options
    )
    assert at_once["methods"]["lupi"]["all"] == pytest.approx(
        in_turn["methods"]["lupi"]["all"], abs=1e-3
    )
