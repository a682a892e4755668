"""The traps of MIMIC-III and MIMIC-IV, on tables small enough to work out by hand."""

import numpy as np
import pandas as pd
import pytest

from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.sources import csv_blocks, hourly, scanning
from lupi_jax.errors import InputError

CHART = "SUBJECT_ID,HADM_ID,ICUSTAY_ID,ITEMID,CHARTTIME,VALUE,VALUENUM,ERROR\n"
LABS = "SUBJECT_ID,HADM_ID,ITEMID,CHARTTIME,VALUE,VALUENUM\n"
MIMIC4 = {
    "icu/icustays": """
        subject_id,hadm_id,stay_id,intime,outtime
        1,11,101,2153-01-01 00:30:00,2153-01-05 00:00:00
        2,12,102,2150-03-01 08:00:00,2150-03-05 00:00:00
        3,13,103,2150-03-01 08:00:00,2150-03-05 00:00:00""",
    "hosp/patients": """
        subject_id,gender,anchor_age,anchor_year
        1,F,40,2150
        2,M,91,2150
        3,M,50,2150""",
    "hosp/diagnoses_icd": """
        subject_id,hadm_id,seq_num,icd_code,icd_version
        1,11,1,E8720  ,10
        1,11,2,A419,10
        1,11,3,I2510,10
        2,12,1,E8720,9
        2,12,2,0389,9
        3,13,1,U071,10""",
    "icu/chartevents": """
        subject_id,hadm_id,stay_id,caregiver_id,charttime,storetime,itemid,value,valuenum,valueuom,warning
        1,11,101,7,2153-01-01 01:00:00,2153-01-01 05:00:00,223761,___,98.6,°F,0
        1,11,101,7,2153-01-01 01:00:00,2153-01-01 05:00:00,220739,None,1,,0""",
}
DISCHARGE = """
    note_id,subject_id,hadm_id,note_type,note_seq,charttime,storetime,text
    1-DS-1,1,11,DS,1,2153-01-06 00:00:00,,"Name: ___

    Sepsis, resolved."
    9-DS-1,9,19,DS,1,2153-01-06 00:00:00,,Never in the ICU."""


def test_c1_codes_keep_their_zeros(run, mimic3):
    codes = run("mimic3", mimic3(), labels="codes")
    assert codes.sets("label") == {"101": {"01880"}, "102": {"1880"}, "103": {"0389"}}
    groups = run("mimic3", mimic3()).folder
    loaded = read_cohort(groups, window_hours=48, labels=True, privileged=True)
    assert loaded.labels == ("018", "038", "188")
    assert run("mimic3", mimic3(), labels="ccs").sets("label") == {
        "101": {"CCS 1"},
        "102": {"CCS 32"},
        "103": {"CCS 2"},
    }


def test_codes_stored_as_numbers_are_refused(run, mimic3):
    root = mimic3()
    pd.read_csv(root / "DIAGNOSES_ICD.csv").to_parquet(root / "DIAGNOSES_ICD.parquet")
    (root / "DIAGNOSES_ICD.csv").unlink()
    with pytest.raises(InputError, match=r"DIAGNOSES_ICD.parquet.*icd9_code.*zeros"):
        run("mimic3", root)


def test_c2_masked_births(run, mimic3):
    born = "SUBJECT_ID,GENDER,DOB\n1,F,1850-03-01 00:00:00\n2,M,2110-03-01 00:00:00\n3,M,2145-03-01"
    stays = run("mimic3", mimic3(PATIENTS=born)).stays
    assert stays.values.tolist() == [["101", "1", 90, "Female"], ["102", "2", 40, "Male"]]


def test_a_stay_without_codes_is_no_negative(run, mimic3):
    codes = "SUBJECT_ID,HADM_ID,ICD9_CODE\n1,11,E8798\n1,11,V5861\n2,12,"
    cohort = run("mimic3", mimic3(DIAGNOSES_ICD=codes))
    assert list(cohort.stays.stay_id) == ["101"]
    assert cohort.sets("label") == {"101": {"E879", "V58"}}


