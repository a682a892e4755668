"""Leftmost-longest search for word sequences, with an Aho-Corasick automaton over word numbers.

Searching numbers instead of letters makes every match start and end on a word boundary, and keeps
the automaton of a large terminology small.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind
from jaxtyping import Bool, Int

from lupi_jax.text.layout import Layout, lay_out
from lupi_jax.text.tokens import BETWEEN_TEXTS, NEWLINE, Tokens, map_batches

_SMALL_AUTOMATON = 200_000
_PAIR_BITS = 26
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Numbering(dict[str, int]):
    """Gives each new word the next number, from 1."""

    def __missing__(self, word: str) -> int:
        self[word] = number = len(self) + 1
        return number

    def of(self, words: Sequence[str]) -> Int[np.ndarray, " words"]:
        """The numbers of `words`."""
        return np.fromiter(map(self.__getitem__, words), np.int32, len(words))


@dataclass(frozen=True)
class Sequences:
    """Phrases as word numbers, end to end. Word `n` is `words[n - 1]`."""

    words: list[str]
    numbers: Int[np.ndarray, " total"]
    lengths: Int[np.ndarray, " phrases"]

    def select(self, keep: Bool[np.ndarray, " phrases"]) -> "Sequences":
        """Only some of the phrases."""
        return Sequences(self.words, self.numbers[keep.repeat(self.lengths)], self.lengths[keep])


def to_sequences(phrases: Sequence[str]) -> Sequences:
    """Splits and normalises phrases just as notes are."""

    def split(tokens: Tokens) -> tuple[list[str], np.ndarray, np.ndarray]:
        kept = lay_out(tokens).readable
        kept = kept[(tokens.first[kept] != BETWEEN_TEXTS) & (tokens.first[kept] != NEWLINE)]
        return tokens.words, tokens.index[kept], np.diff(kept.searchsorted(tokens.borders))

    numbering = Numbering()
    numbers, lengths = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
    for words, index, counts in map_batches(split, phrases):
        numbers.append(numbering.of(words)[index])
        lengths.append(counts)
    return Sequences(list(numbering), np.concatenate(numbers), np.concatenate(lengths))


class Found(NamedTuple):
    """Matches in order of position: what was found, and its first and last token."""

    which: Int[np.ndarray, " found"]
    first: Int[np.ndarray, " found"]
    last: Int[np.ndarray, " found"]


def spread(first: Int[np.ndarray, " n"], stop: Int[np.ndarray, " n"]) -> Int[np.ndarray, " total"]:
    """Every position of the ranges `first[i]` to `stop[i] - 1`."""
    lengths = stop - first
    offsets = (stop - lengths.cumsum()).repeat(lengths)
    return offsets + np.arange(len(offsets))


class Search:
    """Finds non-empty phrases in tokens. Of equal phrases, the first is reported."""

    def __init__(self, phrases: Sequences) -> None:
        used = np.bincount(phrases.numbers, minlength=len(phrases.words) + 1) > 0
        words = [phrases.words[number - 1] for number in used.nonzero()[0].tolist()]
        self._numbers = dict(zip(words, range(1, len(words) + 1), strict=True))
        self._width = max(1, -(-len(words).bit_length() // 7))
        numbers = used.cumsum(dtype=np.int32)[phrases.numbers]
        # Most matches are single words, which a table finds without a Python object for each.
        is_long = phrases.lengths > 1
        in_long = is_long.repeat(phrases.lengths)
        singles, earliest = np.unique(numbers[~in_long], return_index=True)
        self._single = np.full(len(words) + 1, -1)
        self._single[singles] = (~is_long).nonzero()[0][earliest]
        self._long = is_long.nonzero()[0]
        data = self._encode(numbers[in_long])
        cuts = np.append(0, phrases.lengths[is_long].cumsum() * self._width).tolist()
        self._automaton = BytesAhoCorasick(
            (data[start:stop] for start, stop in pairwise(cuts)),
            MatchKind.LeftmostLongest,
            Implementation.DFA if len(data) < _SMALL_AUTOMATON else Implementation.ContiguousNFA,
        )

    def _encode(self, numbers: Int[np.ndarray, " n"]) -> bytes:
        """Seven bits a byte. The eighth marks a word's first byte, so no match is out of step."""
        data = np.empty((len(numbers), self._width), np.uint8)
        for byte in range(self._width):
            data[:, byte] = (numbers >> 7 * byte) & 127
        data[:, 0] |= 128
        return data.tobytes()

    def find(self, tokens: Tokens, layout: Layout) -> Found:
        """The longest phrase at each place, from left to right and without overlaps."""
        numbers = tokens.look_up(self._numbers).take(layout.readable)
        which, last = self._single.take(numbers), layout.readable
        if matches := self._automaton.find_matches_as_indexes(self._encode(numbers)):
            found, start, stop = np.fromiter(chain.from_iterable(matches), int).reshape(-1, 3).T
            start, stop, last = start // self._width, stop // self._width, last.copy()
            which[spread(start, stop)] = -1
            which[start], last[start] = self._long[found], last[stop - 1]
        places = (which >= 0).nonzero()[0]
        return Found(which[places], layout.readable[places], last[places])


def may_occur(phrases: Sequences, texts: Sequence[str]) -> Bool[np.ndarray, " phrases"]:
    """False for most of the phrases that are in none of the texts, and never for one that is.

    A phrase can occur only if each pair of neighbouring words in it does. Pairs are hashed.
    """
    numbers = dict(zip(phrases.words, range(1, len(phrases.words) + 1), strict=True))
    seen_word = np.zeros(len(numbers) + 1, bool)
    seen_pair = np.zeros(1 << _PAIR_BITS, bool)

    def pairs(words: np.ndarray) -> np.ndarray:
        both = words[:-1].astype(np.uint64) << np.uint64(32) | words[1:].astype(np.uint64)
        return (both * _GOLDEN_RATIO >> np.uint64(64 - _PAIR_BITS)).view(np.int64)

    def mark(tokens: Tokens) -> None:
        words = tokens.look_up(numbers).take(lay_out(tokens).readable)
        seen_word[words] = seen_pair[pairs(words)] = True

    for _ in map_batches(mark, texts):
        pass
    starts = phrases.lengths.cumsum() - phrases.lengths
    possible = np.append(True, seen_pair[pairs(phrases.numbers)])
    possible[starts] = seen_word[phrases.numbers[starts]]
    return np.logical_and.reduceat(possible, starts)
