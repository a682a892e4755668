"""Sets of texts that belong to stays: diagnoses, drugs, procedures and the like."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from lupi_jax.data.sources.stays import Lookup

Texts = tuple[Int[np.ndarray, " rows"], pa.ChunkedArray]
"""Rows of a table: the stay that each belongs to, and its text."""


@dataclass(frozen=True)
class Tags:
    """Distinct (stay, name) pairs, sorted by stay and then by name.

    Attributes:
        stay: Each pair's row in the table of stays.
        tag: Each pair's place in `names`.
        names: The distinct texts, sorted.
    """

    stay: Int[np.ndarray, " pairs"]
    tag: Int[np.ndarray, " pairs"]
    names: list[str]

    @classmethod
    def of(
        cls, stay: Int[np.ndarray, " rows"], tag: Int[np.ndarray, " rows"], names: Sequence[str]
    ) -> "Tags":
        """From pairs and names in any order, with repeats."""
        distinct, place = np.unique(np.array(names, object), return_inverse=True)
        stay, tag = _distinct_pairs(stay, place[tag])
        return cls(stay, tag, distinct.tolist())

    @classmethod
    def join(cls, parts: Sequence["Tags"]) -> "Tags":
        """The union of `parts`."""
        starts = np.cumsum([0, *(len(part.names) for part in parts)])
        none = np.zeros(0, np.int32)
        return cls.of(
            np.concatenate([none, *(part.stay for part in parts)]),
            np.concatenate([none, *(part.tag + starts[i] for i, part in enumerate(parts))]),
            [name for part in parts for name in part.names],
        )

    @classmethod
    def collect(cls, chunks: Iterable[Texts]) -> "Tags":
        """From a stream of rows. Texts are trimmed, and empty ones left out."""
        numbers: dict[str, int] = {}
        pairs = [np.zeros((2, 0), np.int32)]
        for stay, texts in chunks:
            coded = (
                pc.utf8_trim_whitespace(texts.fill_null("")).combine_chunks().dictionary_encode()
            )
            tags = [numbers.setdefault(text, len(numbers)) for text in coded.dictionary.to_pylist()]
            pairs.append(_distinct_pairs(stay, np.array(tags, np.int32)[coded.indices.to_numpy()]))
        stay, tag = np.hstack(pairs)
        return cls.of(stay, tag, list(numbers)).renamed(lambda text: [text] if text else [])

    def renamed(self, rename: Callable[[str], Sequence[str]]) -> "Tags":
        """Replaces each name by the names, perhaps none, that `rename` gives for it."""
        new = [(old, name) for old, text in enumerate(self.names) for name in rename(text)]
        pairs, tag = Lookup(np.array([old for old, _ in new], np.int64)).match(self.tag)
        return Tags.of(self.stay[pairs], tag, [name for _, name in new])

    def count(self, test: Callable[[str], bool]) -> int:
        """How many pairs have a name that passes `test`."""
        return int(np.array([test(name) for name in self.names], bool)[self.tag].sum())

    def table(self, stay_ids: pd.Series, column: str) -> pa.Table:
        """The pairs as a cohort table: `stay_id` and `column`."""
        coded = pa.DictionaryArray.from_arrays
        return pa.table(
            {
                "stay_id": coded(self.stay, pa.array(stay_ids).cast(pa.string())),
                column: coded(self.tag, pa.array(self.names, pa.string())),
            }
        )


def _distinct_pairs(
    stay: Int[np.ndarray, " rows"], tag: Int[np.ndarray, " rows"]
) -> Int[np.ndarray, "2 pairs"]:
    keys = np.sort(stay.astype(np.int64) << 32 | tag)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return np.array([(keys >> 32).astype(np.int32), keys.astype(np.int32)])
