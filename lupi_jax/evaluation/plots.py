"""The figures. Margins are set by hand, since automatic layout would double the drawing time."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from lupi_jax.evaluation.diagnostics import Reliability
from lupi_jax.evaluation.findings import distinct_blocks, main_difference, names, scope
from lupi_jax.evaluation.learning_curves import WITHOUT_PI
from lupi_jax.evaluation.metrics import SIMULATED, shown
from lupi_jax.evaluation.sheets import auc_by_label, featured
from lupi_jax.files import atomic

_INK, _MUTED, _FAINT, _ACCENT, _WARM = "#1c2733", "#5d6b79", "#a9b4bf", "#0b7a75", "#b8560f"
_LINES = (_ACCENT, _WARM, "#3a5ba0", "#8a4f9e", _INK)
_WIDTH = 9.6  # Inches, like all lengths here.
_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is a name.
    "svg.fonttype": "none",
    "svg.hashsalt": "lupi_jax",
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e9edf0",
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "legend.frameon": False,
    "lines.markersize": 5,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Figures must be made and saved inside this. The user's own settings return afterwards."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser has its own fonts.
        yield


def svg(figure: Figure) -> str:
    """The figure as an element to put in HTML."""
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return "<svg" + text.getvalue().partition("<svg")[2]


def _panels(
    count: int,
    height: float,
    *,
    width: float = _WIDTH,
    left: float = 0.8,
    right: float = 0.2,
    top: float = 0.35,
    gap: float = 0.7,
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, each `height` tall, in rows of up to four."""
    rows = math.ceil(count / 4)
    columns = math.ceil(count / rows)
    across = (width - left - right - gap * (columns - 1)) / columns
    total = top + rows * height + (rows - 1) * 1.05 + 0.55
    figure, panels = Figure(figsize=(width, total)), []
    for row, column in (divmod(panel, columns) for panel in range(count)):
        x, y = left + column * (across + gap), total - top - height - row * (height + 1.05)
        axes = figure.add_axes((x / width, y / total, across / width, height / total))
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        panels.append(axes)
    return figure, panels


def _percent_ticks(axis: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 3)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))


def methods_figure(comparison: dict[str, Any], top: float = 0.35) -> Figure:
    """Each method's macro AUC with its interval, on common and on rare labels."""
    methods, name = comparison["methods"], names(comparison)
    first = next(iter(methods.values()))
    blocks = distinct_blocks(first)[-2:]
    left = min(0.3 + 0.078 * max(map(len, name.values())), 4)
    figure, panels = _panels(
        len(blocks), 0.29 * len(name) + 0.2, left=left, right=0.7, top=top, gap=1
    )
    for axes, block in zip(panels, blocks, strict=True):
        for row, method in enumerate(name):
            entry = methods[method]
            value, interval = entry[block]["macro_auc"], entry["intervals"][block]["macro_auc"]
            color = {comparison["baseline"]: _WARM, comparison["reference"]: _ACCENT}.get(method)
            if interval:
                axes.plot(interval, [row, row], color=color or _FAINT, linewidth=2)
            if value is not None:
                face = "white" if entry["upper_bound"] else None
                axes.plot(value, row, "o", color=color or _MUTED, markerfacecolor=face, ms=6.5)
                if method == comparison["baseline"]:
                    axes.axvline(value, color=_WARM, linewidth=0.8, linestyle=":")
            beside = axes.get_yaxis_transform()
            axes.text(1.02, row, shown(value), transform=beside, va="center", color=color or _MUTED)
        axes.set_yticks(range(len(name)), name.values() if axes is panels[0] else [""] * len(name))
        axes.tick_params(axis="y", labelcolor=_INK, pad=8)
        axes.spines.left.set_visible(False)
        title = f"{block.capitalize()} labels ({first[block]['labels_scored']:,})"
        axes.set(ylim=(len(name) - 0.4, -0.6), xlabel="macro AUC", title=title)
    return figure


def save_summary(comparison: dict[str, Any], path: Path, title: str | None = None) -> None:
    """Saves one PNG of a compare.json: every method's macro AUC, with intervals."""
    level = comparison["bootstrap"]["level"]
    with styled(), atomic(path) as scratch:
        figure = methods_figure(comparison, top=1.1 + 0.22 * comparison["simulated"])
        place: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}
        height = figure.get_figheight()
        figure.text(0.2, height - 0.15, title or "Macro AUC by method", fontsize=13, **place)
        note = f"{scope(comparison)} Bars: {level:.0%} intervals."
        figure.text(0.2, height - 0.45, note, color=_MUTED, **place)
        if comparison["simulated"]:
            figure.text(0.2, height - 0.67, SIMULATED, color=_WARM, **place)
        figure.savefig(scratch, format="png", dpi=160)


