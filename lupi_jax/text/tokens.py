"""Splits a batch of texts into tokens, as arrays.

The work is done in NumPy and Arrow, which release the interpreter lock, so batches run on threads.
Python sees each distinct spelling of a batch once.
"""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Int, UInt8

from lupi_jax import limits
from lupi_jax.text.words import normalise
from lupi_jax.threads import cores, map_ahead

BATCH_CHARS = 2_000_000
BETWEEN_TEXTS = 0
NEWLINE = ord("\n")
_DEIDENTIFIED = re.compile(r"\[\*\*[^\[\]\0]{0,200}\*\*\]")
_LOOKALIKES = {"’": "'", "‘": "'", "ʼ": "'", "´": "'", "−": "-", "—": "~", "…": ".", "“": '"',
               "”": '"', "\x85": "\n", "\u2028": "\n", "\u2029": "\n", "\u200b": " ", "\ufeff": " ",
               "\xad": "\xad"}  # fmt: skip


@dataclass(frozen=True)
class Tokens:
    """The words, punctuation marks and line ends of several texts.

    A `BETWEEN_TEXTS` token stands before and after each text, so every other token has neighbours.

    Attributes:
        start: Offset in characters, counted through the whole batch.
        end: One past the last character.
        first: The token's first byte in UTF-8.
        is_word: Whether it is made of letters and digits.
        index: Its place in `spellings` and `words`.
        spellings: The distinct tokens as written.
        words: Each spelling, normalised.
    """

    start: Int[np.ndarray, " tokens"]
    end: Int[np.ndarray, " tokens"]
    first: UInt8[np.ndarray, " tokens"]
    is_word: Bool[np.ndarray, " tokens"]
    index: Int[np.ndarray, " tokens"]
    spellings: list[str]
    words: list[str]

    def look_up(self, table: Mapping[str, int]) -> Int[np.ndarray, " tokens"]:
        """Each token's entry in a table of normalised words, or 0."""
        return np.fromiter(map(table.get, self.words, repeat(0)), np.int32).take(self.index)

    @functools.cached_property
    def borders(self) -> Int[np.ndarray, " texts+1"]:
        """The positions of the tokens between texts."""
        return (self.first == BETWEEN_TEXTS).nonzero()[0]

    def text_of(self, positions: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Which text of the batch holds each position."""
        return self.borders.searchsorted(positions, side="right") - 1

    def in_capitals(self, positions: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        """Whether some tokens are written in capital letters."""
        spellings = map(self.spellings.__getitem__, self.index[positions].tolist())
        return np.fromiter(map(str.isupper, spellings), bool)


def is_upper(byte: UInt8[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """Which bytes are A to Z. The subtraction wraps around."""
    return byte - np.uint8(ord("A")) < 26


def is_lower(byte: UInt8[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """Which bytes are a to z."""
    return byte - np.uint8(ord("a")) < 26


def is_digit(byte: UInt8[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """Which bytes are 0 to 9."""
    return byte - np.uint8(ord("0")) < 10


def one_of(characters: str) -> Bool[np.ndarray, "256"]:
    """A table that says whether a byte is among `characters`."""
    return np.isin(np.arange(256), list(characters.encode()))


@functools.lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    """Keeps a letter, and puts the nearest ASCII mark in the place of any other character."""
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    category = unicodedata.category(character)
    if category[0] in "LMN":
        return character
    compatible = unicodedata.normalize("NFKC", character)
    if len(compatible) == 1 and compatible.isascii():
        return compatible
    return "-" if category == "Pd" else "*"


def _with_plain_marks(text: str) -> str:
    if text.isascii():
        return text
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").copy()
    places = (codes > 127).nonzero()[0]
    distinct, index = np.unique(codes[places], return_inverse=True)
    codes[places] = np.array([ord(_plain(chr(code))) for code in distinct.tolist()])[index]
    return codes.tobytes().decode("utf-32-le")


def _clean(text: str) -> str:
    """Simplifies line ends and blanks de-identification marks, without moving any character."""
    text = text.replace("\0", " ")
    if "\r" in text:
        text = text.replace("\r\n", " \n").replace("\r", "\n")
    if "[**" in text:
        text = _DEIDENTIFIED.sub(lambda found: "_".ljust(len(found[0])), text)
    return text


def tokenise(texts: Iterable[str]) -> Tokens:
    """Splits texts. A decimal number or a word with an apostrophe is one token."""
    joined = _with_plain_marks("\0".join(["", *map(_clean, texts), ""]))
    data = np.frombuffer(joined.encode(), np.uint8)
    digit = is_digit(data)
    letter = is_lower(data | 32) | (data > 127)
    word = letter | digit
    word[1:-1] |= (data[1:-1] == ord(".")) & digit[:-2] & digit[2:]
    word[1:-1] |= (data[1:-1] == ord("'")) & letter[:-2] & letter[2:]
    solid = (data > ord(" ")) | (data == NEWLINE) | (data == BETWEEN_TEXTS)
    opens = solid.copy()
    opens[1:] &= ~(word[1:] & word[:-1])

    start = opens.nonzero()[0]
    offsets = np.append(opens[solid].nonzero()[0], np.count_nonzero(solid))
    end = start + (offsets[1:] - offsets[:-1])
    buffers = pa.py_buffer(offsets), pa.py_buffer(data[solid])
    encoded = pa.LargeStringArray.from_buffers(len(start), *buffers).dictionary_encode()
    index = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(start))
    spellings = encoded.dictionary.to_pylist()
    first, is_word = data.take(start), word.take(start)
    if len(data) > len(joined):
        trailing = (data >> 6 == 2).nonzero()[0]  # The bytes after a character's first.
        start, end = start - trailing.searchsorted(start), end - trailing.searchsorted(end)
    return Tokens(start, end, first, is_word, index, spellings, list(map(normalise, spellings)))


def in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Maps on one thread per core, in order, running only a few items ahead of the consumer."""
    threads = cores()
    if len(items) < 2 or threads == 1:
        return map(function, items)
    return map_ahead(function, items, threads, threads + 2)


def check_lengths(texts: Sequence[str]) -> Int[np.ndarray, " texts"]:
    """The texts' lengths. Refuses one that is longer than `MAX_NOTE_CHARS`."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    if len(texts):
        longest = int(lengths.argmax())
        what = f"characters in note {longest + 1:,}"
        limits.check(int(lengths[longest]), limits.MAX_NOTE_CHARS, what, "Split the note.")
    return lengths


def map_batches[R](function: Callable[[Tokens], R], texts: Sequence[str]) -> Iterator[R]:
    """Applies `function` to the tokens of consecutive batches of texts, on all cores."""
    if len(texts) == 1 and len(texts[0]) <= limits.MAX_NOTE_CHARS:
        return iter([function(tokenise(texts))])
    lengths = check_lengths(texts)
    filled = (lengths + 1).cumsum()
    size = min(BATCH_CHARS, max(BATCH_CHARS // 16, int(lengths.sum()) // 32))
    return in_parallel(lambda part: function(tokenise(texts[part])), runs(filled // size))


def runs(keys: Int[np.ndarray, " n"]) -> list[slice]:
    """The stretches over which `keys` stays the same."""
    cuts = [0, *((keys[1:] != keys[:-1]).nonzero()[0] + 1).tolist(), len(keys)]
    return list(map(slice, cuts, cuts[1:])) if len(keys) else []
