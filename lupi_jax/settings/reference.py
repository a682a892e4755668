"""The config reference, written from the settings' declarations."""

import itertools
import math
from dataclasses import Field

from lupi_jax.settings.config import options

_INTRODUCTION = """# Config reference

This page is the output of `lupi-jax settings`. Change a setting with `--config.NAME=VALUE`, or in a
config file like those in `configs/`. A list is written `a,b,c`. A default of -1 or `auto` is chosen
by the method and the cohort's size, as [method.md](method.md#automatic-settings) lists.
"""


def reference() -> str:
    """A Markdown page with a table for each section."""
    lines = [_INTRODUCTION]
    for section, fields in itertools.groupby(options(), lambda item: item[0].rpartition(".")[0]):
        lines += [
            f"## {section or 'Top level'}\n",
            "| setting | default | meaning |",
            "|---|---|---|",
        ]
        lines += [f"| `{name}` | {_default(field)} | {_meaning(field)} |" for name, field in fields]
        lines.append("")
    return "\n".join(lines)


def _default(field: Field) -> str:
    value = field.default
    text = ",".join(value) if isinstance(value, tuple) else str(value)
    return "`" + text.replace("|", r"\|") + "`" if text else "empty"


def _meaning(field: Field) -> str:
    rules, text = field.metadata, field.metadata["doc"].replace("|", r"\|")
    if rules["choices"]:
        return f"{text} Choices: {', '.join(f'`{choice}`' for choice in rules['choices'])}."
    if math.isfinite(rules["high"]):
        return f"{text} From {rules['low']:,} to {rules['high']:,}."
    return text
