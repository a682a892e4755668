"""Finds the stays in a MEDS dataset, which has only subjects and timed events."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lupi_jax.data.sources.database import Database
from lupi_jax.data.sources.scanning import FEW_TEXTS, ID, NUMBER, TEXT, TIME, Where
from lupi_jax.data.sources.stays import DAY, HOUR, YEAR
from lupi_jax.errors import InputError

EVENT = {"subject_id": ID, "time": TIME, "code": TEXT}
STANDARD = {
    "birth": re.compile("^MEDS_BIRTH"),
    "death": re.compile("^MEDS_DEATH"),
    "sex": re.compile(r"(?i)^(?:gender|sex)/+(f|m|female|male)$"),
}

Landmarks = Mapping[str, pd.DataFrame]
"""Each kind of event that shapes a stay, as `patient_id`, `time` and `code`, in order of time."""


def distinct_codes(database: Database) -> tuple[list[str], list[str]]:
    """All codes, and those that ever have both a time and a number, each sorted.

    The shards are asked, since metadata/codes.parquet is optional and need not be complete.
    """
    database.require("data")
    seen = [pa.schema({"code": TEXT, "numeric": pa.bool_()}).empty_table()]

    def distinct(table: pa.Table) -> pa.Table:
        return table.group_by(table.column_names, use_threads=False).aggregate([])

    columns = {"code": FEW_TEXTS, "time": TIME, "numeric_value": NUMBER}
    for chunk in database.scan("data", columns):
        numeric = pc.and_(chunk["time"].is_valid(), chunk["numeric_value"].is_valid())
        coded = chunk["code"].combine_chunks()
        pairs = pc.unique(pc.add(pc.multiply(coded.indices, 2), numeric.cast(pa.int8())))
        code, kind = np.divmod(pairs.drop_null().to_numpy(), 2)
        seen.append(pa.table({"code": coded.dictionary.take(code), "numeric": kind > 0}))
        if len(seen) > 32:
            seen = [distinct(pa.concat_tables(seen))]
    codes = distinct(pa.concat_tables(seen)).drop_null().to_pandas()
    return sorted(set(codes.code)), sorted(codes.code[codes.numeric])


def landmarks(
    database: Database, codes: Sequence[str], patterns: Mapping[str, re.Pattern[str]]
) -> Landmarks:
    """The events of each of `patterns`, and births, deaths and sexes, among all `codes`."""
    kinds = {name: list(filter(p.search, codes)) for name, p in {**STANDARD, **patterns}.items()}
    wanted = [code for own in kinds.values() for code in own]
    events = database.read("data", EVENT, Where.among("code", wanted))
    events = events.rename(columns={"subject_id": "patient_id"}).sort_values(["time", "code"])
    return {name: events[events.code.isin(own)] for name, own in kinds.items()}


def from_admissions(marks: Landmarks, pattern: str) -> pd.DataFrame:
    """`patient_id`, `start` and `time` of each admission event. `time` lies within the stay."""
    stays = marks["admission"][["patient_id", "time"]].dropna().drop_duplicates()
    if stays.empty:
        raise InputError(
            f"No MEDS code matches prepare.meds_admission={pattern}. Set it to the code that "
            "starts a stay, or to nothing for each subject's first event, or set "
            "prepare.meds_labels."
        )
    return stays.assign(start=stays.time)


def from_first_events(database: Database) -> pd.DataFrame:
    """As `from_admissions`, with one stay from each subject's first event after birth."""
    where = Where("code", lambda codes: pc.invert(pc.starts_with(codes, "MEDS_BIRTH")))
    firsts = [
        chunk.group_by("subject_id").aggregate([("time", "min")]).to_pandas()
        for chunk in database.scan("data", EVENT, where)
    ]
    if not firsts:
        raise InputError(f"{database.root} has no events.")
    times = pd.concat(firsts).groupby("subject_id").time_min.min().dropna()
    return pd.DataFrame({"patient_id": times.index, "time": times.values, "start": times.values})


def from_labels(database: Database, window_hours: int) -> pd.DataFrame:
    """As `from_admissions`, with a stay for each label, and its `value` and `category`."""
    kinds = {"boolean_value": NUMBER, "integer_value": TEXT, "categorical_value": TEXT}
    columns = {"subject_id": ID, "prediction_time": TIME, **kinds}
    rows = database.read("labels", columns, optional=list(kinds)).drop_duplicates()
    path = database.files["labels"][0]
    stays = pd.DataFrame(
        {
            "patient_id": rows.subject_id,
            "time": rows.prediction_time,
            "start": rows.prediction_time - window_hours * HOUR,
            "category": rows.categorical_value.fillna(rows.integer_value),
        }
    )
    stays["value"] = rows.boolean_value.where(stays.category.isna(), 1.0)
    if stays.value.isna().all():
        raise InputError(f"{path} has no {' or '.join(kinds)}. A float_value is not a class.")
    if stays[["patient_id", "time"]].isna().any(axis=None):
        raise InputError(f"{path} has a row with no subject_id or prediction_time.")
    if (twice := stays.patient_id[stays.duplicated(["patient_id", "time"])]).size:
        raise InputError(
            f"{path}: subject {twice.iloc[0]} has two labels at one prediction time. "
            "Give prepare.meds_labels the files of one task."
        )
    return stays.dropna(subset="value").assign(admission_id=lambda stays: np.arange(len(stays)))


def described(stays: pd.DataFrame, marks: Landmarks) -> pd.DataFrame:
    """Adds the columns of `Source.stays`, and the `end` of each stay's admission.

    That is the next discharge from hospital, or else the subject's next ICU admission, or never.
    """
    stays = stays.astype({"patient_id": "Int64"}).sort_values("time", ignore_index=True)

    def following(name: str, *, inclusive: bool = True) -> pd.Series:
        events = marks[name].dropna().assign(found=lambda events: events.time)
        return pd.merge_asof(
            stays[["patient_id", "time"]],
            events,
            on="time",
            by="patient_id",
            direction="forward",
            allow_exact_matches=inclusive,
        ).found

    def first(name: str, column: str) -> pd.Series:
        return stays.patient_id.map(marks[name].groupby("patient_id")[column].first())

    left_icu, left_hospital = (
        following("discharge", inclusive=False),
        following("hospital_discharge"),
    )
    end = left_hospital.fillna(following("admission", inclusive=False) - 1).fillna(np.inf)
    discharge, death = (
        left_hospital.fillna(left_icu).fillna(end),
        first("death", "time").astype(float),
    )
    died = np.floor(death / DAY) <= np.floor(discharge / DAY)  # A death may have only its date.
    stamp = pd.Series(stays.time.to_numpy().astype("datetime64[s]").astype(str))
    stays = stays.assign(
        stay_id=stays.patient_id.astype(str) + "@" + stamp,
        end=end,
        age=(stays.time - first("birth", "time").astype(float)) / YEAR,
        sex=first("sex", "code").astype("string").str.extract(STANDARD["sex"], expand=False),
        icu_hours=(left_icu - stays.start) / HOUR,
        hospital_hours=(np.fmin(discharge, death) - stays.start) / HOUR,
        died=died.astype(float),
    )
    if "admission_id" not in stays:
        stays["admission_id"] = stays.groupby(["patient_id", "end"]).ngroup()
    return stays.sort_values(["patient_id", "time"])
