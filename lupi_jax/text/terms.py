"""A terminology in searchable form, and its cache."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from lupi_jax.text.search import Sequences, to_sequences
from lupi_jax.text.words import needs_capitals, without_plural_s

# In a list that writes its other terms in lower case, even CHARGE is an abbreviation.
_ABBREVIATION_LETTERS, _ABBREVIATION_LETTERS_IN_LOWER_CASE_LIST = 4, 6


@dataclass(frozen=True)
class Terms:
    """Terms and their concepts.

    Attributes:
        concepts: The distinct concepts.
        phrases: The terms that match in any case. Of equal ones, the first counts.
        phrase_concepts: Each phrase's place in `concepts`.
        abbreviations: The terms that match only as written, with their place in `concepts`.
    """

    concepts: list[str]
    phrases: Sequences
    phrase_concepts: Int[np.ndarray, " phrases"]
    abbreviations: dict[str, int]

    def select(self, keep: Bool[np.ndarray, " phrases"]) -> "Terms":
        """The same terminology with only some of its phrases."""
        phrases = self.phrases.select(keep)
        return Terms(self.concepts, phrases, self.phrase_concepts[keep], self.abbreviations)

    def save(self, path: Path) -> None:
        """Writes arrays and JSON to an .npz file."""
        text = json.dumps([self.concepts, self.phrases.words, self.abbreviations]).encode()
        np.savez(
            path,
            text=np.frombuffer(text, np.uint8),
            numbers=self.phrases.numbers,
            lengths=self.phrases.lengths,
            concepts=self.phrase_concepts,
        )

    @classmethod
    def load(cls, path: Path) -> "Terms":
        """Reads what `save` wrote."""
        with np.load(path, allow_pickle=False) as file:
            concepts, words, abbreviations = json.loads(file["text"].tobytes())
            phrases = Sequences(words, file["numbers"], file["lengths"])
            return cls(concepts, phrases, file["concepts"], abbreviations)


def compile_terms(
    terms: Sequence[str], term_concepts: Int[np.ndarray, " terms"], concepts: list[str]
) -> Terms:
    """Normalises terms. Those with no letter or digit are dropped."""
    in_capitals = sum(map(str.isupper, terms))
    letters = _ABBREVIATION_LETTERS
    if in_capitals < len(terms) / 5:
        letters = _ABBREVIATION_LETTERS_IN_LOWER_CASE_LIST
    phrases = to_sequences(terms)
    is_word = np.array([False, *(word[0].isalnum() for word in phrases.words)])
    words_so_far = np.append(0, is_word[phrases.numbers].cumsum())
    keep = np.diff(words_so_far[phrases.lengths.cumsum()], prepend=0) > 0

    abbreviations: dict[str, int] = {}
    for row in (phrases.lengths == 1).nonzero()[0].tolist():
        term = without_plural_s(terms[row].strip())
        capitals = term.isalpha() and len(term) <= letters and sum(map(str.isupper, term)) > 1
        if (capitals or (len(term) == 1 and term.isupper())) and needs_capitals(term):
            abbreviations.setdefault(term, int(term_concepts[row]))
            keep[row] = False
    return Terms(concepts, phrases, term_concepts, abbreviations).select(keep)
