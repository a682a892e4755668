"""The eICU Collaborative Research Database, whose times are minutes from the start of a stay."""

import re
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax.data.sources.hourly import Events
from lupi_jax.data.sources.scanning import ID, NUMBER, TEXT, Columns, Where
from lupi_jax.data.sources.source import Source
from lupi_jax.data.sources.stays import OLDEST, Lookup
from lupi_jax.data.sources.tags import Tags
from lupi_jax.data.sources.variables import Catalogue, Item

STAY = "patientunitstayid"
MINUTE = 60.0
ICD9 = re.compile(r"(\d{3}|V\d{2}|E\d{3})(\.\d{1,2})?")
DOSE = re.compile(r"^.* : |\s+\(?[\d.].*$")

# Tables with a column for each item: their column of offsets.
WIDE = {"vitalperiodic": "observationoffset", "vitalaperiodic": "observationoffset", "patient": ""}
# Tables with a row for each value: their columns of offsets, items and values.
LONG = {
    "nursecharting": ("nursingchartoffset", "nursingchartcelltypevalname", "nursingchartvalue"),
    "lab": ("labresultoffset", "labname", "labresult"),
    "respiratorycharting": ("respchartoffset", "respchartvaluelabel", "respchartvalue"),
    "intakeoutput": ("intakeoutputoffset", "celllabel", "cellvaluenumeric"),
}
# Concepts that are paths in a tree: their column, the separator, and the start that all share.
PATHS = {
    "treatments": ("treatmentstring", "|", ""),
    "history": ("pasthistorypath", "/", "notes/Progress Notes/Past History/"),
    "admission": ("admitdxpath", "|", "admission diagnosis|"),
}


