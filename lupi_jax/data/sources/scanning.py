"""Streams chosen columns and rows of one large table, in bounded memory.

Other threads parse and choose rows, while the caller's converts those. Only the column that chooses
the rows is converted in full.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal import igzip, igzip_lib
from jaxtyping import Bool, Int

from lupi_jax.data.sources.csv_blocks import BLOCK_BYTES, BadRow, OpenQuote, parse
from lupi_jax.errors import InputError, suggest
from lupi_jax.tables.arrays import to_arrow, to_mask, to_numpy
from lupi_jax.threads import map_ahead

ID = pa.int64()
NUMBER = pa.float64()
TEXT = pa.string()
CODE = pa.large_string()  # Text that must not have been stored as a number.
FEW_TEXTS = pa.dictionary(pa.int32(), TEXT)  # Its dictionary may hold texts that no row has.
TIME = pa.timestamp("us")

BLOCKS_AHEAD = 16
CHUNK_BYTES = 4 << 20
GZIP_ERROR = cast(type[Exception], igzip_lib.IsalError)
LOOKUP_SPAN = 1 << 20
_BYTES = pa.binary(), pa.large_binary(), pa.binary_view()
CHOOSING_TYPES = {ID: ID, TEXT: pa.dictionary(pa.int32(), pa.binary())}

Columns = Mapping[str, pa.DataType]


class Kept(NamedTuple):
    """The chosen rows of a batch, unconverted, their places in it, and its number of rows."""

    cells: pa.RecordBatch
    places: Int[np.ndarray, " kept"]
    among: int


Batches = Generator[tuple[Kept, int]]
"""Each batch comes with the number of the file's bytes that are read so far."""


@dataclass(frozen=True)
class Where:
    """Chooses the rows for which `test` is true of `column`. It may be called from many threads."""

    column: str
    test: Callable[[pa.Array], pa.BooleanArray | Bool[np.ndarray, " rows"]]

    @classmethod
    def among(cls, column: str, values: Sequence[int] | Sequence[str]) -> "Where":
        """The rows whose `column` holds one of `values`."""
        value_set = pa.array(values)
        if value_set.type == ID and 0 < np.min(values) <= np.max(values) < LOOKUP_SPAN:
            # A table is faster than hashing.
            table = np.bincount(np.asarray(values), minlength=np.max(values) + 2) > 0
            return cls(column, lambda ids: table.take(to_numpy(ids, np.int64), mode="clip"))
        return cls(column, lambda cells: pc.is_in(cells, value_set.cast(cells.type)))


def scan(
    path: Path,
    columns: Columns,
    where: Where | None = None,
    optional: Sequence[str] = (),
    progress: Callable[[int, int], None] = lambda rows, size: None,
) -> Iterator[pa.Table]:
    """Yields the chosen rows of a CSV, gzipped CSV or Parquet file, in order, a chunk at a time.

    Args:
        path: The file. Its headers may be in any letter case.
        columns: Lower-case names with `ID`, `NUMBER`, `TEXT`, `FEW_TEXTS`, `CODE` or `TIME`. Times
            come back as float64 seconds since 1970, which hold any date that a database uses.
        where: Which rows to keep; all by default.
        optional: Those of `columns` that the file may lack. They then come back empty.
        progress: Called with the rows and the bytes of the file that were read since its last call.

    Raises:
        InputError: The file is damaged, lacks a column, or has a cell of the wrong kind in a row
            that is kept.
    """
    read = _parquet_batches if path.suffix.lower() == ".parquet" else _csv_batches
    held: list[pa.RecordBatch] = []
    rows = position = held_bytes = 0
    with (
        _faults_named(path),
        path.open("rb") as file,
        ahead(read(path, file, columns, where, optional)) as batches,
    ):
        for (cells, places, among), reached in batches:
            if len(places):
                held.append(cells.append_column("row", to_arrow(rows + places)))
                held_bytes += held[-1].get_total_buffer_size()
            progress(among, reached - position)
            rows, position = rows + among, reached
            if held_bytes >= CHUNK_BYTES:
                yield _converted(path, held, columns)
                held, held_bytes = [], 0
        if held:
            yield _converted(path, held, columns)


@contextlib.contextmanager
def ahead[T](batches: Generator[T]) -> Iterator[Iterator[T]]:
    """The same batches, of which another thread keeps a few ready."""

    def ready() -> Iterator[T]:
        while (batch := next(drawn)) is not None:
            yield batch

    drawn = map_ahead(lambda _: next(batches, None), itertools.count(), 1, BLOCKS_AHEAD)
    with contextlib.closing(batches), contextlib.closing(drawn):
        yield ready()


@contextlib.contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, GZIP_ERROR, csv.Error) as error:
        cause = re.split(r"invalid value|(?<=\d): (?!Expected)", str(error))[0][:200]
        raise InputError(f"{path} is damaged or unreadable: {cause}") from None


def _bad_cell(path: Path, row: int, column: str, kind: pa.DataType) -> InputError:
    """Leaves the cell unquoted: where lines have slipped, it may be part of a note."""
    wanted = {ID: "a whole number", NUMBER: "a number", TIME: "a time as YYYY-MM-DD HH:MM:SS"}
    cause = f"the cell is not {wanted.get(kind, 'UTF-8 text')}"
    return InputError(f"{path}, data row {row:,}, column {column}: {cause}.")


def _spellings(
    path: Path, header: Sequence[str], columns: Columns, optional: Sequence[str]
) -> dict[str, str]:
    """How the file spells each of `columns` that it has."""
    spelt = {name.strip().lower(): name for name in header}
    for name in columns:
        if name not in spelt and name not in optional:
            raise InputError(f"{path} has no column {name}.{suggest(name, spelt)}")
    return {name: spelt[name] for name in columns if name in spelt}