def test_chart_values(run, mimic3):
    rows = """\
1,11,101,211,2150-03-01 08:29:59,1,1,
1,11,101,211,2150-03-01 08:30:00,60,60,
1,11,101,220045,2150-03-01 09:29:59,"7"",0",70,0
1,11,101,211,2150-03-01 09:00:00,200,200,1
1,11,101,211,2150-03-01 09:00:00,301,301,
1,11,,211,2150-03-01 09:30:00,90,90,
1,11,101.0,211,2150-03-01 10:30:00,300,300,
1,11,101,211,2150-03-01 11:30:00,<0.01,,
1,11,101,211,2150-03-01 12:30:00,50,50,
1,11,101,211,,50,50,
1,11,999,211,2150-03-01 09:00:00,55,55,
2,12,102,678,2150-03-01 09:00:00,98.6,98.6,
2,12,102,226531,2150-03-01 09:00:00,200,200,
2,12,102,5,2150-03-01 09:00:00,text,not read,"""
    cohort = run("mimic3", mimic3(CHARTEVENTS=CHART + rows), window_hours=3, future_hours=1)
    assert cohort.hourly("heart_rate")["101"].to_dict() == {0: 65, 1: 90, 2: 300}
    assert cohort.hourly("temperature")["102", 0] == pytest.approx(37)
    assert cohort.hourly("weight")["102", 0] == pytest.approx(90.718474)
    assert cohort.account["dropped"] == {
        "chartevents rows marked as errors": 1,
        "heart_rate: not a number": 1,
        "heart_rate: outside 1 to 300": 1,
        "values before or after the hours": 3,
    }
    assert cohort.account["converted"] == {"temperature: f_to_c": 1, "weight: lb_to_kg": 1}


def test_urine_is_summed_and_the_ratio_uses_a_recent_fio2(run, mimic3):
    chart = "1,11,101,190,2150-03-01 09:00:00,,0.5,\n1,11,101,190,2150-03-01 09:40:00,,0.4,"
    times = ["08:45", "09:00", "10:00", "13:40", "14:40"]
    labs = "\n".join(f"{n},,50821,2150-03-01 {time}:00,,100" for n in (1, 2) for time in times)
    urine = """
        SUBJECT_ID,HADM_ID,ICUSTAY_ID,CHARTTIME,ITEMID,VALUE,ISERROR
        1,11,101,2150-03-01 09:00:00,40055,30,
        1,11,101,2150-03-01 09:10:00,40069,45,
        1,11,101,2150-03-01 09:10:00,40069,500,1"""
    root = mimic3(CHARTEVENTS=CHART + chart, LABEVENTS=LABS + labs, OUTPUTEVENTS=urine)
    cohort = run("mimic3", root)
    assert cohort.hourly("pao2_fio2").to_dict() == {
        ("101", 0): 200,
        ("101", 1): 250,
        ("101", 5): 250,
    }
    assert cohort.hourly("urine_output").to_dict() == {("101", 0): 75}


def test_a_variable_that_is_mostly_impossible_is_named(run, mimic3, caplog):
    run("mimic3", mimic3(LABEVENTS=LABS + "1,,50912,2150-03-01 09:00:00,,88"))
    assert "Most values of creatinine are outside 0.1 to 40" in caplog.text


def test_repeated_stays(run, mimic3):
    stays = """
        SUBJECT_ID,HADM_ID,ICUSTAY_ID,INTIME,OUTTIME
        1,11,100,2150-03-02 08:00:00,2150-03-03 08:00:00
        1,11,101,2150-03-01 08:00:00,2150-03-02 07:00:00
        1,12,102,2151-03-01 08:00:00,"""
    root = mimic3(ICUSTAYS=stays, LABEVENTS=LABS + "1,,50912,2150-03-02 09:00:00,,2")
    assert list(run("mimic3", root).stays.stay_id) == ["101", "102"]
    assert list(run("mimic3", root, stays="first_of_patient").stays.stay_id) == ["101"]
    creatinine = run("mimic3", root, stays="all").hourly("creatinine")
    assert creatinine.to_dict() == {("101", 25): 2, ("100", 1): 2}


