"""MIMIC-III: one folder of tables, coded in ICD-9, with the notes among them."""

from collections.abc import Iterator
from typing import ClassVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax.data.sources import mimic
from lupi_jax.data.sources.scanning import CODE, TIME, Where
from lupi_jax.data.sources.stays import YEAR
from lupi_jax.data.sources.tags import Texts


class Mimic3(mimic.Mimic):
    """See `Mimic`."""

    NAME = "mimic3"
    CONTENTS: ClassVar = mimic.CONTENTS | {"noteevents": "discharge notes"}
    CONCEPTS: ClassVar = mimic.CONCEPTS | {"notes": "noteevents"}
    STAY_COLUMN = "icustay_id"
    ERROR_COLUMNS: ClassVar = {
        "chartevents": "error",
        "outputevents": "iserror",
        "noteevents": "iserror",
    }
    CODE_COLUMNS: ClassVar = {"icd9_code": CODE}
    PATIENT_COLUMNS: ClassVar = {"dob": TIME}

    def ages(self, stays: pd.DataFrame) -> pd.Series:
        """About 300 for those over 89, whose birth the database moves."""
        return (stays.start - stays.dob) / YEAR

    def versioned(self, rows: pa.Table) -> pa.ChunkedArray:
        """See `Mimic.versioned`."""
        return pc.binary_join_element_wise("9", rows["icd9_code"], " ")

    def notes(self, stays: pd.DataFrame) -> Iterator[Texts]:
        """Discharge summaries and their addenda."""

        def is_summary(category: pa.Array) -> pa.BooleanArray:
            return pc.equal(pc.utf8_lower(pc.utf8_trim_whitespace(category)), "discharge summary")

        return self.note_texts("noteevents", stays, Where("category", is_summary))
