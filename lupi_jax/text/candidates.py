"""Reduces notes to the words that could be part of a present finding."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lupi_jax.text.context import Context
from lupi_jax.text.layout import lay_out
from lupi_jax.text.scopes import PRESENT
from lupi_jax.text.search import Numbering
from lupi_jax.text.stopwords import LINKS, NARRATIVE, TITLES
from lupi_jax.text.tokens import Tokens, is_upper, map_batches, one_of

# Letters, perhaps with a digit or two as in "hba1c". Numbers, dates and record ids are not words,
# and of single letters only those of "hepatitis c" or "x ray".
_WORD = re.compile(r"[bcdehktx]|[^\W\d_]{2,30}|[^\W\d_]{1,8}\d{1,2}[^\W\d_]{0,3}")
_DOSING_OR_ADVERB = re.compile(r"[qx]\d+\w*|\w{2,}(?:al|[cdegkmnrstw]|ul|[dsr]i|[ai]b)ly")
_JOINS_LETTERS = one_of("/.")
_TITLES = dict.fromkeys(TITLES, 1)
_AFTER_TITLE = one_of(".:")
_NAME_TOKENS = 7


class Candidates(NamedTuple):
    """Notes as word numbers, end to end, with -1 wherever a phrase or a note ends.

    Note `i` is `numbers[borders[i]:borders[i + 1]]`, and number `n` is `words[n]`.
    """

    words: list[str]
    numbers: Int[np.ndarray, " total"]
    borders: Int[np.ndarray, " notes+1"]


def read_candidates(texts: Sequence[str], context: Context) -> Candidates:
    """Keeps the words that are not numbers, names or narrative, nor negated or otherwise absent."""
    numbering = Numbering()
    numbers, borders = [np.zeros(0, np.int32)], [np.zeros(1, np.int64)]
    for words, index, ends in map_batches(functools.partial(_candidates, context), texts):
        numbers.append(np.append(numbering.of(words) - 1, np.int32(-1)).take(index))
        borders.append(ends + borders[-1][-1])
    return Candidates(list(numbering), np.concatenate(numbers), np.concatenate(borders))


def _candidates(context: Context, tokens: Tokens) -> tuple[list[str], np.ndarray, np.ndarray]:
    """A batch's words, its candidates as places in them (-1 is a break), and the notes' ends."""
    reading = context.read(tokens, lay_out(tokens))
    usable = np.fromiter(map(_is_usable, tokens.words), bool)
    good = usable.take(tokens.index) & ((reading.before | reading.after) == PRESENT)
    good[_names(tokens)] = False
    letters = (good & (tokens.end - tokens.start == 1)).nonzero()[0]
    joined = _JOINS_LETTERS[tokens.first[letters - 1]] & (
        tokens.end[letters - 1] == tokens.start[letters]
    )
    good[letters[joined | (tokens.first[letters + 1] == ord("/"))]] = False  # "h/o", "b.i.d."
    spoken = reading.spoken.nonzero()[0]
    good = good.take(spoken)
    kept = good.copy()
    kept[1:] |= good[:-1]
    places = spoken[kept]
    index = np.where(good[kept], (usable.cumsum() - 1).take(tokens.index.take(places)), -1)
    words = [tokens.words[number] for number in usable.nonzero()[0].tolist()]
    return words, index, places.searchsorted(tokens.borders[1:], side="right")


@functools.lru_cache(maxsize=1 << 18)
def _is_usable(word: str) -> bool:
    if word in NARRATIVE:
        return word in LINKS
    return bool(_WORD.fullmatch(word)) and not _DOSING_OR_ADVERB.fullmatch(word)


def _names(tokens: Tokens) -> Int[np.ndarray, " names"]:
    """The capitalised words after a title: a doctor's name is in many patients' notes."""
    places = tokens.look_up(_TITLES).nonzero()[0]
    places = places + _AFTER_TITLE[tokens.first[places + 1]]
    found = []
    for _ in range(_NAME_TOKENS):
        places = places + 1
        first = tokens.first[places]
        initial = (first == ord(".")) & (tokens.end[places - 1] - tokens.start[places - 1] == 1)
        places = places[is_upper(first) | (first > 127) | (first == ord("-")) | initial]
        found.append(places)
    return np.concatenate(found)
