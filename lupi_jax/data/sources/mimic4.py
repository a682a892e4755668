"""MIMIC-IV: the `hosp` and `icu` modules, coded in ICD-9 and ICD-10, and MIMIC-IV-Note."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax.data.sources import mimic
from lupi_jax.data.sources.database import find_tables
from lupi_jax.data.sources.scanning import CODE, ID, NUMBER, TEXT
from lupi_jax.data.sources.tags import Texts
from lupi_jax.errors import InputError


class Mimic4(mimic.Mimic):
    """See `Mimic`."""

    NAME = "mimic4"
    CONTENTS: ClassVar = mimic.CONTENTS | {"discharge": "discharge notes (see prepare.notes_root)"}
    CONCEPTS: ClassVar = mimic.CONCEPTS | {"notes": "discharge"}
    STAY_COLUMN = "stay_id"
    CODE_COLUMNS: ClassVar = {"icd_version": ID, "icd_code": CODE}
    PATIENT_COLUMNS: ClassVar = {"anchor_age": NUMBER, "anchor_year": NUMBER}

    def find_files(self, root: Path) -> dict[str, list[Path]]:
        """Looks in each module's folder, and then in `root` itself."""
        files = find_tables([root / "hosp", root / "icu", root / "note", root], list(self.CONTENTS))
        if self.settings.notes_root:
            notes = Path(self.settings.notes_root)
            files |= find_tables([notes / "note", notes], ["discharge"])
            if not files["discharge"]:
                raise InputError(f"prepare.notes_root: {notes} has no note/discharge.csv.gz.")
        return files

    def ages(self, stays: pd.DataFrame) -> pd.Series:
        """The anchor age, plus the years since the anchor year."""
        years = stays.start.to_numpy().astype("datetime64[s]").astype("datetime64[Y]")
        return stays.anchor_age + (1970 + years.astype(np.int64) - stays.anchor_year)

    def versioned(self, rows: pa.Table) -> pa.ChunkedArray:
        """See `Mimic.versioned`."""
        code = pc.utf8_trim_whitespace(rows["icd_code"])
        return pc.binary_join_element_wise(rows["icd_version"].cast(TEXT), code, " ")

    def notes(self, stays: pd.DataFrame) -> Iterator[Texts]:
        """Discharge summaries and their addenda."""
        return self.note_texts("discharge", stays, None)
