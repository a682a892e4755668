"""Finds tables and reads them, whole or in batches of bounded size."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lupi_jax import limits
from lupi_jax.errors import InputError, suggest
from lupi_jax.tables import csv_file
from lupi_jax.tables.cells import Dialect, canonical, squashed, tidy
from lupi_jax.tables.table import TEXT, Table, blank

SUFFIXES = (".csv", ".csv.gz", ".parquet")
BATCH_CELLS = 2**22

# What pandas calls a column that has no name.
_UNNAMED = re.compile(r"|unnamed:_[0-9]+|index_level_[0-9]+")
_OTHER_TEXT = (pa.string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())

Block = tuple[list[pa.Array], np.ndarray]


def find_table(folder: Path, name: str) -> Path | None:
    """NAME.csv, NAME.csv.gz or NAME.parquet in `folder`, in any letter case, if one is there."""
    names = {name.lower() + suffix for suffix in SUFFIXES}
    with _reading(folder):
        found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Keep only one.")
    return found[0] if found else None


def read_table(path: Path, required: Sequence[str]) -> Table:
    """Reads a whole CSV or Parquet file that has the `required` columns, without its empty rows."""
    return Table.join(list(read_batches(path, required)))


def read_batches(path: Path, required: Sequence[str]) -> Iterator[Table]:
    """Like `read_table`, in batches. There is always at least one, which may have no rows."""
    with _reading(path):
        if path.suffix.lower() == ".parquet":
            with pq.ParquetFile(
                path,
                binary_type=pa.large_binary(),
                pre_buffer=False,
                buffer_size=2**16,
                page_checksum_verification=True,
            ) as file:
                names = file.schema_arrow.names
                batches = file.iter_batches(_batch_rows(names))
                blocks = _numbered(_validated(batch).columns for batch in batches)
                yield from _tables(path, names, blocks, required, Dialect())
        else:
            header = csv_file.find_header(path, required)
            blocks = csv_file.batches(path, header)
            yield from _tables(path, header.names, blocks, required, Dialect(header.separator))


def frame_batches(frame: Any, name: str, required: Sequence[str]) -> Iterator[Table]:
    """Like `read_batches`, for a pandas, Polars or Arrow frame, or a dict of columns."""
    with _reading(name):
        if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
            if any(level and level not in frame.columns for level in frame.index.names):
                frame = frame.reset_index(allow_duplicates=True)
            names = [str(header) for header in frame.columns]
            arrays = [_from_pandas(column) for _, column in frame.items()]
        elif isinstance(frame, Mapping) or hasattr(frame, "__arrow_c_stream__"):
            try:
                table = pa.table(frame)
            except TypeError as error:
                raise InputError(f"{name} needs a list of one type per column: {error}") from None
            names, arrays = table.column_names, table.columns
        else:
            raise InputError(f"{name} is a {type(frame).__name__}, not a data frame.")
        size, step = len(arrays[0]) if arrays else 0, _batch_rows(names)
        blocks = _numbered(
            [array.slice(start, step) for array in arrays] if size > step else arrays
            for start in range(0, size, step)
        )
        yield from _tables(name, names, blocks, required, Dialect())


@contextlib.contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:150]
        raise InputError(f"{path} is damaged or cannot be read: {cause}") from None


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Parquet's reader does not check that text is UTF-8."""
    batch.validate(full=True)
    return batch


def _from_pandas(column: Any) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(column.values if column.dtype.kind != "M" else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(column.astype("string"))


def _batch_rows(names: Sequence[str]) -> int:
    return max(1, BATCH_CELLS // max(4, len(names)))


def _numbered(batches: Iterable[list[pa.Array]]) -> Iterator[Block]:
    row = 1
    for arrays in batches:
        yield arrays, np.arange(row, row + len(arrays[0]))
        row += len(arrays[0])


def _plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, with one type for text."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.DoubleArray | pa.LargeStringArray):
        return array
    if isinstance(array, pa.DictionaryArray):
        return _plain(array.dictionary).take(array.indices)
    if array.type == pa.float16():
        return array.cast(pa.float32())
    return array.cast(TEXT) if array.type in (*_OTHER_TEXT, pa.null()) else array


def _tables(
    path: Path | str,
    names: Sequence[str],
    blocks: Iterator[Block],
    required: Sequence[str],
    dialect: Dialect,
) -> Iterator[Table]:
    """Checks the header, then names the columns of each block and drops its empty rows."""
    limits.check(len(names), limits.MAX_COLUMNS, f"columns in {path}")
    places: dict[str, int] = {}
    unnamed = []
    for place, name in enumerate(names):
        key = canonical(name)
        if _UNNAMED.fullmatch(key):
            # An unnamed first column holds the row numbers that pandas and R write.
            unnamed += [place] if place and not key.startswith("index") else []
        elif places.setdefault(key, place) != place:
            raise InputError(f"{path} has two columns named {tidy(name)}. Rename or remove one.")
    headers = {key: tidy(names[place]) for key, place in places.items()}
    for name in required:
        if name not in places and squashed(name) not in map(squashed, places):
            raise InputError(f"{path} has no column {name}.{suggest(name, places)}")

    first = next(blocks, None) or ([pa.nulls(0, TEXT)] * len(names), np.arange(0))
    for arrays, rows in itertools.chain([first], blocks):
        for place in unnamed:
            if not (empty := blank(_plain(arrays[place]))).all():
                raise InputError(
                    f"{path}, row {rows[empty.argmin()]}: column {place + 1} has a value but no "
                    "name in the header. Name the column or remove it."
                )
        columns = {key: _plain(arrays[place]) for key, place in places.items()}
        empty = np.ones(len(rows), bool)
        for array in columns.values():
            if not empty.any():
                break
            empty &= blank(array)
        yield Table(path, headers, columns, rows, dialect).where(~empty)
