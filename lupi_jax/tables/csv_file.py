"""Streams a CSV file as text cells, after finding its header and separator."""

import codecs
import csv
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from lupi_jax import limits
from lupi_jax.errors import InputError, suggest
from lupi_jax.tables.cells import canonical, squashed
from lupi_jax.tables.table import OPEN_QUOTE, TEXT

SEPARATORS = ",;\t|"
TITLE_LINES = 100
HEAD_BYTES = 2**21
NOT_UTF8 = "is not UTF-8 text. Save it as CSV UTF-8, or as Parquet."


@dataclass(frozen=True)
class Header:
    """A file's column names and separator, and the rows and bytes that precede its data."""

    names: list[str]
    separator: str
    rows: int
    size: int


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _split(lines: list[bytes], start: int, separator: str) -> Header:
    """Line `start` as a header, with any further lines that its quotes span."""
    text = (line.decode("utf-8-sig", "replace") for line in itertools.islice(lines, start, None))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        names = next(reader)
    except csv.Error:
        names = []
    return Header(names, separator, start + 1, sum(map(len, lines[: start + reader.line_num])))


def find_header(path: Path, required: Sequence[str]) -> Header:
    """The first line that names all `required` columns, or else the one that names the most."""
    with _open(path) as stream:
        head = stream.read(HEAD_BYTES)
    try:
        if not codecs.getincrementaldecoder("utf-8-sig")().decode(head).strip():
            raise InputError(f"{path} is empty.")
    except UnicodeDecodeError:
        raise InputError(f"{path} {NOT_UTF8}") from None
    lines = head.splitlines(keepends=True)[: 2 * TITLE_LINES]
    wanted = set(map(squashed, required))

    def score(header: Header) -> tuple[int, int]:
        return len(wanted.intersection(map(squashed, header.names))), len(header.names)

    candidates = []
    for start in range(min(len(lines), TITLE_LINES)):
        candidates.append(max((_split(lines, start, mark) for mark in SEPARATORS), key=score))
        if score(candidates[-1])[0] == len(wanted) and any(candidates[-1].names):
            break
    best = max(candidates, key=lambda header: (score(header)[0], any(header.names)))
    if wanted and not score(best)[0]:
        hint = suggest(required[0], (canonical(name) for name in best.names if len(name) < 40))
        raise InputError(f"{path} has no header row with the column {required[0]}.{hint}")
    limits.check(len(best.names), limits.MAX_COLUMNS, f"columns in {path}")
    return best


def _ends_in_quote(path: Path) -> bool:
    last = b""
    with _open(path) as stream:
        while block := stream.read(HEAD_BYTES):
            last = block.rstrip()[-1:] or last
    return last == b'"'


def batches(path: Path, header: Header) -> Iterator[tuple[list[pa.Array], np.ndarray]]:
    """Yields the columns of each block of rows, and the rows' numbers. Empty cells are null."""
    spaces: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def on_invalid(row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(header.separator, "").strip(" \t\x1a\u00a0"):
            ragged.append(row)
            return "error"
        spaces.append(header.rows + row.number)
        return "skip"

    names = [str(index) for index in range(len(header.names))]
    row, last_cell = header.rows, ""
    with _open(path) as stream:
        stream.read(header.size)
        try:
            for batch in arrow_csv.open_csv(
                stream,
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=limits.MAX_ROW_BYTES, column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=header.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_invalid,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, TEXT),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            ):
                if len(batch):
                    rows = np.arange(row + 1, row + 1 + len(batch) + len(spaces))
                    rows = rows[~np.isin(rows, spaces)][: len(batch)]
                    row, last_cell = int(rows[-1]), batch.columns[-1][-1].as_py() or ""
                    spaces[:] = [number for number in spaces if number > row]
                    yield batch.columns, rows
        except pa.ArrowInvalid as error:
            # Arrow's own messages quote the row, which may be a patient's record.
            if "Empty CSV file" not in str(error):
                raise InputError(_explain(path, header, ragged, str(error))) from None
    # Arrow lets a quote that never closes swallow the rest of the file.
    if ("\n" in last_cell or "\r" in last_cell) and not _ends_in_quote(path):
        raise InputError(f"{path}, row {row}: {OPEN_QUOTE}")


def _explain(path: Path, header: Header, ragged: list[arrow_csv.InvalidRow], error: str) -> str:
    if ragged:
        row = ragged[0]
        return (
            f"{path}, row {header.rows + row.number}: the header has {row.expected_columns} cells "
            f"and this row has {row.actual_columns}. Look for an unquoted {header.separator!r} in "
            "a cell, a stray quote, a line that is not part of the table, or a file cut short."
        )
    if "straddl" in error:
        return f"{path} has a row of over {limits.MAX_ROW_BYTES:,} bytes, or an unclosed quote."
    return f"{path} {NOT_UTF8}"
