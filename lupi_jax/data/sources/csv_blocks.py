"""Parses a large CSV stream on several cores, with the result of parsing it on one.

The stream is cut into blocks at line ends. A line end may lie inside a quoted cell, so each block
gets `LAST_LINE` appended, which the parser sees as a row only if no quote is open. From the first
block that fails this or has any fault, one parser takes the rest, and it alone reports faults.
"""

import collections
import contextlib
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.csv

BLOCK_BYTES = 2 << 20
MAX_PARSERS = 4  # One thread decompresses about as fast as three parse.
NULLS = ["", "NA", "NULL", "NaN", "\\N"]
LAST_LINE = "the end"
_TAIL = f"\n{LAST_LINE}\n".encode()


@dataclass
class BadRow(Exception):
    """A row, counted from 1, with the wrong number of cells, or else with one of the wrong type."""

    number: int
    cells: int | None = None


class OpenQuote(Exception):
    """The stream stops inside a quoted cell, which Arrow itself accepts."""


def parse(
    stream: IO[bytes], header: Sequence[str], types: Mapping[str, pa.DataType]
) -> Iterator[pa.RecordBatch]:
    """Yields in order the columns in `types`, from a seekable stream that is past its header.

    Raises:
        BadRow: At the first such row.
        OpenQuote: After the last row.
    """

    def parse_block(block: bytes) -> list[pa.RecordBatch] | None:
        with contextlib.suppress(BadRow, OpenQuote, pa.ArrowInvalid):
            return list(_batches(pa.BufferReader(block), len(block), header, types, 0))
        return None

    def started() -> Iterator[tuple[int, Future]]:
        queue = collections.deque[tuple[int, Future]]()
        for start, block in _blocks(stream):
            queue.append((start, pool.submit(parse_block, block)))
            if len(queue) > 2 * parsers:
                yield queue.popleft()
        yield from queue

    rows, parsers = 0, min(os.cpu_count() or 1, MAX_PARSERS)
    with ThreadPoolExecutor(parsers) as pool:
        for start, parsed in started():
            if (batches := parsed.result()) is None:
                stream.seek(start)
                yield from _batches(_WithTail(stream), BLOCK_BYTES, header, types, rows)
                return
            rows += sum(map(len, batches))
            yield from batches


def _blocks(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each block's place and bytes. One that stops within a line gets no tail, and so fails."""
    start = stream.tell()
    while block := stream.read(BLOCK_BYTES):
        line = stream.readline(BLOCK_BYTES)
        yield start, b"".join([block, line, _TAIL * (len(line) < BLOCK_BYTES)])
        start += len(block) + len(line)


class _WithTail(io.RawIOBase):
    """A stream and then `LAST_LINE`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._tail = stream, io.BytesIO(_TAIL)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block = self._stream.read(size)
        return block + self._tail.read(size - len(block))


def _batches(
    source: pa.NativeFile | _WithTail,
    block_bytes: int,
    header: Sequence[str],
    types: Mapping[str, pa.DataType],
    rows_before: int,
) -> Iterator[pa.RecordBatch]:
    """Parses rows that end with `LAST_LINE`."""
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged[:] = [row]
        return "skip" if row.text == LAST_LINE else "error"

    try:
        with pyarrow.csv.open_csv(
            source,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_bytes, column_names=header),
            pyarrow.csv.ParseOptions(newlines_in_values=True, invalid_row_handler=on_ragged),
            pyarrow.csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=NULLS,
                strings_can_be_null=True,
            ),
        ) as reader:
            yield from reader
    except pa.ArrowInvalid as error:
        if ragged and ragged[0].text != LAST_LINE:
            raise BadRow(rows_before + ragged[0].number, ragged[0].actual_columns) from None
        if found := re.search(r"Row #(\d+): CSV conversion", str(error)):
            raise BadRow(rows_before + int(found[1])) from None
        raise
    if not ragged:
        raise OpenQuote
