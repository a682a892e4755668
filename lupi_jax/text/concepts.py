"""Turns notes into a matrix of the concepts that are present in them."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Int

from lupi_jax.settings.text import TextSettings
from lupi_jax.text.context import context_for
from lupi_jax.text.matcher import Matcher
from lupi_jax.text.phrases import mine_phrases
from lupi_jax.text.scopes import PRESENT
from lupi_jax.text.search import may_occur
from lupi_jax.text.sections import DIAGNOSIS_HEADINGS
from lupi_jax.text.terminology import load_terms
from lupi_jax.text.terms import Terms
from lupi_jax.text.tokens import check_lengths

log = logging.getLogger(__name__)

# Above this, a pass over the notes to rule terms out is cheaper than an automaton of them all.
_LARGE_TERMINOLOGY = 200_000


def note_concepts(
    texts: Sequence[str],
    patients: Int[np.ndarray, " notes"],
    fit: Bool[np.ndarray, " notes"],
    settings: TextSettings,
) -> tuple[scipy.sparse.csr_array, list[str]]:
    """Finds the concepts that are present in each note.

    Negated, family and hypothetical mentions do not count. The columns depend on the `fit` notes
    alone: they are the terminology's concepts that are present there, or phrases mined from there.

    Args:
        texts: The notes.
        patients: Whose note each is.
        fit: Which notes belong to training stays.
        settings: The terminology, the sections to leave out, and the thresholds for phrases.

    Returns:
        A notes x concepts float32 matrix of zeros and ones, and the concepts' unique names, sorted.

    Raises:
        InputError: If the terminology cannot be read, or a note is longer than `MAX_NOTE_CHARS`.
    """
    patients, fit = np.asarray(patients), np.asarray(fit, bool)
    if not len(texts) == len(patients) == len(fit):
        raise ValueError(f"{len(texts)} texts, {len(patients)} patients and {len(fit)} fit flags.")
    check_lengths(texts)
    terms = load_terms(Path(settings.terms), settings.semantic_types) if settings.terms else None
    if not fit.any():
        return scipy.sparse.csr_array((len(texts), 0), dtype=np.float32), []
    skipped = tuple(settings.skip_sections)
    if settings.skip_diagnosis_sections:
        skipped += tuple(DIAGNOSIS_HEADINGS)
    if terms is None:
        matrix, names = mine_phrases(texts, patients, fit, context_for(skipped), settings)
    else:
        matrix, names = _match(texts, terms, skipped), terms.concepts

    columns = sorted(np.unique(matrix[fit].indices).tolist(), key=names.__getitem__)
    kind = "concepts of the terminology" if terms else "frequent phrases"
    log.info("Notes: %s %s in %s training notes", f"{len(columns):,}", kind, f"{fit.sum():,}")
    matrix = matrix[:, columns].astype(np.float32)
    matrix.sort_indices()
    return matrix, [names[column] for column in columns]


def _match(texts: Sequence[str], terms: Terms, skipped: Sequence[str]) -> scipy.sparse.csr_array:
    """Which notes have which of all the terminology's concepts."""
    if len(terms.phrase_concepts) > _LARGE_TERMINOLOGY:
        terms = terms.select(may_occur(terms.phrases, texts))
    parts = []
    for batch in Matcher(terms, skip_sections=skipped).scan(texts):
        present = batch.status == PRESENT
        cells = batch.text[present], batch.concept[present]
        shape = batch.texts, len(terms.concepts)
        parts.append(scipy.sparse.csr_array((present[present], cells), shape))
    return scipy.sparse.vstack(parts, format="csr")
