"""Lines, lists and abbreviating full stops: which marks separate words, and which do not."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from lupi_jax.text.tokens import (
    BETWEEN_TEXTS,
    NEWLINE,
    Tokens,
    is_digit,
    is_lower,
    is_upper,
    one_of,
)

# Notes are wrapped at 60 to 80 columns; a line that was wrapped is rarely shorter than this.
WRAPPED_LINE = 45
_LABEL_TOKENS = 6
_BULLET = one_of("-*#>~")
_AFTER_NUMBER = one_of(".)")
LINE_END = one_of("\n\0")
_PROSE = one_of(".,")


@dataclass(frozen=True)
class Layout:
    """How the tokens of a batch are laid out.

    Attributes:
        newlines: The positions of the line ends.
        blank: Whether an empty line follows or precedes.
        itemised: Whether the line end is blank, or a list item or a label follows.
        certain: Whether it is itemised, or a capital letter follows a short line.
        flows: Whether the line's width and the next line's start suggest wrapped prose.
        bullets: The positions of the marks and numbers that open list items.
        initials: The positions of full stops after a single letter, as in "E. coli".
        silent: Hyphens inside words and stray apostrophes, which mean nothing.
        readable: The positions of the tokens that terms are compared with.
    """

    newlines: Int[np.ndarray, " lines"]
    blank: Bool[np.ndarray, " lines"]
    itemised: Bool[np.ndarray, " lines"]
    certain: Bool[np.ndarray, " lines"]
    flows: Bool[np.ndarray, " lines"]
    bullets: Int[np.ndarray, " bullets"]
    initials: Int[np.ndarray, " initials"]
    silent: Bool[np.ndarray, " tokens"]
    readable: Int[np.ndarray, " readable"]


def lay_out(tokens: Tokens) -> Layout:
    """Reads the layout of a batch."""
    first, start, end, is_word = tokens.first, tokens.start, tokens.end, tokens.is_word
    ends = LINE_END.take(first).nonzero()[0]
    before, here, after = np.append(0, ends[:-2]), ends[:-1], ends[1:]
    head, second = here + 1, np.minimum(here + 2, len(first) - 1)
    opening, size = first[head], end[head] - start[head]

    numbered = (is_digit(opening) & (size <= 2)) & _AFTER_NUMBER[first[second]]
    marked = _BULLET[opening] | numbered
    blank = (after == head) | (before == here - 1)
    colon = _next(first == ord(":"), head)
    capital = is_upper(opening)
    labelled = (colon < after) & (colon <= head + np.where(capital, _LABEL_TOKENS, 1))
    wide = end[here] - end[before] > WRAPPED_LINE
    # A capital after a short line starts an item, unless a term in title case runs on.
    titled = is_upper(first[here - 1]) & (here - before > 2)
    itemised = blank | marked | labelled
    certain = itemised | (capital & ~wide & ~titled)
    flows = ~capital & (wide | (_next(_PROSE.take(first), head) < after))
    unsure = capital & wide & ~certain
    flows[unsure] = tokens.in_capitals(head[unsure])

    silent = first == ord("'")
    hyphens = (first == ord("-")).nonzero()[0]
    attached = is_word[hyphens - 1] & (end[hyphens - 1] == start[hyphens])
    silent[hyphens] = attached & (end[hyphens] == start[hyphens + 1])
    stops = (first == ord(".")).nonzero()[0]
    initials = stops[is_lower(first[stops - 1] | 32) & (start[stops] - start[stops - 1] == 1)]

    real = first[here] != BETWEEN_TEXTS
    skipped = silent | (first == NEWLINE)
    skipped[here[certain]] = False
    skipped[initials] = True
    bullets = np.append(head[marked], second[numbered])
    return Layout(
        here[real], blank[real], itemised[real], certain[real], flows[real], bullets, initials,
        silent, (~skipped).nonzero()[0],
    )  # fmt: skip


def _next(mask: Bool[np.ndarray, " tokens"], start: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """The first true position at or after each start, or the length of `mask`."""
    positions = np.append(mask.nonzero()[0], len(mask))
    return positions[positions.searchsorted(start)]
