"""Parses a large CSV stream on several cores, with the result of parsing it on one.

The stream is cut into blocks at line ends. A line end may lie inside a quoted cell, so each block
gets `LAST_LINE` appended, which the parser sees as a row only if no quote is open. From the first
block that fails this or has any fault, one parser takes the rest, and it alone reports faults.

One thread takes a block through decompression, parsing and the choice of rows. Passing it from core
to core instead costs up to half as much again.
"""

import contextlib
import io
import itertools
import re
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.csv

from lupi_jax.errors import InputError
from lupi_jax.threads import cores, map_ahead

BLOCK_BYTES = 4 << 20
MAX_THREADS = 5  # Decompression, which they do in turn, is about a fifth of the work.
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


def parse[T](
    stream: IO[bytes],
    header: Sequence[str],
    types: Mapping[str, pa.DataType],
    choose: Callable[[pa.RecordBatch, int], T],
) -> Iterator[T]:
    """Yields in order what `choose` makes of each batch.

    Args:
        stream: Seekable, and past its header.
        header: The name of every column.
        types: The columns to take.
        choose: Takes a batch and, for its errors, the number of rows before it. It is called from
            several threads with 0, and again with the true number if it raises an InputError.

    Raises:
        BadRow: At the first such row.
        OpenQuote: After the last row.
    """

    def parse_block(placed: tuple[int, bytes]) -> tuple[int, int, list[T] | None]:
        start, block = placed
        with contextlib.suppress(BadRow, OpenQuote, InputError, pa.ArrowInvalid):
            batches = list(_batches(block, header, types, 0))
            return start, sum(map(len, batches)), [choose(batch, 0) for batch in batches]
        return start, 0, None

    rows = 0
    with contextlib.closing(_in_turn(parse_block, _blocks(stream))) as blocks:
        for start, count, chosen in blocks:
            if chosen is None:
                blocks.close()
                stream.seek(start)
                for batch in _batches(_WithTail(stream), header, types, rows):
                    yield choose(batch, rows)
                    rows += len(batch)
                return
            rows += count
            yield from chosen


def _in_turn[T, U](work: Callable[[T], U], items: Iterator[T]) -> Generator[U]:
    """`map` on several threads, each of which draws the item that it then works on."""

    def draw_and_work(turns: tuple[threading.Event, threading.Event]) -> list[U]:
        turns[0].wait()
        try:
            drawn = list(itertools.islice(items, 1))
        finally:
            turns[1].set()
        return list(map(work, drawn))

    threads = min(cores(), MAX_THREADS)
    (first := threading.Event()).set()
    turns = itertools.pairwise(itertools.chain([first], iter(threading.Event, None)))
    with contextlib.closing(map_ahead(draw_and_work, turns, threads, 2 * threads)) as results:
        yield from (done for [done] in itertools.takewhile(bool, results))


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
    source: bytes | _WithTail,
    header: Sequence[str],
    types: Mapping[str, pa.DataType],
    rows_before: int,
) -> Iterator[pa.RecordBatch]:
    """Parses rows that end with `LAST_LINE`."""
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged[:] = [row]
        return "skip" if row.text == LAST_LINE else "error"

    size = len(source) if isinstance(source, bytes) else BLOCK_BYTES
    options = (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=header),
        pyarrow.csv.ParseOptions(newlines_in_values=True, invalid_row_handler=on_ragged),
        pyarrow.csv.ConvertOptions(
            include_columns=list(types),
            column_types=types,
            null_values=NULLS,
            strings_can_be_null=True,
        ),
    )
    try:
        if isinstance(source, bytes):  # `open_csv` would parse it in a thread of Arrow's.
            yield from pyarrow.csv.read_csv(pa.BufferReader(source), *options).to_batches()
        else:
            with pyarrow.csv.open_csv(source, *options) as reader:
                yield from reader
    except pa.ArrowInvalid as error:
        if ragged and ragged[0].text != LAST_LINE:
            raise BadRow(rows_before + ragged[0].number, ragged[0].actual_columns) from None
        if found := re.search(r"Row #(\d+): CSV conversion", str(error)):
            raise BadRow(rows_before + int(found[1])) from None
        raise
    if not ragged:
        raise OpenQuote