def training_figure(curves: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> Figure:
    """A small panel per curve, given as a title with its epochs and values."""
    figure, panels = _panels(len(curves), 1.5, width=min(_WIDTH, 1.2 + 2.8 * len(curves)), top=0.45)
    for axes, (title, (epochs, values)) in zip(panels, curves.items(), strict=True):
        axes.plot(epochs, values, color=_ACCENT, marker="o" if len(epochs) < 4 else "")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5], integer=True, min_n_ticks=1))
        axes.set_title(title, fontsize=9.5)
        axes.set_xlabel("epoch")
    return figure


def labels_figure(result: dict[str, Any]) -> Figure:
    """Against prevalence: each label's gain over the baseline or, without one, its AUC."""
    labels, name = result["labels"].values(), featured(result)
    gains = "methods" in result and main_difference(result) is not None
    aucs = auc_by_label(result, next(iter(name))).values()
    y = np.array([one["gain"] for one in labels] if gains else list(aucs), dtype=float)
    x, cases = np.array([[one["prevalence"], one["test_positives"]] for one in labels]).T
    keep = np.isfinite(y) & (x > 0)
    x, y, cases = x[keep], y[keep], cases[keep]
    figure, (axes,) = _panels(1, 2.9)
    chance = 0 if gains else 0.5
    axes.axhline(chance, color=_MUTED, linewidth=0.8)
    axes.axvline(0.01, color=_MUTED, linewidth=0.8, linestyle=":")
    sizes = np.minimum(8 + 5 * np.sqrt(cases), 110) * min(1, (200 / max(len(x), 1)) ** 0.5)
    for side, color in (y >= chance, _ACCENT), (y < chance, _WARM):
        axes.scatter(x[side], y[side], sizes[side], color, alpha=0.6, linewidths=0)
    axes.set(xscale="log", xlim=(x.min(initial=0.01) / 1.5, x.max(initial=0.01) * 1.5))
    _percent_ticks(axes.xaxis)
    axes.set(xlabel="prevalence in training stays", ylabel="gain in AUC" if gains else "AUC")
    axes.set_title(" minus ".join(name.values()))
    return figure


def learning_figure(comparison: dict[str, Any]) -> Figure:
    """Macro AUC against training stays, in colour for the reference and the baselines."""
    curves, name = comparison["learning_curves"]["methods"], names(comparison)
    wanted = dict.fromkeys([comparison["reference"], comparison["baseline"], *WITHOUT_PI, *name])
    colors = dict(zip((method for method in wanted if method in curves), _LINES, strict=False))
    blocks = distinct_blocks(next(iter(comparison["methods"].values())))
    figure, panels = _panels(len(blocks), 2.6, top=0.75)
    ticks = max((curve["stays"] for curve in curves.values()), key=len)
    for axes, block in zip(panels, blocks, strict=True):
        lines = {}
        for method in [*(x for x in curves if x not in colors), *reversed(colors)]:
            # Among many methods, upper bounds would only squeeze the rest together.
            if method in colors or not comparison["methods"][method]["upper_bound"]:
                look: dict[str, Any] = {"color": _FAINT, "linewidth": 0.8, "marker": "."}
                if method in colors:
                    look = {"color": colors[method], "marker": "o"}
                values = np.array(curves[method][block], dtype=float)
                (line,) = axes.plot(curves[method]["stays"], values, **look)
                lines[name[method] if method in colors else "other methods"] = line
        axes.set(xscale="log", xlabel="training stays", title=f"{block.capitalize()} labels")
        axes.set_xticks(ticks, [f"{stays:,.0f}" for stays in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
    panels[0].set_ylabel("macro AUC")
    figure.legend([*lines.values()][::-1], [*lines][::-1], loc="upper center", ncols=6)
    return figure


def calibration_figure(methods: Mapping[str, Reliability]) -> Figure:
    """Observed against predicted frequency, on log axes because most labels are rare."""
    figure, (axes,) = _panels(1, 3.2, width=4.6, top=0.15)
    low = max(min(one.predicted.min(initial=0.1) for one in methods.values()) / 2, 1e-5)
    axes.plot([low, 1], [low, 1], color=_FAINT, linewidth=1)
    lines = [
        # A bin with no cases has no place on a log axis, and sits on its lower edge.
        axes.plot(*np.maximum([one.predicted, one.observed], low), "o-", color=c, clip_on=False)[0]
        for one, c in zip(methods.values(), _LINES, strict=False)
    ]
    axes.set(xscale="log", yscale="log", xlim=(low, 1), ylim=(low, 1))
    axes.set(xlabel="predicted probability", ylabel="observed frequency")
    _percent_ticks(axes.xaxis)
    _percent_ticks(axes.yaxis)
    axes.legend(lines, methods, loc="upper left")
    return figure
