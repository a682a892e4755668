"""Mines frequent phrases from training notes, for users who have no terminology.

Phrases grow a word at a time. One is counted only if both its parts, all but the last word and all
but the first, are frequent, so the tables of counts stay far smaller than the notes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int

from lupi_jax.settings.text import TextSettings
from lupi_jax.text.candidates import read_candidates
from lupi_jax.text.context import Context
from lupi_jax.text.stopwords import LINKS, VAGUE
from lupi_jax.text.tokens import in_parallel, runs

_BLOCK_WORDS = 1 << 19
_BLOCK_PATIENTS = 1 << 12
_MANY_PATIENTS = 200
# A phrase is dropped if a longer one has the first share of its patients ("fibrillation"), or if it
# has less than the second share of the patients of its rarer part (words that met by chance).
_COVERED, _COHESIVE = 0.9, 0.05


@dataclass(frozen=True)
class _Block:
    """All the notes of some patients. Patients count from 0 in each block."""

    numbers: Int[np.ndarray, " words"]
    lengths: Int[np.ndarray, " notes"]
    patients: Int[np.ndarray, " notes"]
    fit: bool


@dataclass(frozen=True)
class _Level:
    """The frequent phrases of one length.

    A word's key is its number. A longer phrase's is `head * parts + tail`, where head and tail are
    the places of its two parts among the `parts` phrases of the level below.
    """

    keys: Int[np.ndarray, " phrases"]
    patients: Int[np.ndarray, " phrases"]


def mine_phrases(
    texts: Sequence[str],
    patients: Int[np.ndarray, " notes"],
    fit: Bool[np.ndarray, " notes"],
    context: Context,
    settings: TextSettings,
) -> tuple[scipy.sparse.csr_array, list[str]]:
    """Chooses phrases from the `fit` notes, and says which of all the notes has which."""
    order = np.lexsort((patients, fit))
    words, blocks = _read_blocks([texts[i] for i in order], patients[order], fit[order], context)
    levels: list[_Level] = []
    training = [block for block in blocks if block.fit]
    starting = [block.numbers for block in training]
    for _ in range(settings.max_phrase_words):
        pairs = list(zip(starting, training, strict=True))
        counts = in_parallel(lambda pair: _count(levels, *pair), pairs)
        levels.append(_frequent(counts, settings.min_phrase_patients))
        del pairs
        if len(levels) < settings.max_phrase_words:
            for i, grown in enumerate(in_parallel(partial(_grow, levels), starting)):
                starting[i] = grown
    del starting

    columns, names = _choose(levels, words, len(np.unique(patients[fit])), settings)
    parts = in_parallel(partial(_matrix, levels, columns, len(names)), blocks)
    return scipy.sparse.vstack(list(parts), format="csr")[order.argsort()], names


def _read_blocks(
    texts: Sequence[str], patients: np.ndarray, fit: np.ndarray, context: Context
) -> tuple[list[str], list[_Block]]:
    """Cuts between patients only, so that no patient is counted in two blocks."""
    words, numbers, borders = read_candidates(texts, context)
    is_new = np.append(True, (patients[1:] != patients[:-1]) | (fit[1:] != fit[:-1]))
    rank = is_new.cumsum() - 1
    patient_start = borders[:-1][is_new][rank]
    blocks = []
    for part in runs(patient_start // _BLOCK_WORDS + rank // _BLOCK_PATIENTS + fit):
        edges = borders[part.start : part.stop + 1]
        local = rank[part] - rank[part.start]
        blocks.append(_Block(numbers[edges[0] : edges[-1]], np.diff(edges), local, fit[part.start]))
    return words, blocks


def _keys(below: Sequence[_Level], starting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where a phrase of the next length may start, and its key.

    `starting` has, at each word, the phrase of the last level `below` that starts there, or -1.
    """
    known = starting >= 0
    if not below:
        places = known.nonzero()[0]
        return places, starting[places].astype(np.int64)
    places = (known[:-1] & known[1:]).nonzero()[0]
    return places, starting[places].astype(np.int64) * len(below[-1].keys) + starting[places + 1]


