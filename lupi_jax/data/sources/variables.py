"""Which items of a database are which variables, in what unit, and what values are possible."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from lupi_jax.errors import InputError, suggest
from lupi_jax.settings.data import SOURCES
from lupi_jax.tables import Table, read_table
from lupi_jax.tables.cells import canonical, identifier, is_numeral, number

PACKAGED = Path(__file__).with_name("variables.csv")
RESERVED = ("stay_id", "hour", "time", "variable", "value")
TEXT_COLUMNS = ("variable", "source", "table", "item", "unit", "convert", "combine")
COLUMNS = (*TEXT_COLUMNS, "valid_min", "valid_max", "item_unit", "comment")
RATIO = "pao2_fio2"

Values = Float[np.ndarray, " values"]

CONVERSIONS: dict[str, Callable[[Values], Values]] = {
    "f_to_c": lambda x: (x - 32) * 5 / 9,
    "f_to_c_if_over_50": lambda x: np.where(x > 50, (x - 32) * 5 / 9, x),
    "percent_if_fraction": lambda x: np.where(x <= 1, x * 100, x),
    "lb_to_kg": lambda x: x * 0.45359237,
    "negate": np.negative,
}


@dataclass(frozen=True)
class Variable:
    """One column of the series. Values outside `[low, high]` are impossible."""

    name: str
    unit: str = ""
    low: float = -math.inf
    high: float = math.inf
    summed: bool = False


@dataclass(frozen=True)
class Item:
    """What one id, label or column of a database measures, and how it gets the variable's unit."""

    variable: str
    convert: str = ""

    def converted(self, values: Values) -> Values:
        """Applies `convert`: one of `CONVERSIONS`, or a factor."""
        if self.convert in CONVERSIONS:
            return CONVERSIONS[self.convert](values)
        return values * float(self.convert or 1)


@dataclass
class Catalogue:
    """The variables by name, and the items by source, table and id."""

    variables: dict[str, Variable] = field(default_factory=dict)
    items: dict[tuple[str, str], dict[str, Item]] = field(default_factory=dict)

    def extend(self, path: Path) -> None:
        """Adds a table's rows. A row replaces an earlier one for its item, and may move a range."""
        table = read_table(path, ["variable", "source", "table", "item"])
        for name in sorted(set(table.columns) - set(map(table.find, COLUMNS))):
            raise InputError(f"{path} has an unknown column {name}.{suggest(name, COLUMNS)}")
        texts = {n: table.strings(n) if n in table else [""] * len(table) for n in TEXT_COLUMNS}
        texts["variable"] = table.strings("variable", canonical)
        texts["item"] = table.strings("item", identifier)
        if "convert" in table:
            texts["convert"] = table.strings("convert", lambda text: _conversion(table, text))
        bounds = {"low": "valid_min", "high": "valid_max"}
        limits = {end: table.numbers(name) for end, name in bounds.items() if name in table}
        places, seen = {p for p in self.items if p[1] != "derived"}, dict[Any, Item]()
        for row in range(len(table)):
            cells = {name: column[row] for name, column in texts.items()}
            given = {end: float(x[row]) for end, x in limits.items() if not np.isnan(x[row])}
            place = cells["source"].lower(), cells["table"].lower()
            if places and (cells["variable"], place[1]) != (RATIO, "derived"):
                _check_place(table, row, place, cells["item"], places)
            self._set_variable(table, row, cells, given)
            item = Item(cells["variable"], cells["convert"])
            if seen.setdefault((place, cells["item"]), item) != item:
                raise table.reject(row, "item", "has another meaning in an earlier row.")
            self.items.setdefault(place, {})[cells["item"]] = item

    def _set_variable(
        self, table: Table, row: int, cells: dict[str, str], limits: dict[str, float]
    ) -> None:
        name, unit, combine = cells["variable"], cells["unit"], cells["combine"].lower()
        if not name or name in RESERVED:
            raise table.fail(row, "variable", f"A variable cannot be called '{name}'.")
        if combine not in ("", "mean", "sum"):
            raise table.fail(row, "combine", "It must be mean, sum or empty.")
        old = self.variables.get(name, Variable(name, unit))
        if unit.lower() not in ("", old.unit.lower()):
            cause = f"{name} is in {old.unit or 'no unit'}. Bring the item to that with `convert`."
            raise table.fail(row, "unit", cause)
        low, high = limits.get("low", old.low), limits.get("high", old.high)
        if low > high:
            raise table.fail(row, "valid_min", "It is above valid_max.")
        summed = combine == "sum" if combine else old.summed
        self.variables[name] = dataclasses.replace(old, low=low, high=high, summed=summed)


def _check_place(
    table: Table, row: int, place: tuple[str, str], item: str, known: set[tuple[str, str]]
) -> None:
    """Refuses a row that no reader would ever use."""
    source, name = place
    tables = sorted(t for s, t in known | {("meds", "data")} if s == source)
    if not tables:
        raise table.fail(row, "source", f"It is not a database.{suggest(source, SOURCES[1:])}")
    if name not in tables:
        raise table.fail(row, "table", f"{source} has values only in {', '.join(tables)}.")
    is_id = source.startswith("mimic")
    if not item or (is_id and not item.isdecimal()):
        raise table.fail(row, "item", "It must be an itemid." if is_id else "It is empty.")


def _conversion(table: Table, text: str) -> str:
    """A `convert` cell: a conversion's name, or a factor written with a decimal point."""
    if (name := text.lower()) in ("", *CONVERSIONS):
        return name
    if name == "pf_ratio":  # Derived in `hourly`, from no item.
        return ""
    if not is_numeral(text) or not math.isfinite(factor := number(text, table.dialect)):
        raise ValueError(f"is neither a factor nor one of {', '.join(CONVERSIONS)}.")
    return repr(factor)


def load_catalogue(extension: str) -> Catalogue:
    """The packaged catalogue, extended by the user's table if there is one."""
    catalogue = Catalogue()
    for path in [PACKAGED, Path(extension)] if extension else [PACKAGED]:
        catalogue.extend(path)
    return catalogue
