"""Gives each token its role in the sentence, and from the roles its status."""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt8

from lupi_jax.errors import InputError
from lupi_jax.text import scopes
from lupi_jax.text.cues import CUES, phrases
from lupi_jax.text.layout import LINE_END, Layout
from lupi_jax.text.search import Found, Search, spread, to_sequences
from lupi_jax.text.sections import DIAGNOSIS_HEADINGS, HEADINGS, SUBHEADINGS
from lupi_jax.text.tokens import Tokens, is_upper, one_of

_MARKS = {".": ".!;", ",": ",", ":": ":=", "(": "([", ")": ")]", "-": "-~", "+": "+", "?": "?",
          "|": "/", "L": "\n", "Z": "\0"}  # fmt: skip
_ROLE_OF_BYTE = np.full(256, ord("w"), np.uint8)
for _role, _marks in _MARKS.items():
    _ROLE_OF_BYTE[one_of(_marks)] = ord(_role)
_BEFORE_HEADING = one_of("\n\0#*")
_AFTER_HEADING = one_of("\n\0-*")
_HEADING = one_of("HXx")
# Roles after which a line is wrapped, probably wrapped or never wrapped, and before which it is.
_UNFINISHED = one_of(",&|gktNVIY(")
_LIKELY_UNFINISHED = one_of("apiWyScCh")
_OPENS_BLOCK = one_of("HXxG:")
_CONTINUES = one_of(",&|)cC")
_ASKS = one_of(":-?")


@dataclass(frozen=True)
class Reading:
    """What the rules make of a batch.

    Attributes:
        before: Each token's status, as far as the cues before it decide.
        after: The same for the cues after it.
        spoken: False for wraps and hyphens, which separate nothing.
    """

    before: UInt8[np.ndarray, " tokens"]
    after: UInt8[np.ndarray, " tokens"]
    spoken: Bool[np.ndarray, " tokens"]


class Context:
    """Decides what is negated, hypothetical, about a relative, or in a section that is left out."""

    def __init__(self, skip_sections: tuple[str, ...]) -> None:
        for heading in skip_sections:
            if not any(map(str.isalnum, heading)):
                raise InputError(f"The section {heading!r} cannot be left out: it has no words.")
        # Of equal phrases, the first counts.
        groups = [("X", [heading.strip(": ") for heading in skip_sections])]
        groups += [(role, phrases(text)) for role, text in CUES.items()]
        groups += [("x", SUBHEADINGS), ("H", HEADINGS + DIAGNOSIS_HEADINGS)]
        self._search = Search(to_sequences([cue for _, cues in groups for cue in cues]))
        self._roles = np.array([ord(role) for role, cues in groups for _ in cues], np.uint8)
        # Where a left-out heading turns out to be running text, it keeps its usual role.
        usual = {cue: role for role, cues in groups[:0:-1] for cue in cues if role not in "Hx"}
        self._in_text = np.where(_HEADING[self._roles], ord("w"), self._roles)
        for number, heading in enumerate(groups[0][1]):
            self._in_text[number] = ord(usual.get(heading.lower(), "w"))

    def read(self, tokens: Tokens, layout: Layout, terms: Found | None = None) -> Reading:
        """Reads a batch. Cues and punctuation inside one of `terms` have no effect."""
        roles = _mark_roles(tokens, layout)
        cues = self._find_cues(tokens, layout)
        if terms is not None and len(terms.which):
            roles[spread(terms.first, terms.last + 1)] = ord("m")
            cues = _outside(cues, terms)
        later = spread(cues.first + 1, cues.last + 1)
        roles[later[roles[later] != ord("m")]] = ord("_")
        roles[cues.first] = cues.which

        spoken = ~layout.silent
        spoken[_wraps(roles, cues, layout)] = False
        roles[layout.newlines[layout.blank]] = ord("P")
        following = tokens.first[layout.initials + 1]
        spoken[layout.initials[~is_upper(following) & ~LINE_END[following]]] = False

        kept = spoken.nonzero()[0]
        before, after = np.zeros((2, len(roles)), np.uint8)
        before[kept], after[kept] = scopes.statuses(roles.take(kept))
        return Reading(before, after, spoken)

    def _find_cues(self, tokens: Tokens, layout: Layout) -> Found:
        """The cues, with roles as `which`. A heading needs a colon or a line of its own."""
        which, first, last = self._search.find(tokens, layout)
        following = tokens.first[last + 1]
        alone = _BEFORE_HEADING[tokens.first[first - 1]] & _AFTER_HEADING[following]
        # "Working diagnosis:" in running text must not leave out all that follows.
        ends_phrase = (first == last) & tokens.is_word[first - 1] & (self._roles[which] == ord("X"))
        is_heading = alone | ((following == ord(":")) & ~ends_phrase)
        return Found(np.where(is_heading, self._roles[which], self._in_text[which]), first, last)


def _mark_roles(tokens: Tokens, layout: Layout) -> UInt8[np.ndarray, " tokens"]:
    """The roles of punctuation; every word is a plain one so far."""
    roles = _ROLE_OF_BYTE.take(tokens.first)
    dashes = (tokens.first == ord("-")).nonzero()[0]
    roles[dashes[tokens.end[dashes] == tokens.start[dashes + 1]]] = ord("e")
    roles[layout.bullets] = ord("b")
    return roles


def _outside(cues: Found, terms: Found) -> Found:
    """Drops the cues that are only part of a term, as in "migraine without aura".

    "No fever" may be a term too, and its "no" still negates the rest of a list.
    """
    term = np.maximum(terms.first.searchsorted(cues.first, side="right") - 1, 0)
    first, last = terms.first[term], terms.last[term]
    plain_no = (cues.which == ord("N")) & (cues.first == cues.last)
    leads = (cues.first == first) & (plain_no | (cues.last == last))
    keep = (cues.first < first) | (cues.last > last) | leads | _HEADING[cues.which]
    return Found(cues.which[keep], cues.first[keep], cues.last[keep])


def _wraps(
    roles: UInt8[np.ndarray, " tokens"], cues: Found, layout: Layout
) -> Int[np.ndarray, " wraps"]:
    """The positions of the line ends after which the sentence goes on."""
    closing = roles.copy()
    closing[cues.last] = cues.which
    line = layout.newlines
    last, following = closing[line - 1], roles[line + 1]
    answer = (last == ord("N")) & _ASKS[roles[line - 2]]  # "Fever: no" is finished.
    wrapped = (layout.flows | _CONTINUES[following] | _LIKELY_UNFINISHED[last]) & ~layout.certain
    wrapped |= _UNFINISHED[last] & ~layout.itemised
    wrapped &= ~(answer | _OPENS_BLOCK[last] | _HEADING[following])
    return line[wrapped | (roles[line] != ord("L"))]


@functools.lru_cache(maxsize=8)
def context_for(skip_sections: tuple[str, ...]) -> Context:
    """The rules, compiled once for each choice of sections."""
    return Context(skip_sections)