def _count(below: Sequence[_Level], starting: np.ndarray, block: _Block) -> _Level:
    """The patients of one block that have each phrase of the next length."""
    places, keys = _keys(below, starting)
    pairs = np.sort(keys * _BLOCK_PATIENTS + block.patients.repeat(block.lengths)[places])
    return _Level(
        *np.unique(pairs[np.diff(pairs, prepend=-1) > 0] // _BLOCK_PATIENTS, return_counts=True)
    )


def _frequent(counts: Iterable[_Level], least: int) -> _Level:
    """Adds up the counts as they come, and keeps the phrases with enough patients."""

    def total(parts: list[_Level]) -> _Level:
        keys = np.concatenate([part.keys for part in parts])
        order = keys.argsort(kind="stable")
        firsts = np.diff(keys[order], prepend=-1).nonzero()[0]
        patients = np.concatenate([part.patients for part in parts])[order]
        return _Level(keys[order[firsts]], np.add.reduceat(patients, firsts))

    parts = [_Level(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    for count in counts:
        parts.append(count)
        if sum(len(part.keys) for part in parts) > 2 * len(parts[0].keys):
            parts = [total(parts)]
    level = total(parts)
    return _Level(level.keys[level.patients >= least], level.patients[level.patients >= least])


def _grow(levels: Sequence[_Level], starting: np.ndarray) -> np.ndarray:
    """From the phrases of the level before the last that start at each word, those of the last."""
    places, keys = _keys(levels[:-1], starting)
    table = np.append(levels[-1].keys, np.iinfo(np.int64).max)
    found = table.searchsorted(keys)
    grown = np.full(len(starting), -1, np.int32)
    grown[places] = np.where(table[found] == keys, found, -1)
    return grown


def _scores(
    levels: Sequence[_Level], words: list[str], most: float
) -> tuple[list[Float[np.ndarray, " phrases"]], list[Int[np.ndarray, "phrases length"]]]:
    """How much each phrase is wanted, 0 if not at all, and its words."""
    link = np.array([word in LINKS for word in words], bool)
    vague = link | np.array([word in VAGUE or len(word) < 3 for word in words], bool)
    scores: list[np.ndarray] = []
    spelt = [levels[0].keys[:, None]]
    for length, level in enumerate(levels, start=1):
        wanted = level.patients <= most
        if length > 1:
            below = levels[length - 2].patients
            head, tail = np.divmod(level.keys, max(len(below), 1))
            spelt.append(np.column_stack([spelt[-1][head], spelt[-1][tail, -1]]))
            wanted &= level.patients >= _COHESIVE * np.minimum(below[head], below[tail])
        whole = ~link[spelt[-1][:, 0]] & ~link[spelt[-1][:, -1]]
        if length > 1:
            for part in (head, tail):
                scores[-1][part[whole & (level.patients >= _COVERED * below[part])]] = 0
        wanted &= whole & ~vague[spelt[-1]].all(axis=1)
        # Longer phrases are rarer than single words and say more.
        scores.append(np.where(wanted, level.patients * min(length, 2) ** 2, 0))
    return scores, spelt


def _choose(
    levels: Sequence[_Level], words: list[str], patients: int, settings: TextSettings
) -> tuple[list[Int[np.ndarray, " phrases"]], list[str]]:
    """Each frequent phrase's column, or -1, and the columns' names. Ties go by the alphabet."""
    most = settings.max_phrase_share * patients if patients >= _MANY_PATIENTS else patients
    scores, spelt = _scores(levels, words, most)
    cut = np.sort(np.concatenate([[1], *scores]))[-settings.max_phrases :][0]
    ranked = sorted(
        (-score[place], " ".join(words[word] for word in spelt[level][place]), level, place)
        for level, score in enumerate(scores)
        for place in (score >= max(cut, 1)).nonzero()[0]
    )[: settings.max_phrases]
    columns = [np.full(len(level.keys), -1, np.int32) for level in levels]
    for column, (_, _, level, place) in enumerate(ranked):
        columns[level][place] = column
    return columns, [name for _, name, _, _ in ranked]


def _matrix(
    levels: Sequence[_Level], columns: Sequence[np.ndarray], width: int, block: _Block
) -> scipy.sparse.csr_array:
    """Which of a block's notes have which chosen phrases."""
    note = np.arange(len(block.lengths), dtype=np.int32).repeat(block.lengths)
    starting, rows, found = block.numbers, [], []
    for level, column in enumerate(columns):
        starting = _grow(levels[: level + 1], starting)
        chosen = np.append(column, np.int32(-1)).take(starting)
        rows.append(note[chosen >= 0])
        found.append(chosen[chosen >= 0])
    cells = np.concatenate(rows), np.concatenate(found)
    return scipy.sparse.csr_array(
        (np.ones(len(cells[0]), bool), cells), (len(block.lengths), width)
    )
