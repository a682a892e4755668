import numpy as np
import pandas as pd
import pytest

import lupi_jax
from lupi_jax.data.vectors import read_vectors
from lupi_jax.model.export import export
from tests.support import files, flags, simulate, tiny, write


@pytest.fixture(scope="module")
def without_041(tmp_path_factory):
    tables, workdir = simulate(), tmp_path_factory.mktemp("without")
    tables["labels"] = tables["labels"].query("label != '041'")
    lupi_jax.train(tiny(), workdir, tables)
    return workdir


@pytest.mark.parametrize("with_concepts", [True, False])
def test_a_new_label_is_learned_and_the_old_ones_do_not_move(
    with_concepts, without_041, cli, tmp_path
):
    tables, before = simulate(60, seed=1), files(without_041)
    tables["stays"] = tables["stays"].drop(columns="fold")
    if not with_concepts:
        del tables["concepts"]
    data, out = write(tables, tmp_path / "cases"), tmp_path / "adapted"
    status, output = cli("adapt", "--workdir", without_041, "--data", data, "--out", out)
    assert status == 0 and "from 60 stays: 041" in output
    assert files(without_041) == before

    fresh = simulate(300, seed=2)
    old, new = (lupi_jax.load(workdir).predict(fresh) for workdir in (without_041, out))
    pd.testing.assert_frame_equal(new[old.columns], old, check_exact=True)
    assert lupi_jax.evaluate(out, fresh)["labels"]["041"]["auc"] > 0.85
    assert new["041"].mean() == pytest.approx(0.25, abs=0.12)
    assert lupi_jax.evaluate(out, data)["stays"]["test"] == 0
    assert export(lupi_jax.load(out), tmp_path / "model.jax").exists()


def test_adapt_says_why_it_cannot(without_041, trained, cohort, tmp_path):
    with pytest.raises(lupi_jax.InputError, match="no label that is new"):
        lupi_jax.adapt(trained, cohort, tmp_path)
    with pytest.raises(lupi_jax.InputError, match="holds the model to adapt"):
        lupi_jax.adapt(without_041, cohort, without_041)
    with pytest.raises(lupi_jax.InputError, match="another config"):
        lupi_jax.adapt(without_041, cohort, trained)
    tables = simulate(20, seed=1)
    tables["labels"] = tables["stays"][["stay_id"]].assign(label="new")
    with pytest.raises(lupi_jax.InputError, match="Add stays that do not have it"):
        lupi_jax.adapt(without_041, tables, tmp_path)


def test_vectors_from_an_outside_corpus_start_a_training_run(cohort, cli, tmp_path):
    corpus = write({"concepts": simulate(400, seed=9)["concepts"]}, tmp_path / "corpus")
    out = tmp_path / "vectors.bin"
    assert cli("embed", "--data", corpus, "--out", out, "--config.model.width=12")[0] == 0
    vectors, found = read_vectors(out, [f"drug {c}" for c in range(6)])
    assert found.all() and vectors.shape == (6, 12)
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert (unit @ unit.T - 2 * np.eye(6)).argmax(1).tolist() == [1, 0, 3, 2, 5, 4]
    status, output = cli(*flags(cohort, {"model.embeddings": out}), "--workdir", tmp_path / "run")
    assert status == 0 and "covers 6 of 6" in output


def test_embed_leaves_out_a_cohorts_test_stays(cohort, cli, tmp_path):
    status, output = cli("embed", "--data", cohort, "--out", tmp_path / "vectors.txt")
    assert status == 0 and "160 training stays of 240" in output
