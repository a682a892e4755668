"""Cleans measurements and reduces them to one value for each stay, hour and variable.

Each chunk of a table is reduced to sorted sums and counts, which wait in a temporary file. The
series is then put together a block of stays at a time, so memory does not grow with the database.
"""

import itertools
import tempfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int

from lupi_jax.data.sources.account import Account
from lupi_jax.data.sources.stays import HOUR
from lupi_jax.data.sources.variables import RATIO, Item, Variable

BLOCK_CELLS = 1 << 20
SPOOL_BYTES = 64 << 20
FIO2_HOLDS = 4 * HOUR
RECORD = np.dtype([("key", np.int64), ("sum", np.float64), ("count", np.int32)])


@dataclass(frozen=True)
class Events:
    """Measurements as a database has them.

    Attributes:
        stay: Each one's row in the table of stays.
        seconds: Its time from the start of that stay.
        value: Its number, or NaN if it has none.
        item: Its place in `items`.
        items: What was measured.
    """

    stay: Int[np.ndarray, " events"]
    seconds: Float[np.ndarray, " events"]
    value: Float[np.ndarray, " events"]
    item: Int[np.ndarray, " events"]
    items: Sequence[Item]


def _totals(key: Int[np.ndarray, " events"], value: Float[np.ndarray, " events"]) -> np.ndarray:
    """One `RECORD` for each distinct key, in order."""
    order = np.argsort(key, kind="stable")
    key = key[order]
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    records = np.empty(len(starts), RECORD)
    records["key"] = key[starts]
    records["sum"] = np.add.reduceat(value[order], starts)
    records["count"] = np.diff(starts, append=len(key))
    return records


class Totals:
    """The hourly sums and counts of one table. One thread adds to it."""

    def __init__(self, grid: "Grid", folder: Path) -> None:
        self._grid = grid
        self._file = tempfile.SpooledTemporaryFile(SPOOL_BYTES, dir=str(folder))  # noqa: SIM115
        self._runs: list[Int[np.ndarray, " blocks+1"]] = []
        self.gases: dict[str, list[Events]] = {"pao2": [], "fio2": []}

    def add(self, events: Events) -> None:
        """Takes in the events that lie within the hours and are possible."""
        grid = self._grid
        events = grid.cleaned(events)
        cell = events.stay * grid.hours + (events.seconds / HOUR).astype(np.int64)
        records = _totals(cell * len(grid.variables) + events.item, events.value)
        offsets = np.searchsorted(records["key"], grid.edges * grid.cells_per_stay)
        self._runs.append(self._file.tell() + offsets * RECORD.itemsize)
        self._file.write(records.tobytes())
        for name, kept in self.gases.items():
            kept.append(_subset(events, np.flatnonzero(events.item == grid.place[name])))

    def block(self, number: int) -> Iterator[np.ndarray]:
        """The records of one block of stays."""
        for offsets in self._runs:
            if size := offsets[number + 1] - offsets[number]:
                self._file.seek(offsets[number])
                yield np.frombuffer(self._file.read(size), RECORD)

    def close(self) -> None:
        """Deletes the temporary file."""
        self._file.close()


def _subset(events: Events, rows: Int[np.ndarray, " kept"]) -> Events:
    columns = events.stay, events.seconds, events.value, events.item
    stay, seconds, value, item = (column[rows] for column in columns)
    return Events(stay, seconds, value, item, events.items)


