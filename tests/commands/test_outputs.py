import shutil

import pytest

from lupi_jax.commands.outputs import check_output
from lupi_jax.data.sources.simulation import simulated_database
from lupi_jax.errors import InputError
from lupi_jax.model import folder
from tests.support import files


def test_what_may_be_written_beside_inputs(tmp_path):
    for name in "cohort/scores.csv", "raw/icu/stays.csv", "run/scores.csv", "far.csv", "terms.csv":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "cohort/series.csv").symlink_to(tmp_path / "far.csv")
    (tmp_path / "link").symlink_to(tmp_path / "cohort")
    inputs = {"workdir": tmp_path / "run", "cohort": tmp_path / "cohort"}
    inputs["sources"] = [tmp_path / "raw", tmp_path / "terms.csv"]
    for name in "cohort/scores.csv", "raw/new.csv", "run/scores.csv", "labels.csv":
        check_output(tmp_path / name, **inputs)
    refused = "raw far.csv terms.csv link/Labels.parquet raw/icu/stays.csv run/model/new.csv"
    for name in refused.split():
        with pytest.raises(InputError, match=name):
            check_output(tmp_path / name, **inputs)


def test_no_command_writes_over_what_it_reads(trained, cohort, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {"run": trained, "cohort": cohort, "raw": simulated_database()}.items():
        shutil.copytree(source, name)
    (tmp_path / "terms.csv").write_text("concept,term\nflu,influenza\n")
    before, loads, load = files(tmp_path), [], folder.load
    monkeypatch.setattr(folder, "load", lambda workdir: loads.append(workdir) or load(workdir))
    for command in [
        "predict --workdir run --config mimic --data raw --out raw/PATIENTS.csv.gz",
        "embed --data cohort --out cohort/concepts.csv",
        "embed --data cohort --config.text.terms=terms.csv --out terms.csv",
        "export --workdir run --out run/metrics",
        "export --workdir run/model --out run/model/weights.npz",
    ]:
        status, output = cli(*command.split())
        assert status == 2 and "would overwrite" in output, command
    assert files(tmp_path) == before and len(loads) == 3
