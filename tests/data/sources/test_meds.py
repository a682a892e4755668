"""MEDS datasets, each validated against the `meds` package's schemas as it is written."""

from datetime import datetime, timedelta

import meds
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.sources.database import Database
from lupi_jax.data.sources.meds_stays import distinct_codes
from lupi_jax.errors import InputError

START = datetime(2150, 3, 1, 8)
BIG = 2**62 + 1


def at(hours):
    return None if hours is None else START + timedelta(hours=hours)


def write(path, schema, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = schema.align(pa.Table.from_pylist(rows))
    schema.validate(table)
    pq.write_table(table, path)
    return str(path)


def dataset(root, subjects, splits=None):
    """Writes a shard for each subject's (hours, code, number or text) events."""
    for subject, events in subjects.items():
        rows = [
            {
                "subject_id": subject,
                "time": at(hours),
                "code": code,
                "numeric_value": next((float(v) for v in value if not isinstance(v, str)), None),
                "text_value": next((v for v in value if isinstance(v, str)), None),
            }
            for hours, code, *value in events
        ]
        write(root / meds.data_subdirectory / "part" / f"{subject}.parquet", meds.DataSchema, rows)
    if splits:
        rows = [{"subject_id": subject, "split": split} for subject, split in splits.items()]
        write(root / meds.subject_splits_filepath, meds.SubjectSplitSchema, rows)
    return root


@pytest.fixture
def root(tmp_path):
    born = (-24 * 366 * 50, meds.birth_code)
    subjects = {
        1: [
            (None, "GENDER//F"),
            born,
            (-900, "DIAGNOSIS//ICD//9//486"),
            (0, "ICU_ADMISSION//MICU"),
            (0, "LAB//220045//bpm", 80),
            (0.5, "ICU_CHART//223761//°F", 98.6),
            (1, "LAB//RESULT//50912//mg/dL", 1.5),
            (1, "LAB//999//mg", 7),
            (2, "MEDICATION//Heparin//Administered"),
            (3, "PROCEDURE//START//1"),
            (24, "LAB//220045//bpm", 90),
            (24.001, "LAB//220045//bpm", 200),
            (60, "ICU_DISCHARGE//MICU"),
            (70, "ICU_ADMISSION//SICU"),
            (100, "DIAGNOSIS//ICD//10CM//I5023"),
            (100, "PROCEDURE//ICD//9//9604"),
            (100, "NOTE//DISCHARGE", "Heart failure."),
            (100, "HOSPITAL_DISCHARGE//HOME"),
            (900, "DIAGNOSIS//ICD//9//431"),
            (900, meds.death_code),
        ],
        BIG: [
            (None, "GENDER//M"),
            born,
            (0, "ICU_ADMISSION//MICU"),
            (5, "Heart Rate", 70),
            (200, "ICU_DISCHARGE//MICU"),
            (200, "ICD9CM/038.9"),
            (200, "HOSPITAL_DISCHARGE//DIED"),
            (201, meds.death_code),
        ],
        3: [born, (0, "ICU_ADMISSION//MICU"), (9, "ICD9CM/486")],
    }
    dataset(tmp_path / "meds", subjects, {1: meds.train_split, BIG: meds.held_out_split})
    described = [{"code": "PROCEDURE//START//1", "description": "Chest X-Ray"}]
    write(tmp_path / "meds" / meds.code_metadata_filepath, meds.CodeMetadataSchema, described)
    return tmp_path / "meds"


ONE, TWO = "1@2150-03-01T08:00:00", f"{BIG}@2150-03-01T08:00:00"


def test_stays_from_admission_codes(run, root):
    cohort = run("meds", root, window_hours=24)
    assert cohort.stays.values.tolist() == [
        [ONE, "1", "train", 50, "Female"],
        [TWO, str(BIG), "test", 50, "Male"],
    ]
    assert cohort.sets("label") == {ONE: {"428"}, TWO: {"038"}}
    assert cohort.hourly("heart_rate").to_dict() == {(ONE, 0): 80, (TWO, 5): 70}
    assert cohort.hourly("temperature")[ONE, 0] == pytest.approx(37)
    assert list(cohort.series)[2:] == ["heart_rate", "temperature", "creatinine"]
    assert cohort.sets("concept")[ONE] == {
        "drug: heparin administered",
        "procedure: chest x-ray",
        "procedure: insertion of endotracheal tube",
    }
    assert cohort.notes.values.tolist() == [[ONE, "Heart failure."]]
    loaded = read_cohort(cohort.folder, window_hours=24, labels=True, privileged=True)
    assert list(loaded.split) == ["train", "test"]


def test_outcomes_and_a_split_of_our_own(run, root):
    assert dict(run("meds", root, labels="mortality").labels.values) == {ONE: 0, TWO: 1}
    assert dict(run("meds", root, labels="long_stay").labels.values) == {ONE: 0, TWO: 1}
    stays = run("meds", root, split="patient", stays="all").stays
    assert "split" not in stays
    assert list(stays.patient_id) == ["1", "1", "3", str(BIG)]


def test_label_files_end_the_window_at_the_prediction_time(run, root, tmp_path):
    for subject, hours, value in [(1, 24, True), (1, 2, False), (BIG, 24, False)]:
        row = {"subject_id": subject, "prediction_time": at(hours), "boolean_value": value}
        write(tmp_path / "sepsis" / "train" / f"{subject}-{hours}.parquet", meds.LabelSchema, [row])
    cohort = run("meds", root, meds_labels=str(tmp_path / "sepsis"), window_hours=24)
    early, late = "1@2150-03-01T10:00:00", "1@2150-03-02T08:00:00"
    assert cohort.labels.values.tolist() == [
        [early, "sepsis", 0],
        [late, "sepsis", 1],
        [f"{BIG}@2150-03-02T08:00:00", "sepsis", 0],
    ]
    assert cohort.hourly("heart_rate")[early].to_dict() == {22: 80}
    assert cohort.hourly("heart_rate")[late].to_dict() == {0: 80, 23: 90}


def test_label_files_of_classes(run, root, tmp_path):
    def labels(column, *values):
        rows = [{"subject_id": 1, "prediction_time": at(24), column: value} for value in values]
        return write(tmp_path / "task.parquet", meds.LabelSchema, rows)

    for column, value in [("categorical_value", "mild"), ("integer_value", 2)]:
        cohort = run("meds", root, meds_labels=labels(column, value))
        assert list(cohort.labels.label) == [f"task: {value}"]
    with pytest.raises(InputError, match="float_value is not a class"):
        run("meds", root, meds_labels=labels("float_value", 0.5))
    with pytest.raises(InputError, match="two labels at one prediction time"):
        run("meds", root, meds_labels=labels("boolean_value", True, False))


def test_only_codes_that_rows_have_are_found(tmp_path):
    codes = pd.Categorical(["HR", None, "AGE", "HR", "RX"], ["UNUSED", "RX", "HR", "AGE"])
    times = pd.to_datetime(["2100-01-01", "2100-01-01", None, "2100-01-01", "2100-01-01"])
    shard = pd.DataFrame({"code": codes, "time": times, "numeric_value": [None, 1, 2, 3, None]})
    shard.to_parquet(tmp_path / "0.parquet")
    shard.assign(code=None).to_parquet(tmp_path / "1.parquet")
    database = Database(tmp_path, {"data": sorted(tmp_path.glob("*.parquet"))}, {})
    assert distinct_codes(database) == (["AGE", "HR", "RX"], ["HR"])


def test_a_dataset_with_its_own_codes(run, tmp_path, database):
    events = [(None, "HEIGHT", 170), (0, "ADMIT"), (1, "HR", 60), (1, "TEMP//F", 212), (2, "RX//A")]
    root = dataset(tmp_path / "meds", {1: events})
    with pytest.raises(InputError, match=r"No MEDS code matches prepare\.meds_admission"):
        run("meds", root)
    with pytest.raises(InputError, match="no diagnosis"):
        run("meds", root, meds_admission="")
    with pytest.raises(InputError, match="not a regular expression"):
        run("meds", root, meds_admission="(")
    cohort = run("meds", root, labels="none", meds_admission="", meds_drugs="^RX")
    assert cohort.series.to_dict("records") == [
        {"stay_id": ONE, "hour": 1, "hr": 60, "temp//f": 212}
    ]
    assert list(cohort.concepts.concept) == ["drug: a"]
    table = database(items="variable,source,table,item\nheart_rate,meds,data,HR") / "items.csv"
    options = {"labels": "none", "meds_admission": "^ADMIT", "variables": str(table)}
    assert list(run("meds", root, **options).series)[2:] == ["heart_rate"]
    assert list(run("meds", root, **options, meds_variables="^T").series)[2:] == [
        "heart_rate",
        "temp//f",
    ]


def test_the_mimic4_demo_as_meds_gives_the_same_cohort(run, real_data, tmp_path):
    def read(name):
        return pd.read_csv(real_data / "mimic4-demo" / f"{name}.csv.gz", dtype=str)

    def events(table, time, code, value=None):
        columns = {"time": pd.to_datetime(table[time]), "code": code}
        columns["numeric_value"] = table[value].astype(float) if value else float("nan")
        return pd.DataFrame({"subject_id": table.subject_id.astype(int), **columns})

    stays, visits, labs = read("icu/icustays"), read("hosp/admissions"), read("hosp/labevents")
    codes = read("hosp/diagnoses_icd").merge(visits)
    rows = [
        events(stays, "intime", "ICU_ADMISSION"),
        events(visits, "dischtime", "HOSPITAL_DISCHARGE"),
        events(codes, "dischtime", "DIAGNOSIS//ICD//" + codes.icd_version + "//" + codes.icd_code),
        events(labs, "charttime", "LAB//" + labs.itemid + "//UNK", "valuenum"),
    ]
    table = pa.Table.from_pandas(
        pd.concat(rows).sort_values(["subject_id", "time"], ignore_index=True)
    )
    (tmp_path / "data").mkdir()
    pq.write_table(meds.DataSchema.align(table), tmp_path / "data" / "0.parquet")
    ours, direct = run("meds", tmp_path), run("mimic4", real_data / "mimic4-demo")
    same = dict(
        zip(stays.subject_id + "@" + stays.intime.str.replace(" ", "T"), stays.stay_id, strict=True)
    )
    assert {same[stay]: own for stay, own in ours.sets("label").items()} == direct.sets("label")
    creatinine = ours.hourly("creatinine").rename(same).to_dict()
    assert creatinine == pytest.approx(direct.hourly("creatinine").to_dict())
