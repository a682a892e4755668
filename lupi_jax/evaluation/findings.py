"""What a result shows, in plain words."""

from typing import Any

from lupi_jax.evaluation.bootstrap import FEWEST_PATIENTS
from lupi_jax.evaluation.learning_curves import WITHOUT_PI
from lupi_jax.evaluation.metrics import BLOCKS, SIMULATED, UPPER_BOUND, coverage, marked, shown

NO_TEST_STAYS = "There are no test stays, so there is nothing to evaluate."
_HEADLINES = {
    "ahead": "Privileged information helps on this data.",
    "level": "Privileged information does not measurably help on this data.",
    "behind": "Privileged information does not help on this data: it makes predictions worse.",
    "unknown": "These results cannot tell whether privileged information helps.",
}
_RELATIONS = {
    "ahead": "is ahead of",
    "level": "cannot be told apart from",
    "behind": "is behind",
    "unknown": "has no interval against",
}


def counted(count: int, noun: str) -> str:
    """Such as "1 fold" or "2,000 labels"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def names(comparison: dict[str, Any]) -> dict[str, str]:
    """Each method's name for people: the best macro AUC first, and upper bounds last."""
    ranked = sorted(
        comparison["methods"].items(),
        key=lambda item: (item[1]["upper_bound"], -(item[1]["all"]["macro_auc"] or 0)),
    )
    return {method: marked(method, entry["upper_bound"]) for method, entry in ranked}


def verdict(interval: list[float] | None) -> str:
    """Whether a difference is "ahead", "behind", "level" (zero is inside) or "unknown"."""
    if interval is None:
        return "unknown"
    return "ahead" if interval[0] > 0 else "behind" if interval[1] < 0 else "level"


def span(interval: list[float] | None, form: str = ".3f") -> str:
    """An interval for people, or "" if there is none."""
    return "" if interval is None else f"{interval[0]:{form}} to {interval[1]:{form}}"


def main_difference(comparison: dict[str, Any]) -> dict[str, Any] | None:
    """The reference against the baseline, if both were run."""
    both = comparison["reference"] is not None and comparison["baseline"] is not None
    return comparison["differences"][0] if both else None


def distinct_blocks(entry: dict[str, Any]) -> list[str]:
    """The blocks worth showing: only `all` unless there are both common and rare labels."""
    sizes = [entry[block]["labels_scored"] + entry[block]["labels_left_out"] for block in BLOCKS]
    return list(BLOCKS) if all(sizes) else ["all"]


def needed_stays(match: dict[str, Any], of: float) -> str:
    """An entry of `stays_to_match` for people, with its share of the baseline's `of` stays."""
    if match["stays"] is None:
        return match["status"]
    start = "at most" if match["status"] == "at most" else "about"
    return f"{start} {match['stays']:,} stays ({match['stays'] / of:.0%})"


def _sentence(comparison: dict[str, Any], difference: dict[str, Any], block: str) -> str:
    name = names(comparison)
    interval = difference["intervals"][block]["macro_auc"]
    level = comparison["bootstrap"]["level"]
    return (
        f"On {block} labels, {name[difference['method']]} {_RELATIONS[verdict(interval)]} "
        f"{name[difference['against']]}: {shown(difference[block]['macro_auc'], '+.3f')} macro AUC"
        + (f" ({level:.0%} interval {span(interval, '+.3f')})." if interval else ".")
    )


def _by_label(comparison: dict[str, Any]) -> list[str]:
    labels = {name: x for name, x in comparison["labels"].items() if x["gain_interval"]}
    if len(labels) < 2:
        return []
    verdicts = {name: verdict(x["gain_interval"]) for name, x in labels.items()}
    ahead = [name for name in labels if verdicts[name] == "ahead"]
    best = sorted(ahead, key=lambda name: -labels[name]["gain"])[:3]
    reference, baseline = (names(comparison)[comparison[x]] for x in ("reference", "baseline"))
    listed = ", ".join(f"{name!r} ({labels[name]['gain']:+.3f})" for name in best)
    return [
        f"Of {len(labels):,} labels with enough cases, {reference} is ahead of "
        f"{baseline} on {len(ahead):,} and behind on "
        f"{list(verdicts.values()).count('behind'):,}; chance alone would give about "
        f"{len(labels) * (1 - comparison['bootstrap']['level']) / 2:.0f} each way."
        + (listed and f" Largest gains: {listed}.")
    ]


