"""Concept vectors in word2vec's text and binary formats, and GloVe's. Any of them may be gzipped.

A token in these formats has no white space, so a name is written with "_" for each space, and with
percent escapes for "_", "%" and other white space or control characters.
"""

import gzip
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote

import numpy as np
from jaxtyping import Bool, Float, Float32

from lupi_jax.errors import InputError
from lupi_jax.files import atomic

MAX_WIDTH = 65_536
_MAX_TOKEN_BYTES = 65_536
_MAX_LINE_BYTES = _MAX_TOKEN_BYTES + 32 * MAX_WIDTH
_ESCAPED = re.compile(r"[%_\x00-\x1f\x7f\ufeff]|[^\S ]")
_LABELLED = re.compile(r"(.+) \[([^ \[\]]+)\]")
_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})\s*")
_BYTE_ORDER_MARK = "\ufeff".encode()

Rows = Iterator[tuple[bytes, Float32[np.ndarray, " width"]]]


def write_vectors(
    path: Path, names: Sequence[str], vectors: Float[np.ndarray, "names width"]
) -> None:
    """Writes word2vec text, or binary if `path` ends in .bin or .bin.gz. Nothing is rounded."""
    path = Path(path)
    vectors = np.asarray(vectors, "<f4")
    if vectors.ndim != 2 or len(vectors) != len(names) or not vectors.shape[1]:
        raise ValueError(f"{len(names)} names need one vector each, and got {vectors.shape}.")
    if not np.isfinite(vectors).all() or len(set(names)) < len(names):
        raise ValueError("The vectors must be finite and their names unique.")
    binary, numbers = _is_binary(path), b" ".join([b"%.8e"] * vectors.shape[1])
    with atomic(path) as scratch, _open(scratch, "wb") as file:
        file.write(b"%d %d\n" % vectors.shape)
        for name, vector in zip(names, vectors, strict=True):
            values = vector.tobytes() if binary else numbers % tuple(vector.tolist())
            file.write(_token(name).encode() + b" " + values + b"\n")


def read_vectors(
    path: Path, wanted: Sequence[str]
) -> tuple[Float32[np.ndarray, "wanted width"], Bool[np.ndarray, " wanted"]]:
    """Streams a file of vectors and keeps those of the `wanted` names.

    A name takes the first token of the best kind: the one that `write_vectors` gives it; the name
    with underscores for spaces; for "pneumonia [C0032285]", the identifier; and then the words
    alone, in any case. A file whose name ends in .bin or .bin.gz is binary.

    Returns:
        The vectors, zero where a name is missing, and which names were found.

    Raises:
        InputError: If the file is missing, cut short, ragged, or holds a value that is not finite.
    """
    path = Path(path)
    try:
        with _open(path, "rb") as file:
            first = file.readline(_MAX_LINE_BYTES).removeprefix(_BYTE_ORDER_MARK)
            count, width = _shape(path, first)
            if _is_binary(path):
                rows = _binary_rows(path, file, width)
            else:
                lines = iter(lambda: file.readline(_MAX_LINE_BYTES), b"")
                numbered = enumerate(itertools.chain([first if count is None else b""], lines), 1)
                rows = _text_rows(path, numbered, width)
            vectors, found, seen = _pick(rows, wanted, width)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if count is not None and seen != count:
        raise InputError(
            f"{path} has {seen:,} vectors, and its first line says {count:,}. Is it cut short?"
        )
    return vectors, found


def _open(path: Path, mode: str) -> IO[bytes]:
    return cast(IO[bytes], (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode))


def _is_binary(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".bin")


def _token(name: str) -> str:
    escaped = _ESCAPED.sub(lambda found: "%" + found[0].encode().hex("%").upper(), name)
    return escaped.replace(" ", "_") or "%"


def _keys(token: str) -> list[tuple[str, str]]:
    """The ways in which a token can match another, from the best to the loosest."""
    name = unquote(token.replace("_", " "))
    labelled = _LABELLED.fullmatch(name)
    words, identifier = labelled.groups() if labelled else (name, name)
    return [
        ("token", token),
        ("identifier", identifier.replace("_", " ")),
        ("words", words.replace("_", " ").casefold()),
    ]


