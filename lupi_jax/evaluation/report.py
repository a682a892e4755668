"""The report: one HTML file with no script and no link to anything, and only aggregates in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from lupi_jax import __version__
from lupi_jax.evaluation import findings, plots, sheets
from lupi_jax.evaluation.diagnostics import SMALLEST_GROUP, reliability, subgroups
from lupi_jax.evaluation.grid import Grid
from lupi_jax.evaluation.metrics import METRICS, SIMULATED, UPPER_BOUND, coverage, shown
from lupi_jax.evaluation.scored import Scored
from lupi_jax.files import write_text

Curves = Mapping[str, Mapping[str, Sequence[float]]]


def _run_answer(result: dict[str, Any]) -> dict[str, Any]:
    (name,) = sheets.featured(result).values()
    overall = result["all"]
    headline = f"{name} reaches a macro AUC of {shown(overall['macro_auc'])}."
    if overall["macro_auc"] is None:
        headline = "No label has both classes among the test stays, so there is no macro AUC."
    return {
        "headline": headline,
        "sentences": [
            f"Measured on {findings.counted(result['stays']['test'], 'test stay')}. Macro AUC "
            f"covers {coverage(overall)} labels; chance is 0.5.",
            "One run cannot show whether privileged information helps. The compare command can.",
        ],
        "tiles": [(shown(overall[metric]), title, "", "") for metric, title in METRICS.items()],
        "results": {"": [sheets.run_sheet(result)]},
    }


def _comparison_answer(result: dict[str, Any]) -> dict[str, Any]:
    headline, sentences = findings.findings(result)
    blocks = findings.distinct_blocks(next(iter(result["methods"].values())))
    tiles = []
    if main := findings.main_difference(result):
        for block in blocks:
            gain, interval = main[block]["macro_auc"], main["intervals"][block]["macro_auc"]
            notes = findings.span(interval, "+.3f"), findings.verdict(interval)
            tiles.append((shown(gain, "+.3f"), f"gain in macro AUC, {block} labels", *notes))
    answer = {
        "headline": headline,
        "sentences": [*sentences, findings.scope(result)],
        "tiles": tiles,
        "methods_figure": plots.svg(plots.methods_figure(result)),
        "results": {
            f"{block.capitalize()} labels": [
                sheets.methods_sheet(result, block),
                sheets.differences_sheet(result, block),
            ]
            for block in blocks
        },
    }
    if curves := result["learning_curves"]:
        answer["learning"] = {
            "figure": plots.svg(plots.learning_figure(result)),
            "labels_scored": curves["labels_scored"]["all"],
            "sheets": {x: sheets.matching_sheet(result, x) for x in curves["stays_to_match"]},
        }
    return answer


def _diagnostics(runs: Sequence[Scored], result: dict[str, Any]) -> dict[str, Any]:
    grid = Grid(runs)
    methods = {name: grid.seeds(method) for method, name in sheets.featured(result).items()}
    sections: dict[str, Any] = {}
    if any(run.sex is not None or run.age is not None for run in runs):
        sections["subgroups"] = subgroups(methods)
    if len(grid.patients) >= SMALLEST_GROUP:
        fits = {name: reliability(seeds) for name, seeds in methods.items()}
        sections["calibration"] = {
            "figure": plots.svg(plots.calibration_figure(fits)),
            "fits": fits,
        }
    return sections


def _training(curves: Curves, result: dict[str, Any]) -> str | None:
    """Every term of the first featured method, and the loss of each other."""
    first = next(iter(sheets.featured(result)))
    name = findings.names(result) if "methods" in result else {}
    panels = {}
    for method in sorted(curves, key=lambda method: method != first):
        for term, values in curves[method].items():
            if len(values) and term != "epoch" and (method == first or term == "loss"):
                owner = f"{name.get(method, method)}\n" if len(curves) > 1 else ""
                panels[owner + term.replace("_", " ")] = curves[method]["epoch"], values
    return plots.svg(plots.training_figure(panels)) if panels else None


def write_report(
    path: Path,
    *,
    runs: Sequence[Scored],
    result: dict[str, Any],
    account: Mapping[str, Any],
    curves: Curves,
    concepts: Mapping[str, Sequence[str]],
    statics: Sequence[str],
) -> None:
    """Writes the report of a run or a comparison. A section with nothing to show is left out.

    Args:
        path: The HTML file.
        runs: What `result` was computed from.
        result: The contents of metrics.json or compare.json.
        account: The cohort's account.json, or as much of it as there is.
        curves: Per method, "epoch", "loss" and any other terms, with a value per epoch.
        concepts: Per label, the concepts most tied to it.
        statics: The names of the static features used.
    """
    comparison = "methods" in result
    with plots.styled():
        page: dict[str, Any] = {"training": _training(curves, result)}
        if result["stays"]["test"]:
            page |= _comparison_answer(result) if comparison else _run_answer(result)
            page |= _diagnostics(runs, result)
            page["labels_figure"] = plots.svg(plots.labels_figure(result))
        else:
            page["headline"] = findings.NO_TEST_STAYS
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lupi_jax.evaluation", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shown"] = shown
    html = environment.get_template("report.html").render(
        page,
        kind="Comparison" if comparison else "Run",
        simulated=SIMULATED if result["simulated"] or account.get("simulated") else None,
        upper_bound=UPPER_BOUND if any(run.upper_bound for run in runs) else None,
        stays=result["stays"],
        folds=len(result.get("folds", ())),
        labels=sheets.labels_sheet(result, concepts),
        concepts=bool(concepts),
        account=account,
        statics=statics,
        smallest_group=SMALLEST_GROUP,
        version=__version__,
    )
    write_text(path, html)