def test_hourly_means_match_pandas_across_chunks_blocks_and_spills(run, mimic3, monkeypatch):
    for module, name, value in [
        (csv_blocks, "BLOCK_BYTES", 4096),
        (scanning, "CHUNK_BYTES", 9000),
        (hourly, "BLOCK_CELLS", 1),
        (hourly, "SPOOL_BYTES", 100),
    ]:
        monkeypatch.setattr(module, name, value)
    rng, count = np.random.default_rng(0), 3000
    stay, second = rng.integers(101, 105, count), rng.integers(-9000, 50 * 3600, count)
    rows = pd.DataFrame({"ICUSTAY_ID": stay, "HADM_ID": stay - 90, "ERROR": None})
    rows["CHARTTIME"] = pd.Timestamp("2150-03-01 08:30") + pd.to_timedelta(second, "s")
    rows["ITEMID"], rows["VALUENUM"] = (
        rng.choice([211, 220045, 7], count),
        rng.normal(99, 99, count),
    )
    cohort = run("mimic3", mimic3(CHARTEVENTS=rows.to_csv(index=False)))
    rows = rows.assign(stay_id=stay.astype(str), hour=second // 3600)
    rows = rows.query(
        "ITEMID != 7 and ICUSTAY_ID < 104 and 0 <= hour < 48 and 1 <= VALUENUM <= 300"
    )
    expected = rows.groupby(["stay_id", "hour"]).VALUENUM.mean()
    assert cohort.hourly("heart_rate").to_dict() == pytest.approx(expected.to_dict())


def test_notes_drugs_and_procedures(run, mimic3):
    notes = '''
        ROW_ID,SUBJECT_ID,HADM_ID,CHARTDATE,CHARTTIME,CATEGORY,DESCRIPTION,ISERROR,TEXT
        1,1,11,2150-03-12,,"Discharge summary","Report",,"Seen at [**Hospital1 18**],
        2,2,12,""quoted"""
        2,1,11,2150-03-13,,"Discharge summary ","Addendum",,"More."
        3,2,12,2150-03-13,,"Discharge summary","Report",1,"Wrong patient."
        4,2,,2150-03-13,,"Discharge summary","Report",,"No admission."
        5,2,12,2150-03-13,,"Physician ","Report",,"Progress."'''
    drugs = "HADM_ID,DRUG\n11,Heparin\n11,HEPARIN \n12,Insulin  Pump\n12,\n19,Senna"
    procedures = "HADM_ID,ICD9_CODE\n11,0014\n12,3605"
    root = mimic3(NOTEEVENTS=notes, PRESCRIPTIONS=drugs, PROCEDURES_ICD=procedures)
    cohort = run("mimic3", root)
    assert cohort.notes.values.tolist() == [
        ["101", 'Seen at [**Hospital1 18**],\n2,2,12,"quoted"'],
        ["101", "More."],
    ]
    antibiotic = "procedure: injection or infusion of oxazolidinone class of antibiotics"
    assert cohort.concepts.values.tolist() == [
        ["101", "drug: heparin"],
        ["101", antibiotic],
        ["102", "drug: insulin pump"],
        ["102", "procedure: icd-9 3605"],
    ]
    assert not hasattr(run("mimic3", root, concepts=("notes",)), "concepts")
    assert not hasattr(run("mimic3", root, concepts=("drugs",)), "notes")


def test_outcomes_that_the_window_shows_are_left_out(run, mimic3):
    admissions = """
        HADM_ID,DISCHTIME,DEATHTIME,HOSPITAL_EXPIRE_FLAG
        11,2150-03-12 00:00:00,2150-03-12 00:00:00,1
        12,2150-03-12 00:00:00,,0
        13,2150-03-12 00:00:00,2150-03-02 08:30:00,1"""
    root = mimic3(ADMISSIONS=admissions)
    for task in ("mortality", "long_stay"):
        cohort = run("mimic3", root, labels=task)
        assert cohort.labels.set_index("stay_id")[task].to_dict() == {"101": 1, "102": 0}
        assert list(cohort.stays.stay_id) == ["101", "102"]
    assert list(run("mimic3", root, labels="mortality", window_hours=24).labels.mortality) == [
        1,
        0,
        1,
    ]


def test_missing_tables(run, mimic3):
    assert run("mimic3", mimic3()).account["missing"]["labevents"] == "laboratory values"
    assert len(run("mimic3", mimic3(DIAGNOSES_ICD=None), labels="none").stays) == 3
    for tables, options, message in [
        ({"ICUSTAYS": None}, {}, "no table icustays"),
        ({"PATIENTS": None}, {}, "no table patients"),
        ({"DIAGNOSES_ICD": None}, {}, "no table diagnoses_icd"),
        ({}, {"labels": "mortality"}, "no table admissions"),
        ({}, {"concepts": ("notes",)}, "no table noteevents"),
        ({}, {"concepts": ("history",)}, "mimic3 has no history"),
        ({"CHARTEVENTS": None}, {}, "no value of any variable"),
        ({}, {"min_age": 80}, "No stay is left: 3 ICU stays > 0 aged 80"),
    ]:
        with pytest.raises(InputError, match=message):
            run("mimic3", mimic3(**tables), **options)


def test_mimic4(run, database):
    cohort = run("mimic4", database(**MIMIC4, **{"note/discharge": DISCHARGE}), labels="codes")
    assert cohort.stays.age.tolist() == [43, 90]
    assert cohort.sets("label") == {
        "101": {"2762", "0389", "99591", "41401"},
        "102": {"E8720", "0389"},
    }
    assert cohort.account["dropped"] == {"diagnoses with no ICD-9 code": 1}
    assert cohort.series.values.tolist() == [["101", 0, pytest.approx(37), 1]]
    assert cohort.notes.values.tolist() == [["101", "Name: ___\n\nSepsis, resolved."]]


def test_mimic4_notes_from_their_own_download(run, database):
    root, notes = database(**MIMIC4), database(**{"note/discharge": DISCHARGE})
    assert len(run("mimic4", root, notes_root=str(notes)).notes) == 1
    with pytest.raises(InputError, match=r"has no note/discharge"):
        run("mimic4", root, notes_root=str(root))


def test_the_other_release_is_named_by_its_column(run, mimic3):
    with pytest.raises(InputError, match=r"has no column stay_id\. Did you mean icustay_id"):
        run("mimic4", mimic3())