def _pick(rows: Rows, wanted: Sequence[str], width: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The best row for each name, which names have one, and the number of rows."""
    takers: dict[tuple[str, str], list[int]] = {}
    for place, name in enumerate(wanted):
        for key in _keys(_token(name)):
            takers.setdefault(key, []).append(place)
    vectors = np.zeros((len(wanted), width), np.float32)
    missing = 3
    best, seen = [missing] * len(wanted), 0
    for token, vector in rows:
        seen += 1
        for rank, key in enumerate(_keys(token.decode(errors="replace"))):
            for place in takers.get(key, ()):
                if rank < best[place]:
                    best[place], vectors[place] = rank, vector
    return vectors, np.array(best, int) < missing, seen


def _shape(path: Path, first: bytes) -> tuple[int | None, int]:
    """The number of vectors, if the first line gives it, and their width."""
    if header := _HEADER.fullmatch(first):
        count, width = int(header[1]), int(header[2])
    elif _is_binary(path):
        raise InputError(
            f"{path} is not a binary word2vec file: its first line is not 'count width'."
        )
    else:
        count, width = None, len(first.split()) - 1
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(
            f"{path}, line 1: expected 'count width', or a token and its numbers with spaces "
            f"between them. The width must be from 1 to {MAX_WIDTH:,}."
        )
    return count, width


def _text_rows(path: Path, lines: Iterable[tuple[int, bytes]], width: int) -> Rows:
    for number, line in lines:
        if not (fields := line.split()):
            continue
        # Some GloVe tokens hold spaces (". . ."). A surplus number is a ragged row instead.
        token, values = fields[:-width], fields[-width:]
        vector = _numbers(values)
        if not token or (len(token) > 1 and _numbers(token[-1:]) is not None):
            cause = f"it has {len(fields) - 1:,} numbers, not {width:,}"
        elif vector is None:
            cause = "a value is not a number"
        elif not np.isfinite(vector).all():
            cause = "a value is not finite"
        elif not line[-1:].isspace() and _ends_early(values):
            cause = "the last number is cut short"
        else:
            yield b"_".join(token), vector
            continue
        advice = "" if line.isascii() else " If the file is binary, its name must end in .bin."
        raise InputError(f"{path}, line {number:,}: {cause}.{advice}")


def _numbers(fields: list[bytes]) -> Float32[np.ndarray, " n"] | None:
    try:
        with np.errstate(over="ignore"):
            return np.fromiter(map(float, fields), np.float32, len(fields))
    except ValueError:
        return None


def _ends_early(values: list[bytes]) -> bool:
    """Whether the numbers have a fixed count of decimals, and the last has fewer."""
    *others, last = (len(value.partition(b".")[2]) for value in values)
    return len(set(others)) == 1 and others[0] >= 4 and last < others[0]


def _binary_rows(path: Path, file: IO[bytes], width: int) -> Rows:
    """A row is a token, a space, `width` little-endian floats and perhaps a line end."""
    size, buffer, start = 4 * width, b"", 0
    longest = _MAX_TOKEN_BYTES + size
    for number in itertools.count(1):
        if len(buffer) - start <= longest:
            buffer, start = buffer[start:] + file.read(4 * longest), 0
        space = buffer.find(b" ", start, start + _MAX_TOKEN_BYTES)
        if space < 0 and not buffer[start:].strip():
            return
        token = buffer[start:space].removeprefix(b"\n")
        start = space + 1 + size
        if space < 0 or start > len(buffer) or b"\n" in token:
            raise InputError(
                f"{path}, vector {number:,}: it is cut short, or not {width:,} floats."
            )
        vector = np.frombuffer(buffer, "<f4", width, space + 1)
        if not np.isfinite(vector).all():
            raise InputError(f"{path}, vector {number:,}: a value is not finite.")
        yield token, vector
