"""Results laid out as tables of text, which the report and the LaTeX export both print."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lupi_jax.evaluation.findings import main_difference, names, needed_stays, span, verdict
from lupi_jax.evaluation.metrics import BLOCKS, METRICS, coverage, marked, shown


class Cell(NamedTuple):
    """A value, the interval that goes with it, and whether it stands out."""

    text: str
    interval: str = ""
    strong: bool = False


class Sheet(NamedTuple):
    """A table whose first column names the rows."""

    caption: str
    header: list[str]
    rows: list[list[Cell]]


def _difference(value: float | None, interval: list[float] | None) -> Cell:
    clear = verdict(interval) in ("ahead", "behind")
    return Cell(shown(value, "+.3f"), span(interval, "+.3f"), clear)


def run_sheet(result: dict[str, Any]) -> Sheet:
    """metrics.json, a row per block."""
    return Sheet(
        "Common labels are positive in at least 1% of training stays. A label with one class "
        "among the test stays has no AUC and is left out of the macro average.",
        ["labels", *METRICS.values(), "macro AUC covers"],
        [
            [
                Cell(block),
                *(Cell(shown(result[block][metric])) for metric in METRICS),
                Cell(f"{coverage(result[block])} labels"),
            ]
            for block in BLOCKS
        ],
    )


def methods_sheet(comparison: dict[str, Any], block: str) -> Sheet:
    """One block's four metrics, a row per method, as in the paper's Tables 2 to 4."""
    methods = comparison["methods"]
    usable = [entry[block] for entry in methods.values() if not entry["upper_bound"]]
    best = {metric: max((x[metric] or 0 for x in usable), default=0) for metric in METRICS}
    rows = []
    for method, name in names(comparison).items():
        values, intervals = methods[method][block], methods[method]["intervals"][block]
        cells = [
            Cell(shown(values[metric]), span(intervals[metric]), values[metric] == top > 0)
            for metric, top in best.items()
        ]
        rows.append([Cell(name), *cells])
    return Sheet(
        f"{block.capitalize()} labels, with {comparison['bootstrap']['level']:.0%} bootstrap "
        f"intervals by patient. Macro AUC covers {coverage(next(iter(methods.values()))[block])} "
        "labels. Bold is the best that is not an upper bound.",
        ["method", *METRICS.values()],
        rows,
    )


def differences_sheet(comparison: dict[str, Any], block: str) -> Sheet:
    """One block's paired differences, a row per pair of methods."""
    name = names(comparison)
    return Sheet(
        f"Differences on {block} labels, with {comparison['bootstrap']['level']:.0%} paired "
        "bootstrap intervals by patient. Bold intervals exclude zero.",
        ["difference", *METRICS.values()],
        [
            [
                Cell(f"{name[pair['method']]} minus {name[pair['against']]}"),
                *(_difference(pair[block][x], pair["intervals"][block][x]) for x in METRICS),
            ]
            for pair in comparison["differences"]
        ],
    )


def matching_sheet(comparison: dict[str, Any], target: str) -> Sheet:
    """The training stays that each method needs to match one baseline."""
    curves = comparison["learning_curves"]
    stays, matches = curves["methods"][target]["stays"][-1], curves["stays_to_match"][target]
    return Sheet(
        f"Training stays needed to match the macro AUC of {target} trained on {stays:,.0f}.",
        ["method", *(f"{block} labels" for block in BLOCKS)],
        [
            [Cell(name), *(Cell(needed_stays(matches[method][x], stays)) for x in BLOCKS)]
            for method, name in names(comparison).items()
            if method in matches
        ],
    )


def featured(result: dict[str, Any]) -> dict[str, str]:
    """The one or two methods that get a closer look, with their names for people."""
    if "methods" not in result:
        return {result["method"]: marked(result["method"], result["upper_bound"])}
    name = names(result)
    if main := main_difference(result):
        return {method: name[method] for method in (main["method"], main["against"])}
    method = result["reference"] or next(iter(name))
    return {method: name[method]}


def auc_by_label(result: dict[str, Any], method: str) -> dict[str, float | None]:
    """One method's AUC of each label, from metrics.json or compare.json."""
    return {
        label: entry["auc"][method] if "methods" in result else entry["auc"]
        for label, entry in result["labels"].items()
    }


def labels_sheet(
    result: dict[str, Any], concepts: Mapping[str, Sequence[str]] | None = None
) -> Sheet:
    """A row per label, the most frequent first, from metrics.json or compare.json."""
    methods = featured(result)
    aucs = [auc_by_label(result, method) for method in methods]
    header = ["label", "prevalence", "test cases", *(f"AUC, {x}" for x in methods.values())]
    rows = []
    for label, entry in sorted(result["labels"].items(), key=lambda x: -x[1]["prevalence"]):
        row = [
            Cell(label),
            Cell(f"{entry['prevalence']:.2%}"),
            Cell(f"{entry['test_positives']:,}"),
        ]
        row += [Cell(shown(auc[label])) for auc in aucs]
        if len(methods) > 1:
            row.append(_difference(entry["gain"], entry["gain_interval"]))
        if concepts:
            row.append(Cell("; ".join(concepts.get(label, ()))))
        rows.append(row)
    caption = "Each label. Prevalence is among training stays."
    if len(methods) > 1:
        header.append("gain")
        caption += (
            " Labels with few cases have no interval. Bold intervals exclude zero; they are not "
            "corrected for the number of labels, so some do by chance."
        )
    return Sheet(caption, header + ["concepts most tied to it"] * bool(concepts), rows)
