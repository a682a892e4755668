"""Writes simulated admissions as MIMIC-III's tables, with the traps that the real ones have."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from filelock import FileLock
from isal import igzip

from lupi_jax.data.sources.simulation import patients
from lupi_jax.data.sources.variables import Catalogue, load_catalogue
from lupi_jax.files import atomic, cache_dir, fingerprint, write_text

MARKER = "SIMULATED.txt"
BLOCK = 400
MINUTE, HOUR, DAY = (np.timedelta64(seconds, "s") for seconds in (60, 3600, 86_400))
UNUSED_ITEMS = np.arange(900, 3400)
UNUSED_TEXTS = ["Normal Sinus", "Clear", "Present, strong", "Done", "1 Side Rail Up", "Supine"]
# How a value in the variable's unit is charted under an item with each conversion.
CHARTED_AS = {
    "": lambda x: x,
    "f_to_c": lambda x: x * 9 / 5 + 32,
    "percent_if_fraction": lambda x: x / 100,
    "lb_to_kg": lambda x: x / 0.45359237,
}


def simulated_database(admissions: int = 800, unused_rows: int = 20, seed: int = 0) -> Path:
    """The folder of a simulated MIMIC-III, which is written to the cache the first time.

    Args:
        admissions: Hospital admissions, each with one ICU stay.
        unused_rows: Chart rows of items that are no variable, for each admission. The real database
            has about 4,700.
        seed: Seeds every draw.
    """
    code = [*Path(__file__).parent.glob("*.*"), Path(__file__).parents[1] / "variables.csv"]
    folder = cache_dir("simulated") / fingerprint(code, (admissions, unused_rows, seed))
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomic(folder) as scratch:
                write_text(scratch / MARKER, "Simulated by lupi_jax. No patient here is real.\n")
                _write(scratch, admissions, unused_rows, np.random.default_rng(seed))
    return folder


def _write(folder: Path, admissions: int, unused_rows: int, rng: np.random.Generator) -> None:
    catalogue, rows = load_catalogue(""), dict[str, int]()
    with contextlib.ExitStack() as stack:
        files = {}
        for first in range(0, admissions, BLOCK):
            block = _Block(first, min(BLOCK, admissions - first), rng)
            for name, table in block.tables(catalogue, unused_rows):
                if is_new := name not in files:
                    file = igzip.GzipFile(folder / f"{name}.csv.gz", "wb", 3, mtime=0)
                    files[name], rows[name] = stack.enter_context(file), 0
                table = table.add_column(
                    0, "ROW_ID", pa.arange(rows[name], rows[name] + len(table))
                )
                rows[name] += len(table)
                options = pyarrow.csv.WriteOptions(include_header=is_new, batch_size=16_384)
                pyarrow.csv.write_csv(table, files[name], options)


class _Block:
    """Some admissions and their patients, of whom about one in seven comes back."""

    def __init__(self, first: int, count: int, rng: np.random.Generator) -> None:
        self.rng, self.count = rng, count
        self.truth = patients.draw_admissions(count, rng)
        number = first + np.arange(count)
        self.is_first = (rng.random(count) > 0.15) | (number == first)
        self.ids = {
            "SUBJECT_ID": 1 + np.maximum.accumulate(number * self.is_first),
            "HADM_ID": 100_001 + number,
            "ICUSTAY_ID": 200_001 + number,
        }
        days = 90 * (number + 1 - self.ids["SUBJECT_ID"]) + self.ids["SUBJECT_ID"] % 9_000
        self.start = (
            np.datetime64("2130-01-01") + days * DAY + rng.integers(1440, size=count) * MINUTE
        )

    def _rows(self, admission: np.ndarray, ids: int, **columns: Any) -> pa.Table:
        """A table whose rows start with the first `ids` ids of their admission."""
        known = {name: values[admission] for name, values in list(self.ids.items())[:ids]}
        return pa.table(
            {
                name: pa.repeat(values, len(admission))
                if isinstance(values, str | int | None)
                else values
                for name, values in (known | columns).items()
            }
        )

    def tables(self, catalogue: Catalogue, unused_rows: int) -> Iterator[tuple[str, pa.Table]]:
        """Each table's name and rows."""
        yield from self._stays()
        yield from self._care()
        yield from self._measurements(catalogue, unused_rows)

    def _stays(self) -> Iterator[tuple[str, pa.Table]]:
        rng, everyone, new = self.rng, np.arange(self.count), np.flatnonzero(self.is_first)
        age = rng.normal(64, 17, len(new)).clip(1)
        born = self.start[new] - (np.where(age >= 90, 300, age) * 365.25).astype(int) * DAY
        yield "PATIENTS", self._rows(new, 1, GENDER=rng.choice(["F", "M"], len(new)), DOB=born)
        end = self.start + self.truth.hours * HOUR
        yield "ICUSTAYS", self._rows(everyone, 3, INTIME=self.start, OUTTIME=end)
        died, left = self.truth.died, end + rng.integers(24, 200, self.count) * HOUR
        times = {"ADMITTIME": self.start - HOUR, "DISCHTIME": left}
        deaths = {"DEATHTIME": pa.array(left, mask=~died), "HOSPITAL_EXPIRE_FLAG": died.astype(int)}
        yield "ADMISSIONS", self._rows(everyone, 2, **times, **deaths)

    def _care(self) -> Iterator[tuple[str, pa.Table]]:
        rng, conditions = self.rng, [self.truth.conditions(n) for n in range(self.count)]
        drugs = [patients.draw_care(own, "drugs", rng) for own in conditions]
        procedures = [patients.draw_care(own, "procedures", rng) for own in conditions]
        codes = [[condition["code"] for condition in own] for own in conditions]
        for name, column, lists in [
            ("DIAGNOSES_ICD", "ICD9_CODE", codes),
            ("PROCEDURES_ICD", "ICD9_CODE", procedures),
            ("PRESCRIPTIONS", "DRUG", drugs),
        ]:
            admission = np.repeat(np.arange(self.count), [len(own) for own in lists])
            texts = pa.array([text for own in lists for text in own], pa.string())
            yield name, self._rows(admission, 2, **{column: texts})
        summaries = [patients.draw_note(*own, rng) for own in zip(conditions, drugs, strict=True)]
        everyone = np.arange(self.count)
        for admission, category, description, error, texts in [
            (everyone, "Discharge summary", "Report", None, summaries),
            (everyone[::9], "Discharge summary", "Addendum", None, 'Follow up in "two" weeks.'),
            (everyone[::40], "Discharge summary", "Report", 1, "Entered for the wrong patient."),
            (everyone, "Physician ", "Progress Note", None, "Overnight events:\nnone, stable."),
        ]:
            about = {
                "CHARTDATE": self.start[admission].astype("datetime64[D]"),
                "CATEGORY": category,
            }
            about |= {"DESCRIPTION": description, "ISERROR": error}
            yield "NOTEEVENTS", self._rows(admission, 2, **about, TEXT=texts)

    def _measurements(
        self, catalogue: Catalogue, unused_rows: int
    ) -> Iterator[tuple[str, pa.Table]]:
        """Each variable goes to the first table that has it, under any of its items there."""
        rng, done = self.rng, set[str]()
        for table in ("labevents", "outputevents", "chartevents"):
            items, parts = catalogue.items["mimic3", table], []
            for name in patients.clinic()["variables"]:
                ids = [int(key) for key, item in items.items() if item.variable == name]
                if not ids or name in done or (table == "labevents" and name in ("fio2", "peep")):
                    continue
                done.add(name)
                admission, minute, value = patients.draw_values(self.truth, name, rng)
                variable, item = catalogue.variables[name], np.array(ids)[admission % len(ids)]
                value = value.round(
                    2 if value.mean() < 3 or name == "ph" else int(value.mean() < 38)
                )
                value = (value.round() if name[:3] == "gcs" else value).clip(
                    variable.low, variable.high
                )
                for key in ids:
                    value[item == key] = CHARTED_AS[items[str(key)].convert](value[item == key])
                value[rng.random(len(value)) < 0.001] = 99_999
                parts.append((admission, minute, item, value.round(2)))
            if table == "chartevents":
                parts.append(self._unused(unused_rows))
            columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
            order = np.argsort(columns[0] * 100_000 + columns[1], kind="stable")
            yield table.upper(), self._events(table, *(column[order] for column in columns))

    def _unused(self, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        rng, admission = self.rng, np.repeat(np.arange(self.count), rows)
        item = UNUSED_ITEMS[rng.zipf(1.3, len(admission)) % len(UNUSED_ITEMS)]
        value = np.where(item % 2, np.nan, item % 90 + rng.integers(8, size=len(item)))
        return admission, 60 * rng.integers(self.truth.hours[admission]), item, value

    def _events(
        self,
        table: str,
        admission: np.ndarray,
        minute: np.ndarray,
        item: np.ndarray,
        value: np.ndarray,
    ) -> pa.Table:
        time, number = self.start[admission] + minute * MINUTE, pa.array(value, from_pandas=True)
        if table == "outputevents":
            return self._rows(admission, 3, CHARTTIME=time, ITEMID=item, VALUE=number, ISERROR=None)
        text = number.cast(pa.string()).fill_null(pa.array(UNUSED_TEXTS).take(item % 11 % 6))
        values = {
            "VALUE": text,
            "VALUENUM": number,
            "VALUEUOM": pa.array(["units", None]).take(item % 2),
        }
        if table == "labevents":
            return self._rows(admission, 2, ITEMID=item, CHARTTIME=time, **values, FLAG=None)
        error = pa.array((self.rng.random(len(item)) < 0.001).astype(int), mask=admission % 2 == 0)
        stored = {
            "STORETIME": time + 14 * MINUTE,
            "CGID": 14_000 + (admission * 7 + minute // 720) % 7_000,
        }
        flags = {"WARNING": None, "ERROR": error, "RESULTSTATUS": None, "STOPPED": "NotStopd"}
        return self._rows(admission, 3, ITEMID=item, CHARTTIME=time, **stored, **values, **flags)
