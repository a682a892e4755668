import csv
import shutil
import subprocess

import pytest

from lupi_jax.evaluation.comparison import compare
from lupi_jax.evaluation.exports import write_tables
from tests.evaluation.made_up import HOSTILE, made_up_runs


@pytest.fixture(scope="module")
def comparison():
    signals = {"lupi": 1.2, "no_pi": 0.8, "oracle_teacher": 2.0}
    runs = made_up_runs(signals, fractions=(0.2, 1.0), labels=6, simulated=True)
    return compare([type(run)(**vars(run) | {"labels": HOSTILE}) for run in runs], draws=30)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_holds_the_figures_and_marks(comparison, tmp_path):
    write_tables(comparison, tmp_path)
    rows = {(x["method"], x["labels"], x["metric"]): x for x in read(tmp_path / "results.csv")}
    row, entry = rows["oracle_teacher", "rare", "auprc"], comparison["methods"]["oracle_teacher"]
    assert len(rows) == 3 * 3 * 4
    assert [float(row[x]) for x in ("value", "low", "high")] == pytest.approx(
        [entry["rare"]["auprc"], *entry["intervals"]["rare"]["auprc"]]
    )
    assert (row["upper_bound"], row["simulated"], row["seed_sd"]) == ("true", "true", "")
    assert len(read(tmp_path / "differences.csv")) == 3 * 3 * 4
    assert len(read(tmp_path / "learning_curves.csv")) == 3 * 2
    assert {x["baseline"] for x in read(tmp_path / "stays_to_match.csv")} == {"no_pi"}


def test_names_stay_text(comparison, tmp_path):
    write_tables(comparison, tmp_path)
    labels = [row["label"] for row in read(tmp_path / "per_label.csv")]
    assert not any(label.startswith("=") for label in labels)
    assert all(any(name in label for label in labels) for name in HOSTILE)
    latex = (tmp_path / "per_label.tex").read_text().replace(r"\allowbreak{}", "")
    assert r"\$\textbackslash{}frac\{a\$ \& 50\% \#\_\textasciicircum{}" in latex
    results = (tmp_path / "results_all.tex").read_text()
    assert "teacher (upper bound)" in results
    assert "Simulated" in results


def test_tables_of_an_earlier_comparison_do_not_linger(comparison, tmp_path):
    write_tables(comparison, tmp_path)
    write_tables(compare(made_up_runs({"lupi": 1.0}), draws=0), tmp_path)
    assert {path.stem.partition("_")[0] for path in tmp_path.iterdir()} == {"results", "per"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles(comparison, tmp_path):
    write_tables(comparison, tmp_path)
    inputs = "".join(rf"\input{{{path.name}}}" for path in sorted(tmp_path.glob("*.tex")))
    start = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(start + inputs + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
