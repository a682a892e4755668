"""The tables that exist only for training: concepts and notes."""

import numpy as np
import scipy.sparse
from jaxtyping import Int

from lupi_jax import limits
from lupi_jax.data.folder.pairs import Pairs, warn_of_lookalikes, warn_of_unread
from lupi_jax.data.folder.stays import Stays


def read_concepts(stays: Stays) -> tuple[tuple[str, ...], scipy.sparse.csr_array]:
    """The concepts' names, sorted, and a float32 0/1 matrix of stays by concepts."""
    pairs = Pairs(stays, "concept", limits.MAX_VOCABULARY)
    for table, places in stays.rows("concepts", ["concept"]):
        pairs.add(table, places)
    warn_of_unread(table, ["concept"])
    names, rows, columns = pairs.finish()
    if stays.source.account()["source"] == "cohort":  # Nobody can mend a database's spelling.
        warn_of_lookalikes(table, names)
    present = scipy.sparse.csr_array(
        (np.ones(len(rows), bool), (rows, columns)), shape=(len(stays.ids), len(names))
    )
    return names, present.astype(np.float32)


def read_notes(stays: Stays) -> tuple[Int[np.ndarray, " notes"], list[str]]:
    """Each note's stay and text, ordered by stay id and text so that row order never matters."""
    notes: list[tuple[str, str, int]] = []
    for table, places in stays.rows("notes", ["text"]):
        texts, codes = table.codes("text", str, prose=True)
        lengths = np.array([len(text) for text in texts], np.int64)[codes]
        if len(table):
            what = f"characters in the note in {table.path}, row {table.rows[lengths.argmax()]}"
            limits.check(int(lengths.max()), limits.MAX_NOTE_CHARS, what, "Split it into rows.")
        stays.source.drop("empty notes", (lengths == 0).sum())
        for place, code in zip(places.tolist(), codes.tolist(), strict=True):
            if texts[code]:
                notes.append((stays.ids[place], texts[code], place))
    notes.sort()
    return np.array([place for *_, place in notes], np.int64), [text for _, text, _ in notes]
