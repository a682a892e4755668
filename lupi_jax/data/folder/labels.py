"""The labels table, long or wide, as a matrix of 1, 0 and -1 for unknown."""

import itertools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int, Int8

from lupi_jax import limits
from lupi_jax.data.folder.pairs import Pairs, warn_of_lookalikes, warn_of_unread
from lupi_jax.data.folder.stays import RESERVED, Stays
from lupi_jax.errors import InputError
from lupi_jax.tables import Table, cells

UNKNOWN = -1
_UNSET = -2
_NOT_WIDE = " If the column names labels, call it label; if it is no label, remove it."

Batches = Iterable[tuple[Table, Int[np.ndarray, " rows"]]]


def read_labels(stays: Stays) -> tuple[tuple[str, ...], Int8[np.ndarray, "stays labels"]]:
    """The labels' names, sorted, and each stay's truth."""
    rest = stays.rows("labels")
    table, _ = first = next(rest)
    read = _read_long if "label" in table else _read_wide
    names, truth = read(stays, table, itertools.chain([first], rest))
    if np.max(truth, initial=UNKNOWN) == UNKNOWN:
        raise InputError(f"{table.path} has no labels.")
    warn_of_lookalikes(table, names)
    return names, truth


def _matrix(stays: Stays, labels: int, table: Table) -> Int8[np.ndarray, "stays labels"]:
    advice = "Group the codes, or keep those that you need."
    limits.check(labels, limits.MAX_LABELS, f"labels in {table.path}", advice)
    size = len(stays.ids) * labels
    limits.check(size, limits.MAX_LABEL_CELLS, f"stays times labels in {table.path}", advice)
    return np.full((len(stays.ids), labels), _UNSET, np.int8)


def _values(table: Table, column: str, advice: str = "") -> Int8[np.ndarray, " rows"]:
    def parse(text: str) -> int:
        try:
            value = cells.number(text, cells.Dialect())
            return UNKNOWN if np.isnan(value) else (0, 1).index(value)
        except ValueError:
            raise ValueError(f"is not 1, 0, or empty for unknown.{advice}") from None

    values, codes = table.codes(column, parse)
    return np.array(values, np.int8)[codes]


def _read_long(stays: Stays, first: Table, batches: Batches) -> tuple[tuple[str, ...], np.ndarray]:
    warn_of_unread(first, ("label", "value"))
    pairs, parts = Pairs(stays, "label", limits.MAX_LABELS), []
    for table, places in batches:
        named = pairs.add(table, places)
        parts.append(_values(named, "value") if "value" in table else np.ones(len(named), np.int8))
    names, rows, columns = pairs.finish()
    truth, values = _matrix(stays, len(names), first), np.concatenate(parts)
    truth[:] = 0
    truth[rows, columns] = values
    if (clash := truth[rows, columns] != values).any():
        raise InputError(
            f"{first.path} gives stay {stays.ids[rows[clash.argmax()]]} different values for "
            "one label. Keep one row per stay and label."
        )
    return names, truth


def _read_wide(stays: Stays, first: Table, batches: Batches) -> tuple[tuple[str, ...], np.ndarray]:
    if "value" in first:
        raise InputError(f"{first.path} has a column value but no column label.")
    others = set(map(first.find, RESERVED))
    columns = sorted((header, key) for key, header in first.headers.items() if key not in others)
    truth = _matrix(stays, len(columns), first)
    for table, places in batches:
        for number, (_, key) in enumerate(columns):
            values = _values(table, key, _NOT_WIDE)
            earlier = truth[places, number]
            truth[places, number] = values
            clash = (truth[places, number] != values) | (earlier != _UNSET) & (earlier != values)
            if clash.any():
                cause = "differs from another row of the same stay. Keep one row per stay."
                raise table.fail(int(clash.argmax()), key, cause)
    if columns and (absent := truth[:, 0] == _UNSET).any():
        truth[absent] = UNKNOWN
        stays.source.drop("the labels of stays with no row in labels", absent.sum(), warn=True)
    return tuple(header for header, _ in columns), truth