def _csv_batches(
    path: Path, file: IO[bytes], columns: Columns, where: Where | None, optional: Sequence[str]
) -> Batches:
    stream = igzip.open(file) if path.suffix.lower() == ".gz" else file
    first_line = stream.readline(BLOCK_BYTES).decode("utf-8-sig", errors="replace")
    header = next(csv.reader([first_line]))
    spelt = _spellings(path, header, columns, optional)
    types = dict.fromkeys(spelt.values(), pa.binary())
    if where and (kind := CHOOSING_TYPES.get(columns[where.column])):
        types[spelt[where.column]] = kind

    def choose(batch: pa.RecordBatch, first: int) -> Kept:
        return _kept(path, batch.rename_columns(list(spelt)), first, columns, where)

    try:
        for kept in parse(stream, header, types, choose):
            yield kept, file.tell()
    except BadRow as row:
        if where and row.cells is None:
            raise _bad_cell(path, row.number, where.column, columns[where.column]) from None
        cause = f"{row.cells} columns, not {len(header)}"
        raise InputError(f"{path}, data row {row.number:,}: {cause}.") from None
    except OpenQuote:
        raise InputError(f"{path} is cut short, or has a quote that is not closed.") from None


def _parquet_batches(
    path: Path, file: IO[bytes], columns: Columns, where: Where | None, optional: Sequence[str]
) -> Batches:
    schema = pq.read_schema(file)
    spelt = _spellings(path, schema.names, columns, optional)
    coded = [spelt[name] for name in spelt if columns[name] == FEW_TEXTS]
    if where and columns[where.column] == TEXT:
        coded.append(spelt[where.column])
        where = _remembering(where)
    # Bytes may not be UTF-8, and a fault in a dictionary has no row to name.
    coded = [x.name for x in schema if x.name in coded and x.type not in _BYTES]
    size, rows = path.stat().st_size, 0
    with pq.ParquetFile(path, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False) as data:
        names = list(spelt.values())
        for batch in data.iter_batches(_rows_in_a_block(data.metadata, names), columns=names):
            named = batch.select(names).rename_columns(list(spelt))
            kept, rows = _kept(path, named, rows, columns, where), rows + len(batch)
            yield kept, size * rows // max(data.metadata.num_rows, 1)


def _remembering(where: Where) -> Where:
    """For one thread: tests once the dictionary that all batches of a row group come with."""
    tested: pa.Array | None = None
    mask: pa.BooleanArray | None = None

    def test(texts: pa.Array) -> pa.BooleanArray:
        nonlocal tested, mask
        if tested is None or not texts.equals(tested):
            tested, mask = texts, where.test(texts)
        return mask

    return Where(where.column, test)


def _rows_in_a_block(metadata: pq.FileMetaData, names: Sequence[str]) -> int:
    """How many rows of these columns fill about a block, be they numbers or whole notes."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    stored = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema in names)
    return 1 + BLOCK_BYTES // (8 * len(names) + stored // max(metadata.num_rows, 1))


def _kept(
    path: Path, batch: pa.RecordBatch, first: int, columns: Columns, where: Where | None
) -> Kept:
    """The rows that pass the test, which is applied once to each distinct text."""
    if not where:
        return Kept(batch, np.arange(len(batch)), len(batch))
    cells, kind = batch[where.column], columns[where.column]
    if pa.types.is_dictionary(cells.type):
        mask = where.test(cells.dictionary.cast(kind)).take(cells.indices)
    elif cells.type == kind:
        mask = where.test(cells)
    else:
        numbered = batch.append_column("row", pa.arange(first, first + len(batch)))
        mask = where.test(_column(path, numbered, where.column, kind))
    places = np.flatnonzero(mask if isinstance(mask, np.ndarray) else to_mask(mask))
    kept = batch.take(to_arrow(places))
    if pa.types.is_dictionary(cells.type):  # Joining batches would merge their whole dictionaries.
        texts = kept[where.column].dictionary_decode()
        kept = kept.set_column(kept.schema.names.index(where.column), where.column, texts)
    return Kept(kept, places, len(batch))


def _converted(path: Path, batches: list[pa.RecordBatch], columns: Columns) -> pa.Table:
    batch = pa.concat_batches(batches)
    return pa.table({name: _column(path, batch, name, kind) for name, kind in columns.items()})


def _column(path: Path, batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
    """One converted column, or an error that names the first cell that is not of its kind."""
    cells = batch[name] if name in batch.schema.names else pa.nulls(len(batch))
    if kind == CODE and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        raise InputError(
            f"{path}, column {name}: codes that are stored as numbers have lost their leading "
            "zeros. Export them as text."
        )
    try:
        return _cast(cells, kind)
    except pa.ArrowInvalid:
        if len(batch) > 1:
            half = len(batch) // 2
            _column(path, batch.slice(0, half), name, kind)
            _column(path, batch.slice(half), name, kind)
        raise _bad_cell(path, batch["row"][0].as_py() + 1, name, kind) from None


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == TIME:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            stamps = cells.cast(TIME, safe=False)
        else:
            stamps = cells.cast(TEXT).cast(TIME)
        return pc.divide(stamps.cast(ID).cast(NUMBER, safe=False), 1e6)
    if kind == ID and not pa.types.is_integer(cells.type):
        cells = cells.cast(NUMBER)  # An export with gaps in a column writes the id 17 as 17.0.
    if kind == FEW_TEXTS and not pa.types.is_dictionary(cells.type):
        cells = cells.cast(TEXT)
    return cells.cast(TEXT if kind == CODE else kind)
