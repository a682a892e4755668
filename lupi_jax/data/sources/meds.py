"""A dataset in the Medical Event Data Standard (0.4): shards of (subject, time, code, value).

MEDS fixes only birth and death. The settings name the other codes by patterns, whose defaults are
the codes that the MIMIC-IV ETL writes.
"""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax import limits
from lupi_jax.data.sources import meds_stays
from lupi_jax.data.sources.hourly import Events
from lupi_jax.data.sources.icd import procedure_name
from lupi_jax.data.sources.meds_stays import EVENT
from lupi_jax.data.sources.scanning import ID, NUMBER, TEXT, Columns, Where
from lupi_jax.data.sources.source import Source
from lupi_jax.data.sources.stays import HOUR, Lookup
from lupi_jax.data.sources.tags import Tags, Texts
from lupi_jax.data.sources.variables import RESERVED, Catalogue, Item, Variable
from lupi_jax.errors import InputError
from lupi_jax.tables import canonical

MIMIC4_ITEM = re.compile(r"(?:LAB|LAB//RESULT|ICU_CHART|SUBJECT_FLUID_OUTPUT)//(\d+)(?://.*)?")
ICD_PROCEDURE = re.compile(r"PROCEDURE//ICD//(9|10)(?:CM|PCS)?//(.+)")
SPLITS = {"train": "train", "tuning": "validation", "held_out": "test"}