def _efficiency(comparison: dict[str, Any]) -> list[str]:
    curves, reference = comparison["learning_curves"], comparison["reference"]
    sentences = []
    for target, matches in curves["stays_to_match"].items() if curves else ():
        if reference in matches and matches[reference]["all"]["status"] != "undefined":
            match, stays = matches[reference]["all"], curves["methods"][target]["stays"][-1]
            name, goal = names(comparison)[reference], f"{target} trained on {stays:,.0f} stays"
            sentences.append(
                f"The macro AUC of {goal} is not reached by {name}."
                if match["stays"] is None
                else f"{name} needs {needed_stays(match, stays)} to match {goal}."
            )
    return sentences


def findings(comparison: dict[str, Any]) -> tuple[str, list[str]]:
    """A headline and the sentences behind it.

    The headline rests on one figure, fixed beforehand: the interval of the difference in macro
    AUC over all labels between the reference and the baseline.
    """
    if not comparison["stays"]["test"]:
        return NO_TEST_STAYS, []
    methods, main = comparison["methods"], main_difference(comparison)
    first = next(iter(methods.values()))
    if main is None:
        headline = _HEADLINES["unknown"]
        sentences = ["That takes a method with it and one without, such as lupi and no_pi."]
        others = comparison["differences"]
    else:
        headline = _HEADLINES[verdict(main["intervals"]["all"]["macro_auc"])]
        teacher = methods[main["method"]]["upper_bound"] or methods[main["against"]]["upper_bound"]
        if teacher or main["method"] in WITHOUT_PI:
            headline = _HEADLINES["unknown"]
        sentences = [_sentence(comparison, main, block) for block in distinct_blocks(first)]
        # A sceptic wants the simple baselines, and any usable method that does better.
        others = [
            other
            for other in comparison["differences"][1:]
            if other["method"] == main["method"]
            and not methods[other["against"]]["upper_bound"]
            and (other["against"] in WITHOUT_PI or (other["all"]["macro_auc"] or 0) < 0)
        ]
    sentences += [_sentence(comparison, other, "all") for other in others]
    if comparison["bootstrap"]["draws"] and first["intervals"]["all"]["macro_auc"] is None:
        sentences.append(
            f"There are too few cases: an interval needs {FEWEST_PATIENTS} test patients with a "
            "label and as many without."
        )
    return headline, sentences + _by_label(comparison) + _efficiency(comparison)


def scope(comparison: dict[str, Any]) -> str:
    """What the comparison was measured on."""
    methods = comparison["methods"].values()
    return (
        f"{counted(comparison['stays']['test'], 'test stay')} of "
        f"{counted(comparison['bootstrap']['patients'], 'patient')}, "
        f"{counted(len(comparison['folds']), 'fold')}, "
        f"{counted(max(len(entry['seeds']) for entry in methods), 'seed')}. "
        f"Macro AUC covers {coverage(next(iter(methods))['all'])} labels."
    )


def summary(comparison: dict[str, Any]) -> str:
    """compare.json for the terminal: the answer in plain words, then each method's macro AUC."""
    headline, sentences = findings(comparison)
    lines = [*[SIMULATED] * comparison["simulated"], headline, *sentences]
    if not comparison["stays"]["test"]:
        return "\n".join(lines)
    methods, name = comparison["methods"], names(comparison)
    blocks = distinct_blocks(next(iter(methods.values())))
    rows = [["macro AUC", *blocks]]
    for method in name:
        entry = methods[method]
        row = [name[method]]
        for block in blocks:
            interval = span(entry["intervals"][block]["macro_auc"])
            row.append(shown(entry[block]["macro_auc"]) + (interval and f" ({interval})"))
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]
    lines.append(scope(comparison))
    if any(entry["upper_bound"] for entry in methods.values()):
        lines.append(UPPER_BOUND)
    return "\n".join(lines)
