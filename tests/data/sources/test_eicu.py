"""The traps of eICU, and the tables that its demo lacks."""

import pytest

from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.splits import split_cohort
from lupi_jax.errors import InputError
from lupi_jax.settings.data import DataSettings


def patients(count):
    """Stays 1, 2, ... of patients who have three stays in two admissions."""
    header = (
        "uniquepid,patienthealthsystemstayid,patientunitstayid,unitvisitnumber,hospitalid,gender,"
        "age,admissionweight,unitdischargeoffset,hospitaldischargeoffset,hospitaldischargestatus"
    )
    rows = [
        f"p{n // 3:02},{101 + 2 * (n // 3) + n % 3 // 2},{n + 1},{2 - n % 3 % 2},{n // 3 % 7},"
        f"Female,{'> 89' if n < 3 else 50},70,3000,4000,{['Alive', 'Expired', ''][n % 3]}"
        for n in range(count)
    ]
    return "\n".join([header, *rows])


def test_c3_cells_with_several_codes(run, database):
    diagnosis = """
        patientunitstayid,diagnosisoffset,icd9code
        1,30,"038.9, 584.9, R65.20, N17.9"
        1,400,"038.9, 584.9, R65.20, N17.9"
        2,15,
        3,20,"E980.2, 965.00, T40.60"
        4,25,"276.2, E87.2, 31.1"
    """
    cohort = run("eicu", database(patient=patients(4), diagnosis=diagnosis), labels="codes")
    assert cohort.labels.values.tolist() == [
        ["1", "0389"],
        ["1", "5849"],
        ["3", "96500"],
        ["3", "E9802"],
        ["4", "2762"],
    ]
    assert dict(cohort.stays[["stay_id", "age"]].values) == {"1": 90, "3": 90, "4": 50}


def test_c4_oxygen_on_two_scales(run, database):
    charted = """
        patientunitstayid,respchartoffset,respchartvaluelabel,respchartvalue
        1,10,FiO2,0.4
        1,40,FiO2,40
        1,70,FiO2,55%
        1,130,FiO2,1
        1,190,FiO2,4000
        1,250,FiO2,6
        1,310,FiO2,room air"""
    cohort = run("eicu", database(patient=patients(1), respiratoryCharting=charted), labels="none")
    assert cohort.hourly("fio2")["1"].to_dict() == {0: 40, 1: 55, 2: 100}
    assert cohort.account["dropped"] == {"fio2: not a number": 1, "fio2: outside 20 to 100": 2}


@pytest.mark.parametrize("split", ["patient", "hospital"])
def test_c6_a_patient_is_on_one_side(run, database, split):
    rows = "".join(f"\n{n + 1},{'428.0' if n % 2 else '486'}" for n in range(60))
    root = database(patient=patients(60), diagnosis="patientunitstayid,icd9code" + rows)
    prepared = run("eicu", root, split=split)
    assert prepared.stays.patient_id.value_counts().to_dict() == {f"p{n:02}": 3 for n in range(20)}
    cohort = read_cohort(prepared.folder, window_hours=48, labels=True, privileged=False)
    train, _, test = split_cohort(cohort, DataSettings())
    assert len(train) + len(test) == 60
    assert min(len(train), len(test)) >= 9
    assert not set(cohort.patients[train]) & set(cohort.patients[test])


def test_monitors_and_nurses(run, database):
    periodic = """
        vitalperiodicid,patientunitstayid,observationoffset,temperature,sao2,heartrate,respiration,cvp,systemicsystolic,systemicdiastolic,systemicmean
        1,1,-1,,,50,,,,,
        2,1,0,98.6,97,60,,,,,
        3,1,59,38,,80,,,,,
        4,1,60,,,0,12,,120,60,80"""
    nurses = """
        nursingchartid,patientunitstayid,nursingchartoffset,nursingchartentryoffset,nursingchartcelltypecat,nursingchartcelltypevallabel,nursingchartcelltypevalname,nursingchartvalue
        1,1,30,400,Vital Signs,Heart Rate,Heart Rate,100
        2,1,70,400,Scores,Glasgow coma score,Motor,6
        3,1,70,400,Scores,Glasgow coma score,Verbal,Unable to score due to medication"""
    labs = "patientunitstayid,labresultoffset,labname,labresult\n1,5,Base Deficit,4\n1,5,BUN,"
    root = database(patient=patients(1), vitalPeriodic=periodic, nurseCharting=nurses, lab=labs)
    hours = run("eicu", root, labels="none").series.drop(columns="stay_id").set_index("hour")
    assert [row.dropna().to_dict() for _, row in hours.iterrows()] == [
        {"heart_rate": 80, "spo2": 97, "temperature": 37.5, "base_excess": -4, "weight": 70},
        {"sbp": 120, "dbp": 60, "map": 80, "resp_rate": 12, "gcs_motor": 6},
    ]


def test_concepts(run, database):
    root = database(
        patient=patients(2),
        medication="""
            patientunitstayid,drugordercancelled,drugname,drughiclseqno
            1,No,WARFARIN SODIUM 5 MG PO TABS,2812
            1,Yes,ASPIRIN,1820
            2,No,,2812
            2,No,,77
            2,No,,""",
        treatment="patientunitstayid,treatmentstring\n1,renal|dialysis|hemodialysis",
        carePlanGeneral="patientunitstayid,cplgroup,cplitemvalue\n1,Acuity,Low\n1,Acuity,",
        pastHistory="patientunitstayid,pasthistorypath\n2,notes/Progress Notes/Past History/A/B",
        admissionDx="patientunitstayid,admitdxpath\n2,admission diagnosis|Elective|Yes",
    )
    assert run("eicu", root, labels="none").sets("concept") == {
        "1": {
            "drug: warfarin sodium",
            "treatment: renal > dialysis",
            "treatment: renal > dialysis > hemodialysis",
            "care plan: acuity > low",
        },
        "2": {
            "drug: warfarin sodium",
            "drug: hicl 77",
            "history: a > b",
            "admission: elective > yes",
        },
    }


def test_visits_are_ordered_by_number_and_unknown_outcomes_left_out(run, database):
    root = database(patient=patients(3))
    assert list(run("eicu", root, labels="none", stays="first_of_admission").stays.stay_id) == [
        "2",
        "3",
    ]
    assert dict(run("eicu", root, labels="mortality").labels.values) == {"1": 0, "2": 1}
    with pytest.raises(InputError, match="at least two hospitals"):
        run("eicu", root, labels="none", split="hospital")