class Meds(Source):
    """See `Source`. Beyond the usual columns, stays have an `end`: that of their admission."""

    NAME = "meds"
    CONTENTS: ClassVar = {
        "data": "events, as data/**/*.parquet",
        "subject_splits": "given splits, and patients are split at random",
        "codes": "descriptions of codes",
        "labels": "labels of prepare.meds_labels",
    }
    CONCEPTS: ClassVar = dict.fromkeys(["drugs", "procedures", "notes"], "data")

    def find_files(self, root: Path) -> dict[str, list[Path]]:
        """The shards, the metadata and the label files."""
        files = {"data": _shards(root / "data"), "labels": []}
        for name in ("subject_splits", "codes"):
            files[name] = list(root.glob(f"metadata/{name}.parquet"))
        if self.settings.meds_labels:
            path = Path(self.settings.meds_labels)
            files["labels"] = [path] if path.is_file() else _shards(path)
            if not files["labels"]:
                raise InputError(f"prepare.meds_labels: {path} holds no Parquet file.")
        return files

    @functools.cached_property
    def _distinct_codes(self) -> tuple[list[str], list[str]]:
        return meds_stays.distinct_codes(self.database)

    def _pattern(self, name: str) -> re.Pattern[str]:
        """A `meds_` setting. An empty one matches nothing."""
        try:
            return re.compile(getattr(self.settings, f"meds_{name}") or "(?!)")
        except re.error as error:
            raise InputError(f"prepare.meds_{name} is not a regular expression: {error}.") from None

    def stays(self) -> pd.DataFrame:
        """A stay for each admission code, or for each row of the label files."""
        names = "admission", "discharge", "hospital_discharge"
        patterns = {name: self._pattern(name) for name in names}
        marks = meds_stays.landmarks(self.database, self._distinct_codes[0], patterns)
        if self.settings.meds_labels:
            stays = meds_stays.from_labels(self.database, self.data.window_hours)
        elif self.settings.meds_admission:
            stays = meds_stays.from_admissions(marks, self.settings.meds_admission)
        else:
            stays = meds_stays.from_first_events(self.database)
        stays = meds_stays.described(stays, marks)
        return stays if self.settings.split == "patient" else self._with_splits(stays)

    def _with_splits(self, stays: pd.DataFrame) -> pd.DataFrame:
        if not self.database.files["subject_splits"]:
            self.account.missing["subject_splits"] = self.CONTENTS["subject_splits"]
            return stays
        splits = self.database.read("subject_splits", {"subject_id": ID, "split": TEXT})
        splits = splits.assign(split=splits.split.map(SPLITS)).dropna().drop_duplicates()
        if (twice := splits.subject_id[splits.subject_id.duplicated()]).size:
            path = self.database.files["subject_splits"][0]
            raise InputError(f"{path} puts subject {twice.iloc[0]} in two splits.")
        return stays.assign(split=stays.patient_id.map(splits.set_index("subject_id").split))

    def given_labels(self, stays: pd.DataFrame) -> pa.Table | None:
        """Those of the label files, named after their file or folder."""
        if not self.settings.meds_labels:
            return None
        task = Path(self.settings.meds_labels).name.removesuffix(".parquet")
        name = task + stays.category.radd(": ").fillna("")
        return pa.table({"stay_id": stays.stay_id, "label": name, "value": stays.value})

    def _during(
        self, pattern: re.Pattern[str], stays: pd.DataFrame, extra: Columns | None = None
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Chunks of the events with a matching code, from a stay's start to its admission's end."""
        subjects, start, end = Lookup(stays.patient_id), stays.start.values, stays.end.values
        if not (codes := list(filter(pattern.search, self._distinct_codes[0]))):
            return
        where = Where.among("code", codes)
        for chunk in self.database.scan(
            "data", {**EVENT, **(extra or {})}, where, list(extra or {})
        ):
            rows, stay = subjects.match(chunk["subject_id"])
            time = chunk["time"].to_numpy()[rows]
            inside = (time >= start[stay]) & (time <= end[stay])
            yield stay[inside], chunk.take(rows[inside])

    def _codes(self, pattern: re.Pattern[str], stays: pd.DataFrame) -> Tags:
        return Tags.collect((stay, rows["code"]) for stay, rows in self._during(pattern, stays))

    def diagnoses(self, stays: pd.DataFrame) -> Tags:
        """See `Source.diagnoses`."""
        if (pattern := self._pattern("diagnoses")).groups != 2:
            raise InputError("prepare.meds_diagnoses needs two groups: the ICD version and code.")
        codes = self._codes(pattern, stays)
        if not codes.names:
            raise InputError(
                f"{self.data.root} has no diagnosis in any stay's admission. Set "
                "prepare.meds_diagnoses to match its codes, or choose other labels."
            )
        return codes.renamed(lambda code: [" ".join(found) for found in pattern.findall(code)[:1]])

    def concepts(self, kind: str, stays: pd.DataFrame) -> Tags:
        """Each code under its description, if the metadata has one."""
        codes = self._codes(self._pattern(kind), stays)
        columns, described = {"code": TEXT, "description": TEXT}, {}
        if codes.names:
            where = Where.among("code", codes.names)
            for chunk in self.database.scan("codes", columns, where, ["description"]):
                described.update(chunk.drop_null().to_pandas().values)

        def readable(code: str) -> list[str]:
            if icd := ICD_PROCEDURE.fullmatch(code):
                return [procedure_name(" ".join(icd.groups()))]
            return [described.get(code) or " ".join(code.split("//")[1:]) or code]

        return codes.renamed(readable)

    def notes(self, stays: pd.DataFrame) -> Iterator[Texts]:
        """The `text_value` of note events."""
        for stay, rows in self._during(self._pattern("notes"), stays, {"text_value": TEXT}):
            yield stay, rows["text_value"]

    def events(self, stays: pd.DataFrame, catalogue: Catalogue) -> dict[str, Iterator[Events]]:
        """See `Source.events`."""
        return {"data": self._events(self._items(catalogue), stays)}

    def _items(self, catalogue: Catalogue) -> dict[str, Item]:
        """What each numeric code measures. Codes read under their own names join `catalogue`."""
        _, numeric = self._distinct_codes
        mimic4 = {
            item_id: item
            for (source, _), items in catalogue.items.items()
            for item_id, item in items.items()
            if source == "mimic4"
        }
        listed, items = catalogue.items.get(("meds", "data"), {}), {}
        for code in numeric:
            if code in listed:
                items[code] = listed[code]
            elif (found := MIMIC4_ITEM.fullmatch(code)) and found[1] in mimic4:
                items[code] = mimic4[found[1]]
        others = [code for code in numeric if code not in items]
        if items or self.settings.meds_variables:
            wanted = self._pattern("variables").search
            others = [c for c in others if wanted(c) or canonical(c) in catalogue.variables]
        advice = "Choose among them with prepare.meds_variables."
        count = len(others) + len(catalogue.variables)
        limits.check(count, limits.MAX_VARIABLES, f"numeric codes in {self.data.root}", advice)
        for code in others:
            name = canonical(code) + "_code" * (canonical(code) in RESERVED)
            items[code] = Item(name)
            catalogue.variables.setdefault(name, Variable(name))
        self.account.add("dropped", "numeric codes that are no variable", len(numeric) - len(items))
        return items

    def _events(self, items: dict[str, Item], stays: pd.DataFrame) -> Iterator[Events]:
        subjects, start = Lookup(stays.patient_id), stays.start.to_numpy()
        columns, codes = {**EVENT, "numeric_value": NUMBER}, list(items)
        window = self.data.window_hours * HOUR
        for chunk in self.database.scan("data", columns, Where.among("code", codes)):
            rows, stay = subjects.match(chunk["subject_id"])
            seconds = chunk["time"].to_numpy()[rows] - start[stay]
            if self.settings.meds_labels:
                # MEDS allows what is known at the prediction time itself: it ends the last hour.
                seconds[seconds == window] -= 1
            item = pc.index_in(chunk["code"], pa.array(codes)).to_numpy()[rows]
            value = chunk["numeric_value"].to_numpy()[rows]
            yield Events(stay, seconds, value, item, list(items.values()))


def _shards(folder: Path) -> list[Path]:
    """The Parquet files under `folder`, but not those that an ETL keeps in hidden folders."""
    return sorted(
        path
        for path in folder.rglob("*.parquet")
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(folder).parts)
    )
