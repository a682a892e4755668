"""What the module of each database provides."""

import abc
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import ClassVar

import pandas as pd
import pyarrow as pa

from lupi_jax.data.sources.database import Database, find_tables
from lupi_jax.data.sources.hourly import Events
from lupi_jax.data.sources.tags import Tags, Texts
from lupi_jax.data.sources.variables import Catalogue
from lupi_jax.settings.data import DataSettings
from lupi_jax.settings.prepare import PrepareSettings


class Source(abc.ABC):
    """Reads one layout of database. A stay is named by its row in the `stays` that are passed in.

    Attributes:
        NAME: The value of `data.source`.
        CONTENTS: What each table gives, in words that follow "there are no".
        CONCEPTS: The table that each kind of privileged information comes from.
        STAYS: What `prepare.stays=auto` means.
    """

    NAME: ClassVar[str]
    CONTENTS: ClassVar[Mapping[str, str]]
    CONCEPTS: ClassVar[Mapping[str, str]]
    STAYS: ClassVar[str] = "first_of_admission"

    def __init__(self, data: DataSettings, settings: PrepareSettings) -> None:
        """Finds the files and reads none."""
        self.data = data
        self.settings = settings
        self.database = Database(Path(data.root), self.find_files(Path(data.root)), self.CONTENTS)
        self.account = self.database.account

    def find_files(self, root: Path) -> dict[str, list[Path]]:
        """The files of each table of `CONTENTS`."""
        return find_tables([root], list(self.CONTENTS))

    @abc.abstractmethod
    def stays(self) -> pd.DataFrame:
        """Every ICU stay, each patient's in the order of time.

        The columns are `stay_id`, `admission_id`, `patient_id`, `start` (in seconds), `age`, `sex`
        and `icu_hours`. With mortality as the label there are also `died` (1, 0 or NaN) and
        `hospital_hours`, the time from `start` to death or discharge from hospital. A `hospital`
        or `split` column is there if the database has one.
        """

    @abc.abstractmethod
    def diagnoses(self, stays: pd.DataFrame) -> Tags:
        """Each stay's diagnoses, written as the ICD version, a space and the code."""

    @abc.abstractmethod
    def events(self, stays: pd.DataFrame, catalogue: Catalogue) -> dict[str, Iterator[Events]]:
        """A stream of measurements for each table. It may add variables to `catalogue`."""

    @abc.abstractmethod
    def concepts(self, kind: str, stays: pd.DataFrame) -> Tags:
        """The concepts of one kind of `CONCEPTS` other than notes, without the kind's prefix."""

    def notes(self, stays: pd.DataFrame) -> Iterator[Texts]:
        """The text of each discharge note or addendum."""
        return iter(())

    def given_labels(self, stays: pd.DataFrame) -> pa.Table | None:
        """The `labels` table, if the stays came with their labels."""
        return None
