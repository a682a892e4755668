"""The public demos give the values that were worked out from their tables by other means."""

import gzip
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.sources.scanning import ID, NUMBER, scan


@pytest.fixture(scope="module")
def mimic3_demo(real_data, run):
    return lambda **options: run("mimic3", real_data / "mimic3-demo", **options)


@pytest.fixture(scope="module")
def default(mimic3_demo):
    return mimic3_demo()


@pytest.fixture(scope="module")
def everyone(mimic3_demo):
    return mimic3_demo(stays="all", min_age=0, labels="codes")


def test_mimic3_stays(mimic3_demo, default, everyone):
    assert list(default.flow.values()) == [136, 135, 128, 128]
    assert (len(everyone.stays), everyone.stays.patient_id.nunique()) == (136, 100)
    assert everyone.stays.set_index("stay_id").age["271544"] == 17
    oldest = everyone.stays[everyone.stays.age >= 90]
    assert (oldest.patient_id.nunique(), len(oldest), oldest.age.max()) == (8, 9, 90)
    assert len(mimic3_demo(stays="first_of_patient").stays) == 99
    assert len(mimic3_demo(stays="all", min_stay_hours=24).stays) == 113
    assert len(mimic3_demo(stays="all", min_stay_hours=48).stays) == 72


@pytest.mark.parametrize(("hours", "values", "cells"), [(24, 3587, 2749), (48, 5830, 4687)])
def test_mimic3_values(mimic3_demo, hours, values, cells):
    cohort = mimic3_demo(stays="all", window_hours=hours)
    assert cohort.account["values"]["heart_rate"] == values
    assert len(cohort.hourly("heart_rate")) == cells
    first = cohort.series.query("hour == 0").set_index("stay_id")[["heart_rate", "temperature"]]
    assert list(first.loc["203766"]) == pytest.approx([49.0, 35.8889], abs=1e-4)
    assert list(first.loc["204132"]) == pytest.approx([95.3333, 36.1111], abs=1e-4)
    if hours == 24:
        assert cohort.account["values"]["creatinine"] == 253


def test_mimic3_rows(real_data, default):
    rows = default.account["rows"]
    assert (rows["chartevents"], rows["labevents"], rows["diagnoses_icd"]) == (758355, 76074, 1761)

    def read(name, columns):
        path = real_data / "mimic3-demo" / f"{name}.csv.gz"
        return pd.concat(chunk.to_pandas() for chunk in scan(path, columns))

    chart = read("CHARTEVENTS", {"error": NUMBER, "icustay_id": ID})
    assert ((chart.error == 1).sum(), chart.icustay_id.isna().sum()) == (648, 81)
    assert read("LABEVENTS", {"hadm_id": ID}).hadm_id.isna().sum() == 14262


def test_mimic3_labels(mimic3_demo, everyone):
    assert everyone.labels.label.nunique() == 581
    admissions = mimic3_demo(min_age=0)
    counts = admissions.labels.label.value_counts()
    assert (len(admissions.stays), len(counts), counts["428"], counts["038"]) == (129, 275, 40, 38)


def test_mimic3_concepts(default):
    assert {"drug: heparin", "procedure: insertion of endotracheal tube"} < {
        *default.concepts.concept
    }
    assert default.account["missing"] == {"noteevents": "discharge notes"}
    assert not default.account["simulated"]


