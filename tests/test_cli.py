import io
import json
import subprocess
import sys

import pytest

import lupi_jax
from lupi_jax.arguments import parse
from lupi_jax.cli import main
from lupi_jax.settings.config import freeze
from lupi_jax.settings.files import configure, packaged_configs
from lupi_jax.settings.reference import reference
from tests.support import ROOT


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("trian --config mimic", "Did you mean train?"),
        ("configs/mimic.py", "Did you mean --config configs/mimic.py?"),
        ("--config mimic --workdri w", "Did you mean --workdir?"),
        ("train --config mimic extra", "does not take extra"),
        ("--config mimic --seed 1", "Did you mean --config.seed?"),
        ("--config mimc", "Did you mean mimic?"),
        ("--config mimic --config.data.rot=x", "Did you mean data.root?"),
        ("--config mimic --config.learning_rate=1", "Did you mean training.learning_rate?"),
        ("--config mimic --config.method=lupy", "Did you mean lupi?"),
        ("--config mimic --config.training.epochs=1e3", "a whole number"),
        ("--config mimic --config.training.epochs=0", "must be from 1"),
        ("--config mimic --config.training.learning_rate=nan", "must be from 0"),
        ("--config mimic --config.model.mixup", "needs a value"),
        ("--config mimic --flagfile=run.flags", "Flag files are not supported"),
        ("--config mimic --config.data.root=", "is empty"),
        ("--config mimic --config.data.root=/no/such/folder", "is not a folder"),
        ("--config mimic --coordinator 127.0.0.1:1", "go together"),
        ("--config cohort", "--config.data.root=DIR"),
        ("compare --config mimic --methods lupi,logistc", "Did you mean logistic?"),
        ("compare --config mimic --fractions 0,2", "at most 1"),
        ("predict --workdir w", "needs --data and --out"),
        ("predict --workdir w --data d --out f.csv", "holds no trained model"),
        ("predict --workdir w --data d --out f.csv --config.seed=1", "cannot be set"),
        ("", "Name a config"),
    ],
)
def test_a_mistake_is_an_error_that_says_what_to_do(argv, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output = cli(*argv.split())
    assert status == 2 and message in output
    assert not list(tmp_path.iterdir())


def test_overrides_are_typed_and_may_stand_anywhere():
    argv = "--config.model.mixup false --config mimic compare --config.data.ignore=a,b "
    args = parse((argv + "--config.data.test_fold=3 --config.text.semantic_types=()").split())
    config = configure(args.config, args.overrides)
    assert (args.command, config.data.source, config.model.mixup) == ("compare", "mimic3", False)
    assert (config.data.ignore, config.data.test_fold) == (("a", "b"), "3")
    assert config.text.semantic_types == ()


def test_a_fault_in_a_config_file_names_its_line(cli, tmp_path):
    text = (ROOT / "configs" / "cohort.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("    return", "    config.sed = 1\n    return"))
    status, output = cli("--config", tmp_path / "mine.py")
    assert status == 2 and "mine.py, line 10" in output and "seed" in output


def test_every_packaged_config_is_valid_and_editable():
    assert list(packaged_configs()) == ["cohort", "eicu", "meds", "mimic", "mimic4", "mimic_paper"]
    for name in packaged_configs():
        config = lupi_jax.load_config(name)
        config.data.test_fold, config.data.ignore = 2, ["age"]
        assert freeze(config).data.test_fold == "2"


def test_the_config_reference_is_current():
    assert (ROOT / "docs" / "config.md").read_text() == reference()


def test_help_loads_nothing_heavy():
    program = "import sys, lupi_jax.cli; assert not {'jax', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
    output = subprocess.check_output([sys.executable, ROOT / "run.py", "--version"], text=True)
    assert output == f"lupi-jax {lupi_jax.__version__}\n"


def test_the_main_job_without_data_is_simulated_and_says_so(cli, tmp_path):
    quick = [
        "--config.training.epochs=2",
        "--config.training.members=1",
        "--config.training.devices=1",
    ]
    status, output = cli("--config", ROOT / "configs/mimic_paper.py", *quick, "--workdir", tmp_path)
    assert status == 0 and "SIMULATED" in output
    assert "mimic_paper.py --config.data.root=" in output
    assert json.loads((tmp_path / "metrics.json").read_text())["simulated"]
    model = lupi_jax.load(tmp_path)
    assert model.simulated and model.method == "paper"
    assert model.concepts and not any(name.startswith("drug:") for name in model.concepts)


def test_a_model_of_mimic3_is_evaluated_on_raw_mimic4(real_data, cli, tmp_path):
    quick = ["--config.training.members=1", "--config.training.devices=1", "--workdir", tmp_path]
    assert (
        cli("--config", "mimic", f"--config.data.root={real_data / 'mimic3-demo'}", *quick)[0] == 0
    )
    own = json.loads((tmp_path / "metrics.json").read_text())
    assert not own["simulated"] and sum(own["stays"].values()) == 128
    elsewhere = ["--config", "mimic4", "--data", real_data / "mimic4-demo", "--workdir", tmp_path]
    status, output = cli("evaluate", *elsewhere, "--out", tmp_path / "mimic4")
    assert status == 0 and "heart_rate" in output
    result = json.loads((tmp_path / "mimic4" / "metrics.json").read_text())
    assert result["stays"]["test"] == 128 and result["all"]["macro_auc"] > 0.5


def test_a_terminal_that_lacks_a_letter_gets_its_escape(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["settings"]) == 0
    assert b"Eq. 7's \\u03bb" in sys.stdout.buffer.getvalue()
