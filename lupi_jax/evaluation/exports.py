"""compare.json as CSV for analysis and as LaTeX for a paper."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lupi_jax.evaluation.metrics import BLOCKS, METRICS, SIMULATED, UPPER_BOUND, marked
from lupi_jax.evaluation.sheets import Cell, Sheet, differences_sheet, labels_sheet, methods_sheet
from lupi_jax.files import write_text
from lupi_jax.tables import write_table

Rows = Iterator[dict[str, Any]]

# Braces keep [ and * from being read as options of the \\ before them.
_LATEX = str.maketrans(
    {x: "\\" + x for x in "&%$#_{}"}
    | {x: "{" + x + "}" for x in "[]*`"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {chr(code): " " for code in (*range(32), 127)}
)


def _ends(interval: list[float] | None, prefix: str = "") -> dict[str, float | None]:
    return dict(zip((f"{prefix}low", f"{prefix}high"), interval or (None, None), strict=True))


def _estimates(entry: dict[str, Any]) -> Rows:
    for block in BLOCKS:
        for metric in METRICS:
            row = {"labels": block, "metric": metric, "value": entry[block][metric]}
            yield row | _ends(entry["intervals"][block][metric])


def _who(comparison: dict[str, Any], method: str) -> dict[str, Any]:
    return {"method": method, "upper_bound": comparison["methods"][method]["upper_bound"]}


def _results(comparison: dict[str, Any]) -> Rows:
    for method, entry in comparison["methods"].items():
        for row in _estimates(entry):
            spread = entry["seed_sd"][row["labels"]][row["metric"]]
            yield _who(comparison, method) | row | {"seed_sd": spread}


def _differences(comparison: dict[str, Any]) -> Rows:
    for pair in comparison["differences"]:
        teacher = comparison["methods"][pair["against"]]["upper_bound"]
        against = {"against": pair["against"], "against_upper_bound": teacher}
        yield from (_who(comparison, pair["method"]) | against | row for row in _estimates(pair))


def _labels(comparison: dict[str, Any]) -> Rows:
    for label, entry in comparison["labels"].items():
        facts = {key: entry[key] for key in ("group", "prevalence", "test_positives", "gain")}
        aucs = {
            marked(f"auc_{method}", comparison["methods"][method]["upper_bound"]): auc
            for method, auc in entry["auc"].items()
        }
        yield {"label": label} | facts | _ends(entry["gain_interval"], "gain_") | aucs


def _learning_curves(comparison: dict[str, Any]) -> Rows:
    for method, curve in (comparison["learning_curves"] or {}).get("methods", {}).items():
        for point, fraction in enumerate(curve["fractions"]):
            size = {"fraction": fraction, "stays": curve["stays"][point]}
            aucs = {f"macro_auc_{block}": curve[block][point] for block in BLOCKS}
            yield _who(comparison, method) | size | aucs


def _stays_to_match(comparison: dict[str, Any]) -> Rows:
    for target, methods in (comparison["learning_curves"] or {}).get("stays_to_match", {}).items():
        for method, blocks in methods.items():
            for block, match in blocks.items():
                yield _who(comparison, method) | {"baseline": target, "labels": block} | match


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_figures(text: str) -> str:
    """Text that holds only figures, with true minus signs."""
    return _latex_text(text).replace("-", "$-$")


def _latex_row(row: list[Cell]) -> str:
    cells = [r"\raggedright " + _latex_text(row[0].text).replace(r"\_", r"\_\allowbreak{}")]
    for cell in row[1:]:
        text = _latex_figures(cell.text)
        text = rf"\textbf{{{text}}}" if cell.strong else text
        if cell.interval:
            lines = rf"{text}\\[-2pt]\scriptsize {_latex_figures(cell.interval)}"
            text = r"\begin{tabular}[t]{@{}r@{}}" + lines + r"\end{tabular}"
        cells.append(text)
    return " & ".join(cells) + r" \\"


def _latex(sheet: Sheet, simulated: bool, *, long: bool = False) -> str:
    texts = [*sheet.header, *(row[0].text for row in sheet.rows)]
    teacher = any(marked("", upper_bound=True) in text for text in texts)
    caption = " ".join([*[SIMULATED] * simulated, sheet.caption, *[UPPER_BOUND] * teacher])
    caption = rf"\caption{{{_latex_text(caption)}}}"
    columns = r"{@{}p{0.2\linewidth}" + "r" * (len(sheet.header) - 1) + "@{}}"
    compact = r"\footnotesize\setlength{\tabcolsep}{3pt}"
    header = [r"\toprule", " & ".join(map(_latex_text, sheet.header)) + r" \\", r"\midrule"]
    body = [*map(_latex_row, sheet.rows), r"\bottomrule"]
    if long:
        start = [r"\begingroup" + compact, r"\begin{longtable}" + columns]
        header = [caption + r" \\", *header, r"\endfirsthead", *header, r"\endhead"]
        end = [r"\end{longtable}", r"\endgroup"]
    else:
        start = [
            r"\begin{table}\centering" + compact,
            caption,
            r"\smallskip\begin{tabular}" + columns,
        ]
        end = [r"\end{tabular}", r"\end{table}"]
    return "\n".join(
        [r"% Needs \usepackage{booktabs,longtable}.", *start, *header, *body, *end, ""]
    )


def write_tables(comparison: dict[str, Any], folder: Path) -> None:
    """Writes the CSV and LaTeX files that docs/evaluation.md lists.

    A table with no rows is not written, and one left by an earlier comparison is removed.
    """
    simulated = comparison["simulated"]
    for name, rows_of in {
        "results": _results,
        "differences": _differences,
        "per_label": _labels,
        "learning_curves": _learning_curves,
        "stays_to_match": _stays_to_match,
    }.items():
        if rows := [row | {"simulated": simulated} for row in rows_of(comparison)]:
            write_table(folder / f"{name}.csv", pa.Table.from_pylist(rows))
        else:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    sheets = {"per_label": labels_sheet(comparison)}
    for block in BLOCKS:
        sheets[f"results_{block}"] = methods_sheet(comparison, block)
        sheets[f"differences_{block}"] = differences_sheet(comparison, block)
    for name, sheet in sheets.items():
        if sheet.rows:
            text = _latex(sheet, simulated, long=not name.startswith("results"))
            write_text(folder / f"{name}.tex", text)
        else:
            (folder / f"{name}.tex").unlink(missing_ok=True)
