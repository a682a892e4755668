"""The static features of the stays table, each as numbers or as categories."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from lupi_jax import limits
from lupi_jax.data.folder.stays import RESERVED
from lupi_jax.errors import InputError, suggest
from lupi_jax.tables import Table, cells

NUMBER, CATEGORY = "number", "category"

_CODE = re.compile(r"0[0-9]+")
_WITH_UNIT = re.compile(r"-?[0-9][0-9.,]* ?([^\W\d_]{1,6}|%)")


def static_columns(table: Table) -> list[str]:
    """The columns of the stays table that are features, sorted."""
    return sorted(set(table.columns).difference(map(table.find, RESERVED)))


def read_statics(table: Table, kinds: Mapping[str, str] | None) -> dict[str, np.ndarray]:
    """The columns named in `kinds`, or else all that hold a value, each of the kind it shows."""
    inferred = kinds is None
    if kinds is None:
        names = static_columns(table)
        limits.check(len(names), limits.MAX_STATICS, f"static columns in {table.path}")
        kinds = {name: kind for name in names if (kind := _kind(table, name))}
    for name in kinds:
        if name not in table:
            raise InputError(
                f"{table.path} has no column {name}, which the model was trained with. "
                f"Add it, with empty cells if it is unknown.{suggest(name, table.columns)}"
            )
    return {
        name: _numbers(table, name, inferred)
        if kind == NUMBER
        else table.strings(name, cells.category)
        for name, kind in kinds.items()
    }


def _numbers(table: Table, name: str, inferred: bool) -> np.ndarray:
    try:
        values = table.numbers(name)
    except InputError as error:
        hint = " If the column holds categories, make each one a word, such as ward_3."
        raise InputError(f"{error}{hint if inferred else ''}") from None
    if table.array(name).type == pa.float32():
        # 91.7 is then the same number as in a CSV file, and not 91.69999695.
        return values.astype(np.float32).astype(str).astype(np.float64)
    return values + 0.0


def _kind(table: Table, name: str) -> str | None:
    """NUMBER if most cells are numbers, so that a stray word is refused; None if all are empty."""
    stored = table.array(name).type
    if pa.types.is_integer(stored) or pa.types.is_floating(stored):
        return None if np.isnan(table.numbers(name)).all() else NUMBER
    texts, codes = table.codes(name, cells.folded)
    counts = np.bincount(codes, minlength=len(texts))
    filled = np.array([text not in cells.NO_NUMBER for text in texts])
    if not filled.any():
        return None
    values = [text for text, use in zip(texts, filled, strict=True) if use]
    if all(text in cells.TRUTH for text in values):
        return NUMBER
    if any(map(_CODE.fullmatch, values)):
        return CATEGORY
    if np.average([cells.is_numeral(text) for text in values], weights=counts[filled]) >= 0.5:
        return NUMBER
    units = {match[1] if (match := _WITH_UNIT.fullmatch(text)) else None for text in values}
    if len(values) >= 5 and len(units) == 1 and None not in units:
        cause = "is a number with a unit. Keep the unit in the column's name only."
        raise table.reject(int(filled[codes].argmax()), name, cause)
    return CATEGORY
