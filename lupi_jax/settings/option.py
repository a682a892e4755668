"""How a setting is declared."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def option(
    default: T,
    doc: str,
    *,
    choices: Sequence[str] = (),
    low: float = -math.inf,
    high: float = math.inf,
    path: bool = False,
) -> T:
    """A dataclass field that carries its documentation and its valid values.

    Args:
        default: A bool, int, float, str or tuple of str. Its type is the setting's type.
        doc: What the setting does, as the config reference shows it.
        choices: The allowed values of a str, or of each item of a tuple.
        low: The smallest allowed number.
        high: The largest allowed number.
        path: Whether a non-empty value names a file or folder; it is then made absolute.
    """
    metadata = {"doc": doc, "choices": tuple(choices), "low": low, "high": high, "path": path}
    return dataclasses.field(default=default, metadata=metadata)