class Eicu(Source):
    """See `Source`."""

    NAME = "eicu"
    STAYS = "all"
    CONTENTS: ClassVar = {
        "patient": "ICU stays",
        "diagnosis": "diagnoses",
        "vitalperiodic": "vital signs from the monitors",
        "vitalaperiodic": "cuff blood pressures from the monitors",
        "nursecharting": "coma scores or vital signs charted by nurses",
        "lab": "laboratory values",
        "respiratorycharting": "ventilator settings",
        "intakeoutput": "urine volumes or daily weights",
        "medication": "drugs among the concepts",
        "treatment": "treatments among the concepts",
        "careplangeneral": "care plans among the concepts",
        "pasthistory": "past illnesses among the concepts",
        "admissiondx": "reasons for admission among the concepts",
    }
    CONCEPTS: ClassVar = {
        "drugs": "medication",
        "treatments": "treatment",
        "care_plans": "careplangeneral",
        "history": "pasthistory",
        "admission": "admissiondx",
    }

    def stays(self) -> pd.DataFrame:
        """See `Source.stays`. No dates order a patient's admissions, so age and id do."""
        names = {STAY: "stay_id", "patienthealthsystemstayid": "admission_id"}
        names |= {"uniquepid": "patient_id", "gender": "sex", "hospitalid": "hospital"}
        texts = ["uniquepid", "gender", "age", "hospitaldischargestatus"]
        numbers = ["unitvisitnumber", "unitdischargeoffset", "hospitaldischargeoffset"]
        columns = dict.fromkeys(names, ID) | dict.fromkeys(texts, TEXT)
        stays = self.database.read("patient", columns | dict.fromkeys(numbers, NUMBER))
        stays = stays.rename(columns=names).assign(
            start=0.0,
            age=pd.to_numeric(
                stays.age.astype("string").str.replace(r">\s*89", str(OLDEST), regex=True), "coerce"
            ),
            icu_hours=stays.unitdischargeoffset / 60,
            hospital_hours=stays.hospitaldischargeoffset / 60,
            died=stays.hospitaldischargestatus.map({"Alive": 0.0, "Expired": 1.0}),
        )
        stays["age_then"] = stays.groupby("admission_id").age.transform("min")
        order = ["patient_id", "age_then", "admission_id", "unitvisitnumber", "stay_id"]
        return stays.sort_values(order)

    def _rows(
        self, table: str, columns: Columns, stays: pd.DataFrame, where: Where | None = None
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Chunks of the rows of `stays`, beside each row's stay."""
        lookup = Lookup(stays.stay_id)
        for chunk in self.database.scan(table, {STAY: ID, **columns}, where):
            rows, stay = lookup.match(chunk[STAY])
            yield stay, chunk.take(rows)

    def _texts(self, table: str, columns: list[str], stays: pd.DataFrame) -> Tags:
        """The distinct rows of some columns, joined by "|"."""
        join = partial(pc.binary_join_element_wise, null_handling="replace")
        chunks = self._rows(table, dict.fromkeys(columns, TEXT), stays)
        return Tags.collect(
            (stay, join(*rows.select(columns).columns, "|")) for stay, rows in chunks
        )

    def diagnoses(self, stays: pd.DataFrame) -> Tags:
        """The ICD-9 codes of cells that list both ICD-9 and ICD-10 codes."""
        self.database.require("diagnosis")

        def icd9_codes(cell: str) -> list[str]:
            return [f"9 {code}" for code in map(str.strip, cell.split(",")) if ICD9.fullmatch(code)]

        return self._texts("diagnosis", ["icd9code"], stays).renamed(icd9_codes)

    def concepts(self, kind: str, stays: pd.DataFrame) -> Tags:
        """A path also gives each of its ancestors below the top, so rare leaves still count."""
        if kind == "drugs":
            return self._drugs(stays)
        if kind == "care_plans":
            plans = self._texts("careplangeneral", ["cplgroup", "cplitemvalue"], stays)
            return plans.renamed(lambda text: [] if text[-1] == "|" else [text.replace("|", " > ")])
        column, separator, start = PATHS[kind]

        def with_ancestors(path: str) -> list[str]:
            parts = path.removeprefix(start).split(separator)
            return [" > ".join(parts[:n]) for n in range(min(2, len(parts)), len(parts) + 1)]

        return self._texts(self.CONCEPTS[kind], [column], stays).renamed(with_ancestors)

    def _drugs(self, stays: pd.DataFrame) -> Tags:
        """Names without their doses. An order with no name takes one that its HICL code has."""
        orders = self._texts(
            "medication", ["drugordercancelled", "drughiclseqno", "drugname"], stays
        )
        self.account.add("dropped", "cancelled drugs", orders.count(lambda t: t.startswith("Yes|")))

        def parsed(order: str) -> tuple[str, str, str]:
            cancelled, code, name = order.split("|", 2)
            return cancelled, code.removesuffix(".0"), DOSE.sub("", name).strip()

        names: dict[str, str] = {}
        for _, code, name in sorted(map(parsed, orders.names), key=lambda o: (len(o[2]), o[2])):
            if code and name:
                names.setdefault(code, name)

        def drug(order: str) -> list[str]:
            cancelled, code, name = parsed(order)
            kept = cancelled != "Yes" and (name or code)
            return [name or names.get(code, f"HICL {code}")] if kept else []

        return orders.renamed(drug)

    def events(self, stays: pd.DataFrame, catalogue: Catalogue) -> dict[str, Iterator[Events]]:
        """See `Source.events`."""
        readers = dict.fromkeys(WIDE, self._wide) | dict.fromkeys(LONG, self._long)
        return {t: read(t, catalogue.items[self.NAME, t], stays) for t, read in readers.items()}

    def _wide(self, table: str, items: dict[str, Item], stays: pd.DataFrame) -> Iterator[Events]:
        offset, names = WIDE[table], [name.lower() for name in items]
        columns = dict.fromkeys(filter(None, [offset, *names]), NUMBER)
        for stay, rows in self._rows(table, columns, stays):
            seconds = MINUTE * rows[offset].to_numpy() if offset else np.zeros(len(stay))
            values = np.stack([rows[name].to_numpy() for name in names])
            item, row = np.nonzero(~np.isnan(values))
            yield Events(stay[row], seconds[row], values[item, row], item, list(items.values()))

    def _long(self, table: str, items: dict[str, Item], stays: pd.DataFrame) -> Iterator[Events]:
        offset, label, value = LONG[table]
        columns, labels = {offset: NUMBER, label: TEXT, value: TEXT}, list(items)
        for stay, rows in self._rows(table, columns, stays, Where.among(label, labels)):
            item = pc.index_in(rows[label], pa.array(labels)).to_numpy()
            seconds = MINUTE * rows[offset].to_numpy()
            yield Events(stay, seconds, _numbers(rows[value]), item, list(items.values()))


def _numbers(cells: pa.ChunkedArray) -> np.ndarray:
    """The number in each cell, with or without a per cent sign, or NaN."""
    coded = cells.fill_null("").combine_chunks().dictionary_encode()
    texts = pc.utf8_trim(coded.dictionary, " %").to_pandas()
    return pd.to_numeric(texts, "coerce").to_numpy(float)[coded.indices.to_numpy()]
