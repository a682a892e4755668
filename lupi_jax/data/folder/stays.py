"""The stays table: ids, patients and splits, and the matching of other tables' rows to stays."""

import functools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from lupi_jax.data.folder.source import Source
from lupi_jax.errors import InputError
from lupi_jax.tables import Table, cells
from lupi_jax.tables.arrays import to_arrow, to_numpy
from lupi_jax.tables.table import TEXT

RESERVED = ("stay_id", "patient_id", "split", "fold", "admitted")
SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "tuning"),
    "test": ("test", "testing", "held_out"),
}
_MANY_ROWS = 10_000
_NOT_STAYS = frozenset({"total", "totals", "grand total", "sum", "stay_id"})

log = logging.getLogger(__name__)


def stay_id(text: str) -> str:
    """The id in a `stay_id` cell."""
    if not text:
        raise ValueError("is empty. Every row needs a stay id; remove rows of totals or units.")
    if text.lower() in _NOT_STAYS:
        raise ValueError("is not a stay. Remove rows of totals and repeated headers.")
    return cells.identifier(text)


def _loose(stay: str) -> str:
    """What is left of an id after a spreadsheet or a typist has been at it."""
    return cells.folded(stay).lstrip("'").lstrip("0").replace(",", "").replace(" ", "")


def _split(text: str) -> str:
    for name, spellings in SPLITS.items():
        if cells.canonical(text) in spellings:
            return name
    raise ValueError("is not train, validation or test.")


def _fold(text: str) -> str:
    if not cells.category(text):
        raise ValueError("names no fold. Every stay needs one.")
    return cells.category(text)


def _patient(text: str) -> str:
    return "" if text.lower() in cells.MISSING else cells.identifier(text)


def read_ids(table: Table) -> np.ndarray:
    """The ids of the stays table, which must be unique."""
    if not len(table):
        raise InputError(f"{table.path} has no rows.")
    ids = table.strings("stay_id", stay_id)
    first: dict[str, int] = {}
    for row, stay in enumerate(ids):
        if first.setdefault(stay, row) != row:
            cause = f"is also in row {table.rows[first[stay]]}. Keep one row per stay."
            raise table.reject(row, "stay_id", cause)
    return ids


def read_patients(table: Table, ids: np.ndarray) -> np.ndarray:
    """Each stay's patient. A stay without one is a patient of its own."""
    if "patient_id" not in table:
        return ids
    patients = table.strings("patient_id", _patient)
    if (unknown := patients == "").any():
        log.warning(
            "%s: %d stays have no patient_id; each counts as a patient.", table.path, unknown.sum()
        )
        patients[unknown] = "of stay " + ids[unknown]
    return patients


def read_split(table: Table) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The `split` and `fold` columns, of which at most one is there."""
    if "split" in table and "fold" in table:
        raise InputError(
            f"{table.path} has both split and fold. Leave one out with --config.data.ignore."
        )
    return (
        table.strings("split", _split) if "split" in table else None,
        table.strings("fold", _fold) if "fold" in table else None,
    )


class Stays:
    """Finds the stay of each row of the other tables."""

    def __init__(self, source: Source, ids: np.ndarray) -> None:
        self.source = source
        self.ids = ids
        self._places = {stay: place for place, stay in enumerate(ids)}

    @functools.cached_property
    def _by_loose_id(self) -> dict[str, str]:
        return {_loose(stay): stay for stay in self.ids}

    def _place(self, text: str) -> int:
        place = self._places.get(text)
        if place is None:
            place = self._places.get(stay_id(text), -1)
        if place < 0 and (near := self._by_loose_id.get(_loose(stay_id(text)))):
            raise ValueError(
                f"is not in stays, but {near!r} is. Ids are text: write them alike in every table."
            )
        return place

    @functools.cached_property
    def _arrow_ids(self) -> pa.Array:
        return to_arrow(self.ids)

    def _locate(self, table: Table) -> Int[np.ndarray, " rows"]:
        """Each row's stay, or -1."""
        stored, places = table.array("stay_id"), np.full(len(table), -1, np.int64)
        if len(table) > _MANY_ROWS and (stored.type == TEXT or pa.types.is_integer(stored.type)):
            encoded = stored.dictionary_encode(null_encoding="encode")
            # Unless rows come stay by stay, each batch has most ids: too many to look up in Python.
            if 30 * len(encoded.dictionary) > len(self.ids):
                exact = pc.index_in(encoded.dictionary.cast(TEXT), self._arrow_ids)
                places[:] = to_numpy(exact.take(encoded.indices), np.int32, -1)
        rest = places < 0
        found, codes = table.where(rest).codes("stay_id", self._place)
        places[rest] = np.array(found, np.int64)[codes]
        return places

    def rows(
        self, name: str, required: Sequence[str] = (), *, share: float = 0
    ) -> Iterator[tuple[Table, Int[np.ndarray, " rows"]]]:
        """Yields the batches of a table, less rows of unknown stays, and the stay of each row.

        Unknown ids are usual when `stays` is a subset. They are an error if, besides, no more than
        `share` of the stays have rows: the tables then use different ids.
        """
        seen, unknown, mismatch = np.zeros(len(self.ids), bool), 0, None
        for table in self.source.batches(name, ("stay_id", *required)):
            places = self._locate(table)
            if (places < 0).any():
                cause = f"is not in stays, and most stays have no row in {name}. Use the same ids."
                # In a notes file whose lines have slipped, the cell may be the text of a note.
                error = table.fail if name == "notes" else table.reject
                mismatch = mismatch or error(int(places.argmin()), "stay_id", cause)
                unknown += int((places < 0).sum())
                table, places = table.where(places >= 0), places[places >= 0]
            seen[places] = True
            yield table, places
        if mismatch and seen.mean() <= share:
            raise mismatch
        self.source.drop(f"{name} rows whose stay_id is not in stays", unknown, warn=True)