def test_mimic3_mortality(real_data, mimic3_demo, default):
    def read(name):
        return pd.read_csv(real_data / "mimic3-demo" / f"{name}.csv.gz", dtype=str)

    stays = read("ICUSTAYS").merge(read("ADMISSIONS"), on="hadm_id").set_index("icustay_id")
    stays = stays.loc[default.stays.stay_id]
    hours = (pd.to_datetime(stays.dischtime) - pd.to_datetime(stays.intime)) / pd.Timedelta("1h")
    expected = stays.hospital_expire_flag[hours >= 48].astype(int).to_dict()
    assert dict(mimic3_demo(labels="mortality").labels.values) == expected


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_mimic3_in_upper_case_and_other_formats(real_data, run, default, tmp_path, form):
    for path in (real_data / "mimic3-demo").glob("[!D]*.csv.gz"):
        out = tmp_path / path.name.replace("csv.gz", form)
        if form == "csv":
            with gzip.open(path) as file, out.open("wb") as copy:
                copy.write(file.readline().upper())
                shutil.copyfileobj(file, copy)
        else:
            as_text = csv.ConvertOptions(column_types={"icd9_code": pa.string()})
            table = csv.read_csv(path, csv.ReadOptions(block_size=1 << 27), None, as_text)
            pq.write_table(table.rename_columns([name.upper() for name in table.schema.names]), out)
    shutil.copy(
        real_data / "mimic3-demo" / "DIAGNOSES_ICD.csv.gz", tmp_path / "diagnoses_icd.CSV.GZ"
    )
    other = run("mimic3", tmp_path)
    for name in ("stays", "series", "labels", "concepts"):
        pd.testing.assert_frame_equal(getattr(other, name), getattr(default, name))


def test_mimic4(real_data, run, default):
    root = real_data / "mimic4-demo"
    cohort = run("mimic4", root, stays="all", window_hours=24)
    assert list(cohort.flow.values()) == [140, 140, 140]
    assert cohort.stays.patient_id.nunique() == 100
    assert cohort.stays.query("age >= 90").patient_id.nunique() == 3
    assert cohort.account["values"]["creatinine"] == 309
    assert set(cohort.account["missing"]) == {"chartevents", "discharge"}
    assert len(run("mimic4", root).stays) == 128

    stays = pd.read_csv(root / "icu/icustays.csv.gz", dtype=str)
    codes = stays.merge(pd.read_csv(root / "hosp/diagnoses_icd.csv.gz", dtype=str), on="hadm_id")
    assert list(codes.groupby("icd_version").stay_id.nunique()[["9", "10"]]) == [86, 54]
    failure = set(codes.stay_id[codes.icd_code.str.match("428|I50")])
    assert set(cohort.labels.query("label == '428'").stay_id) == failure
    assert cohort.labels.label.str.fullmatch(r"\d{3}|V\d{2}|E\d{3}").all()
    assert list(cohort.stays) == list(default.stays) == ["stay_id", "patient_id", "age", "sex"]
    assert set(cohort.series) < set(default.series)


def test_eicu(real_data, run, default):
    root = real_data / "eicu-demo"
    everyone = run("eicu", root, labels="none", min_age=0, window_hours=24, concepts=("drugs",))
    stays = everyone.stays
    assert (len(stays), stays.patient_id.nunique()) == (2520, 1841)
    assert ((stays.age == 90).sum(), stays.age.isna().sum()) == (98, 4)
    assert everyone.account["values"]["map"] == 96800
    firsts = run("eicu", root, stays="first_of_admission", min_age=0, concepts=("history",))
    assert firsts.flow["first of their admission"] == 2174

    cohort = run("eicu", root, split="hospital")
    assert cohort.flow["aged 18 or more"] == 2512
    assert cohort.account["rows"]["diagnosis"] == 24978
    assert set(cohort.account["missing"]) == {"vitalperiodic", "nursecharting"}
    assert set(cohort.stays.sex.dropna()) == set(default.stays.sex) == {"Female", "Male"}
    hospitals = pd.read_csv(root / "patient.csv.gz", dtype=str).set_index("patientunitstayid")
    for owner in (cohort.stays.stay_id.map(hospitals.hospitalid), cohort.stays.patient_id):
        assert cohort.stays.groupby(owner).fold.nunique().max() == 1
    assert cohort.stays.fold.value_counts(normalize=True).between(0.18, 0.22).sum() == 5
    loaded = read_cohort(cohort.folder, window_hours=48, labels=True, privileged=True)
    assert loaded.truth.sum() == len(cohort.labels)
    assert loaded.concepts.sum() == len(cohort.concepts)
