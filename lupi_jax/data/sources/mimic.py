"""What MIMIC-III and MIMIC-IV have in common."""

import abc
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax.data.sources.hourly import Events
from lupi_jax.data.sources.icd import procedure_name
from lupi_jax.data.sources.scanning import ID, NUMBER, TEXT, TIME, Columns, Where
from lupi_jax.data.sources.source import Source
from lupi_jax.data.sources.stays import HOUR, Lookup, Pairs
from lupi_jax.data.sources.tags import Tags, Texts
from lupi_jax.data.sources.variables import Catalogue, Item

CONTENTS = {
    "icustays": "ICU stays",
    "patients": "ages and sexes",
    "admissions": "deaths in hospital",
    "diagnoses_icd": "diagnoses",
    "chartevents": "vital signs, coma scores, ventilator settings or weights",
    "labevents": "laboratory values",
    "outputevents": "urine volumes",
    "prescriptions": "drugs among the concepts",
    "procedures_icd": "procedures among the concepts",
}
CONCEPTS = {"drugs": "prescriptions", "procedures": "procedures_icd"}
VALUE_COLUMNS = {"chartevents": "valuenum", "labevents": "valuenum", "outputevents": "value"}


class Mimic(Source):
    """Either release of MIMIC.

    Attributes:
        STAY_COLUMN: The release's name for the id of an ICU stay.
        ERROR_COLUMNS: The column, if any, in which each table marks a row as an error.
        CODE_COLUMNS: The columns that name an ICD code.
        PATIENT_COLUMNS: The columns of `patients` that `ages` reads.
    """

    STAY_COLUMN: ClassVar[str]
    ERROR_COLUMNS: ClassVar[Mapping[str, str]] = {}
    CODE_COLUMNS: ClassVar[Columns]
    PATIENT_COLUMNS: ClassVar[Columns]

    @abc.abstractmethod
    def ages(self, stays: pd.DataFrame) -> pd.Series:
        """The age in years at `start`, from `PATIENT_COLUMNS`."""

    @abc.abstractmethod
    def versioned(self, rows: pa.Table) -> pa.ChunkedArray:
        """The ICD version, a space and the code, from `CODE_COLUMNS`."""

    def stays(self) -> pd.DataFrame:
        """See `Source.stays`."""
        ids = {self.STAY_COLUMN: "stay_id", "hadm_id": "admission_id", "subject_id": "patient_id"}
        read = self.database.read
        stays = read("icustays", dict.fromkeys(ids, ID) | {"intime": TIME, "outtime": TIME})
        patients = read("patients", {"subject_id": ID, "gender": TEXT, **self.PATIENT_COLUMNS})
        stays = stays.merge(patients.drop_duplicates("subject_id"), how="left", on="subject_id")
        stays["icu_hours"] = (stays.outtime - stays.intime) / HOUR
        if self.settings.labels == "mortality":
            times = {"dischtime": TIME, "deathtime": TIME}
            ends = read("admissions", {"hadm_id": ID, "hospital_expire_flag": NUMBER, **times})
            stays = stays.merge(ends.drop_duplicates("hadm_id"), how="left", on="hadm_id")
            stays["died"] = stays.hospital_expire_flag
            stays["hospital_hours"] = (stays[list(times)].min(axis=1) - stays.intime) / HOUR
        stays = stays.rename(columns=ids | {"intime": "start", "gender": "sex"})
        return stays.assign(age=self.ages(stays)).sort_values(["patient_id", "start", "stay_id"])

    def diagnoses(self, stays: pd.DataFrame) -> Tags:
        """See `Source.diagnoses`."""
        self.database.require("diagnoses_icd")
        return self._codes("diagnoses_icd", stays)

    def concepts(self, kind: str, stays: pd.DataFrame) -> Tags:
        """The drugs or procedures of the whole admission."""
        if kind == "procedures":
            return self._codes("procedures_icd", stays).renamed(lambda code: [procedure_name(code)])
        chunks = self.of_admissions("prescriptions", {"drug": TEXT}, stays)
        return Tags.collect((stay, rows["drug"]) for stay, rows in chunks)

    def _codes(self, table: str, stays: pd.DataFrame) -> Tags:
        chunks = self.of_admissions(table, self.CODE_COLUMNS, stays)
        return Tags.collect((stay, self.versioned(rows)) for stay, rows in chunks)

    def of_admissions(
        self, table: str, columns: Columns, stays: pd.DataFrame, where: Where | None = None
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Chunks of a table's rows, each row beside every stay of its admission."""
        admissions = Lookup(stays.admission_id)
        for chunk in self._without_errors(table, {"hadm_id": ID, **columns}, where):
            rows, stay = admissions.match(chunk["hadm_id"])
            yield stay, chunk.take(rows)

    def note_texts(self, table: str, stays: pd.DataFrame, where: Where | None) -> Iterator[Texts]:
        """The notes that `where` chooses."""
        columns = {"text": TEXT} | ({where.column: TEXT} if where else {})
        for stay, rows in self.of_admissions(table, columns, stays, where):
            yield stay, rows["text"]

    def _without_errors(
        self, table: str, columns: Columns, where: Where | None
    ) -> Iterator[pa.Table]:
        if not (flag := self.ERROR_COLUMNS.get(table)):
            yield from self.database.scan(table, columns, where)
            return
        for chunk in self.database.scan(table, {**columns, flag: NUMBER}, where):
            errors = chunk[flag].to_numpy() == 1
            self.account.add("dropped", f"{table} rows marked as errors", errors.sum())
            yield chunk.filter(~errors) if errors.any() else chunk

    def events(self, stays: pd.DataFrame, catalogue: Catalogue) -> dict[str, Iterator[Events]]:
        """See `Source.events`."""
        return {t: self._events(t, catalogue.items[self.NAME, t], stays) for t in VALUE_COLUMNS}

    def _events(self, table: str, items: dict[str, Item], stays: pd.DataFrame) -> Iterator[Events]:
        """Laboratory values belong to a stay by patient and time, the others by its id."""
        owners = {self.STAY_COLUMN: "stay_id", "hadm_id": "admission_id"}
        owners = {"subject_id": "patient_id"} if table == "labevents" else owners
        lookups = {column: Lookup(stays[owner]) for column, owner in owners.items()}
        ids = pa.array([int(item) for item in items])
        value, start = VALUE_COLUMNS[table], stays.start.to_numpy()
        columns = dict.fromkeys(["itemid", *owners], ID) | {"charttime": TIME, value: NUMBER}
        for chunk in self._without_errors(table, columns, Where.among("itemid", ids.tolist())):
            rows, stay = _by_first_id(chunk, lookups)
            yield Events(
                stay,
                chunk["charttime"].to_numpy()[rows] - start[stay],
                chunk[value].to_numpy()[rows],
                pc.index_in(chunk["itemid"], ids).to_numpy()[rows],
                list(items.values()),
            )


def _by_first_id(chunk: pa.Table, lookups: Mapping[str, Lookup]) -> Pairs:
    """Matches each row to stays by the first of its ids that is not empty."""
    (column, lookup), *others = lookups.items()
    rows, stay = lookup.match(chunk[column])
    if not (others and chunk[column].null_count):
        return rows, stay
    rest = np.flatnonzero(chunk[column].is_null())
    more_rows, more_stays = _by_first_id(chunk.take(rest), dict(others))
    return np.append(rows, rest[more_rows]), np.append(stay, more_stays)