class Grid:
    """The stays, hours and variables of a series."""

    def __init__(
        self, stays: int, hours: int, variables: Mapping[str, Variable], account: Account
    ) -> None:
        self.hours = hours
        self.variables = list(variables.values())
        self.place = {name: place for place, name in enumerate(variables)}
        self.cells_per_stay = hours * len(variables)
        self.edges = np.append(np.arange(0, stays, BLOCK_CELLS // self.cells_per_stay or 1), stays)
        self._account = account

    def cleaned(self, events: Events) -> Events:
        """Converts units, and drops and counts what is out of hours, empty or impossible.

        Returns:
            Events whose `item` is a place in `variables`.
        """
        inside = np.flatnonzero((events.seconds >= 0) & (events.seconds < self.hours * HOUR))
        self._account.add(
            "dropped", "values before or after the hours", len(events.stay) - len(inside)
        )
        events = _subset(events, inside)
        variable = np.array([self.place[item.variable] for item in events.items])[events.item]
        value = events.value.astype(np.float64)
        for place, item in enumerate(events.items):
            if item.convert:
                rows = np.flatnonzero((events.item == place) & ~np.isnan(value))
                converted = item.converted(value[rows])
                changed = np.count_nonzero(converted != value[rows])
                self._account.add("converted", f"{item.variable}: {item.convert}", changed)
                value[rows] = converted
        largest = np.finfo(np.float32).max
        low, high = np.clip([(v.low, v.high) for v in self.variables], -largest, largest).T
        possible = (value >= low[variable]) & (value <= high[variable])
        fate = np.where(possible, 0, np.where(np.isnan(value), 1, 2))
        counts = np.bincount(variable * 3 + fate, minlength=3 * len(self.variables)).reshape(-1, 3)
        for v, (kept, empty, impossible) in zip(self.variables, counts, strict=True):
            self._account.add("values", v.name, kept)
            self._account.add("dropped", f"{v.name}: not a number", empty)
            self._account.add("dropped", f"{v.name}: outside {v.low:g} to {v.high:g}", impossible)
        cleaned = Events(events.stay, events.seconds, value, variable, ())
        return _subset(cleaned, np.flatnonzero(possible))

    def ratios(self, tables: Sequence[Totals]) -> Events:
        """100 x each PaO2 over the stay's latest FiO2, if that is at most four hours old."""
        span = int(self.hours * HOUR + FIO2_HOLDS + 1)

        def gather(name: str) -> tuple[np.ndarray, np.ndarray]:
            parts = [events for table in tables for events in table.gases[name]]
            clocks = [events.stay * span + events.seconds.astype(np.int64) for events in parts]
            values = [events.value for events in parts]
            return np.concatenate([np.zeros(0, np.int64), *clocks]), np.concatenate([[], *values])

        fio2, (clock, pao2) = _totals(*gather("fio2")), gather("pao2")
        latest = np.searchsorted(fio2["key"], clock, side="right") - 1
        rows = np.flatnonzero(latest >= 0)
        rows = rows[clock[rows] - fio2["key"][latest[rows]] <= FIO2_HOLDS]
        fio2 = fio2[latest[rows]]
        stay, seconds = np.divmod(clock[rows], span)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = 100 * pao2[rows] / (fio2["sum"] / fio2["count"])
        return Events(stay, seconds, ratio, np.zeros(len(rows), int), [Item(RATIO)])

    def series(self, tables: Sequence[Totals], stay_ids: pa.Array) -> Generator[pa.Table]:
        """Blocks of the wide series, without the hours and variables that have no value."""
        measured = [self.place[name] for name in self._account.counts("values")]
        for number, (first, end) in enumerate(itertools.pairwise(self.edges)):
            parts = [records for table in tables for records in table.block(number)]
            records = np.concatenate([np.empty(0, RECORD), *parts])
            cell, variable = np.divmod(
                records["key"] - first * self.cells_per_stay, len(self.place)
            )
            used = np.bincount(cell, minlength=(end - first) * self.hours) > 0
            cells = np.flatnonzero(used)
            key = variable * len(cells) + (np.cumsum(used) - 1)[cell]
            shape = len(self.place), len(cells)
            sums = np.bincount(key, records["sum"], np.prod(shape)).reshape(shape)
            counts = np.bincount(key, records["count"], np.prod(shape)).reshape(shape)
            stay, hour = np.divmod(cells, self.hours)
            columns = {"stay_id": stay_ids.take(first + stay), "hour": hour.astype(np.int16)}
            for place in sorted(measured):
                count, v = counts[place], self.variables[place]
                values = sums[place] if v.summed else sums[place] / np.maximum(count, 1)
                columns[v.name] = pa.array(values.astype(np.float32), mask=count == 0)
            yield pa.table(columns)
