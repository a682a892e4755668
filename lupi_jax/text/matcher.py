"""Finds a terminology's concepts in text, each with its status."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from lupi_jax.errors import InputError
from lupi_jax.text.context import context_for
from lupi_jax.text.layout import lay_out
from lupi_jax.text.scopes import LEFT_OUT, STATUSES
from lupi_jax.text.search import Found, Numbering, Search, spread
from lupi_jax.text.terms import Terms, compile_terms
from lupi_jax.text.tokens import Tokens, map_batches
from lupi_jax.text.words import FUNCTION_WORDS


class Mention(NamedTuple):
    """One place where a concept is named: `text[start:end]`.

    `status` is "present", "negated", "family" or "hypothetical".
    """

    concept: str
    start: int
    end: int
    status: str


class Mentions(NamedTuple):
    """The mentions of a batch of `texts` texts, as columns. Offsets are within each text."""

    texts: int
    text: Int[np.ndarray, " mentions"]
    concept: Int[np.ndarray, " mentions"]
    start: Int[np.ndarray, " mentions"]
    end: Int[np.ndarray, " mentions"]
    status: Int[np.ndarray, " mentions"]


class Matcher:
    """Finds the longest terms on word boundaries, and decides whether each is present.

    Args:
        terms: Maps each term to its concept.
        skip_sections: Headings of sections whose mentions are left out.

    Example:
        >>> matcher = Matcher({"pneumonia": "J18", "anemia": "D64"})
        >>> [(m.concept, m.status) for m in matcher.find("No pneumonia, but anemia persists.")]
        [('J18', 'negated'), ('D64', 'present')]
    """

    def __init__(
        self, terms: Mapping[str, str] | Terms, *, skip_sections: Sequence[str] = ()
    ) -> None:
        if isinstance(skip_sections, str):
            skip_sections = [skip_sections]
        self._context = context_for(tuple(skip_sections))
        if not isinstance(terms, Terms):
            for term in terms:
                if not isinstance(term, str):
                    raise InputError(f"A term must be text, and {term!r} is not.")
            concepts = Numbering()
            numbers = concepts.of(list(terms.values())) - 1
            terms = compile_terms(list(terms), numbers, list(concepts))
        self._terms = terms
        self._search = Search(terms.phrases)
        self._abbreviations = {
            spelling + ending: concept
            for spelling, concept in terms.abbreviations.items()
            for ending in ("", "s", "'s")
            if len(spelling) > 1 or not ending
        }

    def find(self, text: str) -> list[Mention]:
        """The mentions in one text, in order and without overlaps."""
        return self.find_all([text])[0]

    def find_all(self, texts: Sequence[str]) -> list[list[Mention]]:
        """`find` for each text. Faster than a loop, and on all cores."""
        concepts = self._terms.concepts
        found: list[list[Mention]] = []
        for batch in self.scan(texts):
            lists: list[list[Mention]] = [[] for _ in range(batch.texts)]
            columns = (column.tolist() for column in batch[1:])
            for text, concept, start, end, status in zip(*columns, strict=True):
                lists[text].append(Mention(concepts[concept], start, end, STATUSES[status]))
            found += lists
        return found

    def scan(self, texts: Sequence[str]) -> Iterator[Mentions]:
        """The mentions of consecutive batches of texts, as arrays."""
        return map_batches(self._read, texts)

    def _read(self, tokens: Tokens) -> Mentions:
        layout = lay_out(tokens)
        which, first, last = self._search.find(tokens, layout)
        found = self._with_abbreviations(
            Found(self._terms.phrase_concepts[which], first, last), tokens
        )
        status = np.zeros(0, np.uint8)
        if len(found.which):
            reading = self._context.read(tokens, layout, found)
            status = np.maximum(reading.before[found.first], reading.after[found.last])
        kept = status != LEFT_OUT
        concept, first, last = (column[kept] for column in found)
        text = tokens.text_of(first)
        origin = tokens.end[tokens.borders[text]]
        start, end = tokens.start[first] - origin, tokens.end[last] - origin
        return Mentions(len(tokens.borders) - 1, text, concept, start, end, status[kept])

    def _with_abbreviations(self, found: Found, tokens: Tokens) -> Found:
        """Adds the abbreviations that no longer term covers. They replace a term of one word."""
        if self._abbreviations.keys().isdisjoint(tokens.spellings):
            return found
        named = map(self._abbreviations.get, tokens.spellings, repeat(-1))
        concepts = np.fromiter(named, np.int32).take(tokens.index)
        longer = found.last > found.first
        concepts[spread(found.first[longer], found.last[longer] + 1)] = -1
        places = (concepts >= 0).nonzero()[0]
        # A common word may be in capitals only because its sentence is: "TAKE ALL PILLS".
        for place in places[tokens.in_capitals(places + 1)].tolist():
            if tokens.words[tokens.index[place]] in FUNCTION_WORDS:
                concepts[place] = -1
        places = places[concepts[places] >= 0]
        stays = concepts[found.first] < 0
        added = Found(concepts[places], places, places)
        merged = [np.append(old[stays], new) for old, new in zip(found, added, strict=True)]
        order = merged[1].argsort()
        return Found(*(column[order] for column in merged))
