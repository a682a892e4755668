"""Small made-up databases, written to the published schemas, and a way to prepare them."""

import dataclasses
import itertools
import textwrap
from types import SimpleNamespace

import pandas as pd
import pytest

from lupi_jax.data.sources import prepare
from lupi_jax.settings.data import DataSettings
from lupi_jax.settings.prepare import PrepareSettings

DATA_FIELDS = {field.name for field in dataclasses.fields(DataSettings)}
MIMIC3 = {
    "ICUSTAYS": """
        SUBJECT_ID,HADM_ID,ICUSTAY_ID,INTIME,OUTTIME
        1,11,101,2150-03-01 08:30:00,2150-03-11 08:30:00
        2,12,102,2150-03-01 08:30:00,2150-03-04 08:30:00
        3,13,103,2150-03-01 08:30:00,2150-03-02 08:30:00""",
    "PATIENTS": """
        SUBJECT_ID,GENDER,DOB
        1,F,2100-01-01 00:00:00
        2,M,2090-01-01 00:00:00
        3,M,2080-01-01 00:00:00""",
    "DIAGNOSES_ICD": """
        SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE
        1,11,1,01880
        2,12,1,1880
        3,13,1,0389
        3,13,2,""",
    "CHARTEVENTS": """
        SUBJECT_ID,HADM_ID,ICUSTAY_ID,ITEMID,CHARTTIME,VALUE,VALUENUM,ERROR
        1,11,101,211,2150-03-01 09:00:00,80,80,""",
}


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Prepares a database with the given settings, and returns the tables and the account."""

    def run(source, root, **options):
        data = {name: options.pop(name) for name in DATA_FIELDS & set(options)}
        out = tmp_path_factory.mktemp("cohort")
        account = prepare(DataSettings(source, str(root), **data), PrepareSettings(**options), out)
        tables = {path.stem: pd.read_parquet(path) for path in out.glob("*.parquet")}
        return SimpleNamespace(
            **tables,
            account=account,
            folder=out,
            flow=dict(account["flow"]),
            hourly=lambda name: tables["series"].set_index(["stay_id", "hour"])[name].dropna(),
            sets=lambda table: tables[f"{table}s"].groupby("stay_id")[table].agg(set).to_dict(),
        )

    return run


@pytest.fixture
def database(tmp_path):
    """Writes each text as NAME.csv in a new folder, leaving out those that are None."""
    numbers = itertools.count()

    def database(**tables):
        root = tmp_path / f"database{next(numbers)}"
        for name, text in tables.items():
            if text is not None:
                path = root / f"{name}.csv"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(textwrap.dedent(text).lstrip("\n") + "\n", encoding="utf-8")
        return root

    return database


@pytest.fixture
def mimic3(database):
    """A MIMIC-III of three stays, with some tables replaced or added."""
    return lambda **tables: database(**(MIMIC3 | tables))
