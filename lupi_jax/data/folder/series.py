"""The series table, long or wide, as hourly means inside the window."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Float32, Int

from lupi_jax.data.folder.hourly import HourlyMeans
from lupi_jax.data.folder.stays import RESERVED, Stays
from lupi_jax.data.shares import Hosts
from lupi_jax.errors import InputError, suggest
from lupi_jax.tables import Table
from lupi_jax.tables.arrays import to_numpy
from lupi_jax.tables.cells import canonical, squashed
from lupi_jax.tables.table import NO_TIME

HOUR = 3_600_000_000  # In microseconds.
# This many stays may all lack a variable, or every variable, without its being a sign of a fault.
FEW_STAYS = 10

log = logging.getLogger(__name__)


class SeriesReader:
    """Reads the series table once. Every row is checked, and those of this host's stays are kept.

    Attributes:
        named: After `read`, the canonical name of every variable in the table, used or not.
        variables: After `read`, the variables of the result.
    """

    def __init__(
        self,
        stays: Stays,
        stays_table: Table,
        hours: int,
        ignore: Collection[str],
        expected: Sequence[str] | None,
        hosts: Hosts,
    ) -> None:
        """Takes the squashed names to `ignore`, and the variables that a model expects, if any."""
        self.named: set[str] = set()
        self.variables = tuple(expected or ())
        self._stays, self._stays_table, self._hours = stays, stays_table, hours
        self._ignore, self._fixed = ignore, expected is not None
        self._numbers = {name: number for number, name in enumerate(self.variables)}
        self._spellings = {name.replace("_", ""): name for name in self.variables}
        self._few = len(stays.ids) <= FEW_STAYS
        self._measured: set[int] = set()
        self._admitted: tuple[np.ndarray, bool] | None = None
        self._means = HourlyMeans(len(stays.ids), hours, stays.source.name, hosts)

    def read(self) -> Float32[np.ndarray, "held hours variables"]:
        """The means of the expected variables, or else of all that have a value in the window."""
        self._means.check(max(len(self.variables), 1))
        for table, places in self._stays.rows("series", share=0 if self._few else 0.5):
            hour = self._hour(table, places)
            inside = (hour >= 0) & (hour < self._hours)
            self._stays.source.drop("series rows outside the window", len(hour) - inside.sum())
            slots = places[inside] * self._hours + hour[inside].astype(np.int64)
            if "variable" in table or "value" in table:
                self._add_long(table, inside, slots)
            else:
                self._add_wide(table.where(inside), slots)
        self._check_found(str(table.path))
        if not self._fixed:
            used = (name for name, number in self._numbers.items() if number in self._measured)
            self.variables = tuple(sorted(used))
        return self._means.finish([self._numbers[name] for name in self.variables])

    def _check_found(self, path: str) -> None:
        if self._fixed and self.named and self.named.isdisjoint(self.variables):
            some = ", ".join(self.variables[:5])
            raise InputError(f"{path} has none of the model's variables, such as {some}.")
        if not self._measured and not (self._fixed and self._few):
            raise InputError(
                f"{path} has no value in hours 0 to {self._hours} of any stay. "
                "Hours count from admission."
            )
        absent = [name for name in self.variables if name not in self.named]
        if absent and (not self._few or self.named.difference(self.variables)):
            log.warning(
                "%s lacks %d of the model's variables, which count as not measured: %s.%s",
                path,
                len(absent),
                ", ".join(absent[:20]),
                suggest(absent[0], self.named.difference(self.variables)),
            )

    def _hour(self, table: Table, places: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        if "hour" in table:
            column, stored = "hour", table.array("hour")
            if pa.types.is_duration(stored.type):
                hour = to_numpy(stored.cast(pa.duration("us"), safe=False), np.int64, np.nan) / HOUR
            else:
                hour = table.numbers("hour")
        elif "time" in table and "admitted" in self._stays_table:
            column, hour = "time", self._since_admission(table, places)
        else:
            raise InputError(
                f"{table.path} needs a column hour (from admission), or a column time "
                f"with a column admitted in stays.{suggest('hour', table.columns)}"
            )
        if (empty := np.isnan(hour)).any():
            raise table.fail(int(empty.argmax()), column, "is empty. Every row needs one.")
        return hour

    def _since_admission(
        self, table: Table, places: Int[np.ndarray, " rows"]
    ) -> Float[np.ndarray, " rows"]:
        self._admitted = self._admitted or self._stays_table.times("admitted")
        (admitted, admitted_zoned), (time, zoned) = self._admitted, table.times("time")
        start = admitted[places]
        if (empty := start == NO_TIME).any():
            cause = "is empty, so this stay's times cannot be counted from it."
            raise self._stays_table.fail(int(places[empty.argmax()]), "admitted", cause)
        if zoned != admitted_zoned and (time != NO_TIME).any():
            raise InputError(
                f"Of time in {table.path} and admitted in {self._stays_table.path}, only one has "
                "time zones. Write both with or both without."
            )
        return np.where(time == NO_TIME, np.nan, (time - start) / HOUR)

    def _name(self, text: str) -> str:
        """The name that a variable goes by, or "" if it is not to be read."""
        name = canonical(text)
        if not name:
            raise ValueError("is empty. Every row needs a variable.")
        if self._fixed and name not in self._numbers:
            name = self._spellings.get(squashed(name), name)
        self.named.add(name)
        if self._fixed:
            return name if name in self._numbers else ""
        return "" if squashed(name) in self._ignore else name

    def _add_long(self, table: Table, inside: np.ndarray, slots: Int[np.ndarray, " rows"]) -> None:
        for column in {"variable", "value"}.difference(table.columns):
            others = set(table.columns) - {"variable", "value"}
            raise InputError(
                f"{table.path} has no column {column}. A long table needs both variable and "
                f"value, and a wide one has neither.{suggest(column, others)}"
            )
        names, codes = table.codes("variable", self._name)
        wanted = np.array([bool(name) for name in names], bool)[codes]
        values = table.only(["value"]).where(inside & wanted).numbers("value")
        known = ~np.isnan(values)
        slots, codes = slots[wanted[inside]][known], codes[inside & wanted][known]
        numbers = np.zeros(len(names), np.int64)
        for code in np.flatnonzero(np.bincount(codes)):
            numbers[code] = self._numbers.setdefault(names[code], len(self._numbers))
            self._measured.add(int(numbers[code]))
        self._means.check(len(self._numbers))
        self._means.add_values(slots, numbers[codes], values[known])

    def _add_wide(self, table: Table, slots: Int[np.ndarray, " rows"]) -> None:
        others = set(map(table.find, (*RESERVED, "hour", "time")))
        columns: dict[int, str] = {}
        for column in sorted(set(table.columns) - others):
            if name := self._name(column):
                number = self._numbers.setdefault(name, len(self._numbers))
                if columns.setdefault(number, column) != column:
                    raise InputError(f"{table.path} has two columns for {name}. Remove one.")
        self._means.check(len(self._numbers))
        if not columns:
            return
        block = np.full((len(self._numbers), len(table)), np.nan, np.float32)
        for number, column in columns.items():
            try:
                block[number] = table.numbers(column)
            except InputError as error:
                hint = f" To leave the column out: --config.data.ignore={column}"
                raise InputError(f"{error}{'' if self._fixed else hint}") from None
        self._measured.update(np.flatnonzero(~np.isnan(block).all(axis=1)).tolist())
        self._means.add_rows(slots, block.T)
