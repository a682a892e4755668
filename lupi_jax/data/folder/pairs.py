"""Tables that pair stays with names: long labels, and concepts."""

import logging
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from lupi_jax import limits
from lupi_jax.data.folder.stays import RESERVED, Stays
from lupi_jax.tables import Table
from lupi_jax.tables.cells import folded

log = logging.getLogger(__name__)


def warn_of_unread(table: Table, read: Sequence[str]) -> None:
    """Names the columns that have no effect, in case one says that a row does not apply."""
    if unread := set(table.columns).difference(map(table.find, (*RESERVED, *read))):
        log.warning("%s: these columns are not read: %s.", table.path, ", ".join(sorted(unread)))


def warn_of_lookalikes(table: Table, names: Sequence[str]) -> None:
    """Labels and concepts are exact text, so a slip in typing one makes another."""
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(folded(name).rstrip("."), name)) != name:
            message = "%s: names that are spelt differently, such as %r and %r, are kept apart."
            log.warning(message, table.path, other[:60], name[:60])
            return


class Pairs:
    """Gathers the rows of a table as numbers of stays and of the names in `column`."""

    def __init__(self, stays: Stays, column: str, limit: int) -> None:
        self._stays, self._column, self._limit = stays, column, limit
        self._numbers: dict[str, int] = {}
        self._rows: list[np.ndarray] = []
        self._columns: list[np.ndarray] = []

    def _number(self, name: str) -> int:
        return self._numbers.setdefault(name, len(self._numbers)) if name else -1

    def add(self, table: Table, places: Int[np.ndarray, " rows"]) -> Table:
        """Adds a batch, and returns those of its rows that have a name."""
        distinct, codes = table.codes(self._column, self._number)
        what = f"{self._column}s in {table.path}"
        limits.check(len(self._numbers), self._limit, what, "Keep those that you need.")
        numbers = np.array(distinct, np.int32)[codes]
        named = numbers >= 0
        self._stays.source.drop(f"rows with an empty {self._column}", (~named).sum())
        self._rows.append(places[named].astype(np.int32))
        self._columns.append(numbers[named])
        return table.where(named)

    def finish(self) -> tuple[tuple[str, ...], Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """The sorted names, and each pair's stay and place among the names."""
        names = tuple(sorted(self._numbers))
        rank = np.argsort([self._numbers[name] for name in names]).astype(np.int32)
        return names, np.concatenate(self._rows), rank[np.concatenate(self._columns)]
