"""Streams chosen columns and rows of one large table, in bounded memory.

Decompression runs in one of Arrow's threads while the caller's thread parses. Only the column that
chooses the rows is converted in full; the others are converted after the choice.
"""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip, isal_zlib

from lupi_jax.errors import InputError, suggest

ID = pa.int64()
NUMBER = pa.float64()
TEXT = pa.string()
TIME = pa.timestamp("us")

BLOCK_BYTES = 4 << 20
CHUNK_BYTES = 16 << 20
PARQUET_ROWS = 1 << 16
NULLS = ["", "NA", "NULL", "NaN", "\\N"]

Columns = Mapping[str, pa.DataType]


@dataclass(frozen=True)
class Where:
    """Chooses the rows for which `test` is true of `column`."""

    column: str
    test: Callable[[pa.Array], pa.BooleanArray]

    @classmethod
    def among(cls, column: str, values: Sequence[int] | Sequence[str]) -> "Where":
        """The rows whose `column` holds one of `values`."""
        value_set = pa.array(values)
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
        columns: Lower-case names with `ID`, `NUMBER`, `TEXT` or `TIME`. Times come back as float64
            seconds since 1970, which hold any date that a database uses.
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
    with _faults_named(path), path.open("rb") as file:
        for batch, reached in read(path, file, columns, where, optional):
            kept = batch.append_column("row", pa.arange(rows, rows + len(batch)))
            if where:
                kept = kept.filter(_chosen(path, kept, where, columns[where.column]))
            progress(len(batch), reached - position)
            rows, position = rows + len(batch), reached
            if len(kept):
                held.append(kept)
                held_bytes += kept.nbytes
            if held_bytes >= CHUNK_BYTES:
                yield _converted(path, held, columns)
                held, held_bytes = [], 0
        if held:
            yield _converted(path, held, columns)


@contextlib.contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    """Turns a reader's error into one that names the file and quotes none of its rows."""
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, isal_zlib.error, csv.Error) as error:
        cause = re.sub(r"(columns, got \d+):.*", r"\1", str(error), flags=re.DOTALL)
        raise InputError(f"{path} is damaged or unreadable: {cause[:200]}") from None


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
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Unconverted batches, each with the number of the file's bytes read so far."""
    stream = igzip.open(file) if path.suffix.lower() == ".gz" else file
    first_line = stream.readline(BLOCK_BYTES).decode("utf-8-sig", errors="replace")
    header = next(csv.reader([first_line]))
    spelt = _spellings(path, header, columns, optional)
    if not stream.peek(1):  # type: ignore[union-attr]
        return
    types = dict.fromkeys(spelt.values(), pa.binary())
    if where:
        is_text = columns[where.column] == TEXT
        types[spelt[where.column]] = pa.dictionary(pa.int32(), TEXT) if is_text else ID
    with pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=BLOCK_BYTES, column_names=header, skip_rows=0
        ),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            include_columns=list(types),
            column_types=types,
            null_values=NULLS,
            strings_can_be_null=True,
        ),
    ) as reader:
        for batch in reader:
            yield batch.rename_columns(list(spelt)), file.tell()


def _parquet_batches(
    path: Path, file: IO[bytes], columns: Columns, where: Where | None, optional: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """As `_csv_batches`; the bytes are in proportion to the rows."""
    spelt = _spellings(path, pq.read_schema(file).names, columns, optional)
    coded = [spelt[where.column]] if where and columns[where.column] == TEXT else None
    size, rows = path.stat().st_size, 0
    with pq.ParquetFile(path, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False) as data:
        for batch in data.iter_batches(PARQUET_ROWS, columns=list(spelt.values())):
            rows += len(batch)
            named = batch.select(list(spelt.values())).rename_columns(list(spelt))
            yield named, size * rows // max(data.metadata.num_rows, 1)


def _chosen(path: Path, batch: pa.RecordBatch, where: Where, kind: pa.DataType) -> pa.Array:
    """Applies the test, once for each distinct text."""
    cells = batch[where.column]
    if pa.types.is_dictionary(cells.type):
        return where.test(cells.dictionary.cast(kind)).take(cells.indices)
    return where.test(_column(path, batch, where.column, kind))


def _converted(path: Path, batches: list[pa.RecordBatch], columns: Columns) -> pa.Table:
    batch = pa.concat_batches(batches)
    return pa.table({name: _column(path, batch, name, kind) for name, kind in columns.items()})


def _column(path: Path, batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
    """One converted column, or an error that names the first cell that is not of its kind."""
    cells = batch[name] if name in batch.schema.names else pa.nulls(len(batch))
    try:
        return _cast(cells, kind)
    except pa.ArrowInvalid:
        if len(batch) > 1:
            half = len(batch) // 2
            _column(path, batch.slice(0, half), name, kind)
            _column(path, batch.slice(half), name, kind)
        wanted = {ID: "a whole number", NUMBER: "a number", TIME: "a time as YYYY-MM-DD HH:MM:SS"}
        raise InputError(
            f"{path}, data row {batch['row'][0].as_py() + 1:,}, column {name}: "
            f"the cell is not {wanted.get(kind, 'UTF-8 text')}."
        ) from None


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == TIME:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            stamps = cells.cast(TIME, safe=False)
        else:
            stamps = cells.cast(TEXT).cast(TIME)
        return pc.divide(stamps.cast(ID).cast(NUMBER, safe=False), 1e6)
    if kind == ID and not pa.types.is_integer(cells.type):
        cells = cells.cast(NUMBER)  # An export with gaps in a column writes the id 17 as 17.0.
    return cells.cast(kind)
