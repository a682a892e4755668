"""Hourly means that depend on which values there are, and never on the order they come in.

A floating-point sum depends on its order. So each value is packed with the number of its cell into
one 64-bit key, the keys are sorted, and the values of a cell are summed in that order. Rows of a
wide table that are alone in their hour, which most are, go straight into the result.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Float32, Int

from lupi_jax import limits
from lupi_jax.data.shares import Hosts

CHUNK = 2**21


class HourlyMeans:
    """Gathers the values of this host's stays by variable and slot: stay * hours + hour."""

    def __init__(self, stays: int, hours: int, name: str, hosts: Hosts) -> None:
        self._stays, self._hours, self._name, self._hosts = stays, hours, name, hosts
        self._slots = hosts.held(stays) * hours
        self._keys = bytearray()
        self._grid: Float32[np.ndarray, "slots variables"] | None = None

    def check(self, variables: int) -> None:
        """Refuses a number of variables that is past a limit. Call it before adding values."""
        advice = "Keep the variables that you need."
        limits.check(variables, limits.MAX_VARIABLES, f"variables in {self._name}", advice)
        limits.check(
            self._stays * self._hours * variables,
            limits.MAX_HOURLY_CELLS,
            f"hourly cells in {self._name} "
            f"({self._stays:,} stays x {self._hours:,} hours x {variables:,} variables)",
            "Use fewer of one of them.",
        )

    def add_values(
        self,
        slots: Int[np.ndarray, " values"],
        variables: Int[np.ndarray, " values"],
        values: Float[np.ndarray, " values"],
    ) -> None:
        """Adds values, none of them NaN."""
        self._add_keys(*self._held(slots, variables, values))

    def _held(self, slots: Int[np.ndarray, " rows"], *arrays: np.ndarray) -> list[np.ndarray]:
        """The slots of this host's stays, numbered among those, and their rows of `arrays`."""
        if self._hosts.number == 1:
            return [slots, *arrays]
        stay, hour = np.divmod(slots, self._hours)
        row, host = np.divmod(stay, self._hosts.number)
        kept = np.flatnonzero(host == self._hosts.own)
        return [array[kept] for array in (row * self._hours + hour, *arrays)]

    def _add_keys(self, slots: np.ndarray, variables: np.ndarray, values: np.ndarray) -> None:
        keys = (variables * self._slots + slots).astype(np.uint64) << 32
        keys |= values.astype(np.float32).view(np.uint32)
        self._keys += keys.data

    def add_rows(
        self, slots: Int[np.ndarray, " rows"], rows: Float32[np.ndarray, "rows variables"]
    ) -> None:
        """Adds rows that hold every variable, with NaN where it was not measured."""
        slots, rows = self._held(slots, rows)
        if self._grid is None:
            self._grid = self._empty(rows.shape[1])
            self._taken: Bool[np.ndarray, " slots"] = np.zeros(self._slots, bool)
        first = np.zeros(len(slots), bool)
        first[np.unique(slots, return_index=True)[1]] = True
        first &= ~self._taken[slots]
        self._taken[slots] = True
        # Adding zero turns -0.0 into 0.0, as a sum does.
        self._grid[slots[first]] = rows[first] + 0
        if not first.all():
            shared = np.unique(slots[~first])
            for where, block in (shared, self._grid[shared]), (slots[~first], rows[~first]):
                row, variable = np.nonzero(~np.isnan(block))
                self._add_keys(where[row], variable, block[row, variable])
            self._grid[shared] = np.nan

    def finish(self, order: Sequence[int]) -> Float32[np.ndarray, "held hours variables"]:
        """The means of the variables numbered in `order`, which must include all with a value."""
        grid = self._empty(len(order)) if self._grid is None else _select(self._grid, order)
        column = np.zeros(max(order, default=0) + 1, np.int64)
        column[list(order)] = np.arange(len(order))
        keys = np.frombuffer(self._keys, np.uint64)
        keys.sort()
        start = 0
        while start < len(keys):
            last_of_cell = keys[min(start + CHUNK, len(keys)) - 1] | np.uint64(2**32 - 1)
            stop = int(keys.searchsorted(last_of_cell, side="right"))
            cells = (keys[start:stop] >> 32).astype(np.int64)
            values = keys[start:stop].astype(np.uint32).view(np.float32)
            opens = np.concatenate([[True], cells[1:] != cells[:-1]])
            group = np.cumsum(opens) - 1
            variable, slot = np.divmod(cells[opens], self._slots)
            grid[slot, column[variable]] = np.bincount(group, values) / np.bincount(group)
            start = stop
        return grid.reshape(self._hosts.held(self._stays), self._hours, len(order))

    def _empty(self, variables: int) -> Float32[np.ndarray, "slots variables"]:
        return np.full((self._slots, variables), np.nan, np.float32)


def _select(
    grid: Float32[np.ndarray, "slots variables"], columns: Sequence[int]
) -> Float32[np.ndarray, "slots columns"]:
    """`grid[:, columns]`, in the memory of `grid`."""
    if list(columns) == list(range(grid.shape[1])):
        return grid
    kept = grid.reshape(-1)[: len(grid) * len(columns)].reshape(len(grid), len(columns))
    step = CHUNK // grid.shape[1] + 1
    for start in range(0, len(grid), step):
        kept[start : start + step] = grid[start : start + step, list(columns)]
    return kept
