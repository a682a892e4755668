import dataclasses
import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lupi_jax.data.cohort import Schema, read_cohort, read_privileged
from lupi_jax.errors import InputError

nan = np.nan
TABLES = {
    "stays": "stay_id,patient_id,split,age,sex\n1,p,train,61,F\n2,q,Test,,m\n007,r,val,70.5,NA\n",
    "series": "stay_id,hour,variable,value\n1,0,HR,80\n1,0.9,hr,90\n2,1,Na,140\n1,-1,hr,5\n"
    "1,2,late,5\n",
    "labels": "stay_id,label,value\n1,038,1\n2,38,1\n2,038,\n007,38,0\n",
    "concepts": "stay_id,concept\n1,NA\n1,NA\n2,<script>\n",
    "notes": 'stay_id,text\n2,"b,\nc,d"\n1,z\n1,a\n1,\n',
}


@pytest.fixture
def read(tmp_path):
    """Writes TABLES with some replaced, or left out if None, and reads the folder."""

    def write_and_read(**changes):
        for name, text in TABLES.items():
            (tmp_path / f"{name}.csv").unlink(missing_ok=True)
            if (text := changes.pop(name, text)) is not None:
                data = text.encode() if isinstance(text, str) else text
                (tmp_path / f"{name}.csv").write_bytes(data)
        options = {"window_hours": 2, "labels": True, "privileged": True} | changes
        return read_cohort(tmp_path, **options)

    return write_and_read


def inputs(source, hours=6, **options):
    return read_cohort(source, window_hours=hours, labels=False, privileged=False, **options)


def test_every_field(read):
    cohort = read()
    assert cohort.stay_ids.tolist() == ["1", "2", "007"]
    assert cohort.patients.tolist() == ["p", "q", "r"]
    assert cohort.split.tolist() == ["train", "test", "validation"]
    assert cohort.fold is None
    assert_array_equal(cohort.statics["age"], [61, nan, 70.5])
    assert cohort.statics["sex"].tolist() == ["f", "m", ""]
    assert cohort.variables == ("hr", "na")
    none = [nan, nan]
    assert_array_equal(cohort.hourly, [[[85, nan], none], [none, [nan, 140]], [none, none]])
    assert cohort.labels == ("038", "38")
    assert cohort.truth.tolist() == [[1, 0], [-1, 1], [0, 0]]
    assert cohort.concept_names == ("<script>", "NA")
    assert cohort.concepts.toarray().tolist() == [[0, 1], [1, 0], [0, 0]]
    assert (cohort.note_stays.tolist(), cohort.note_texts) == ([0, 0, 1], ["a", "z", "b,\nc,d"])
    assert cohort.account["simulated"] is False
    assert cohort.account["dropped"] == {"empty notes": 1, "series rows outside the window": 2}


def test_future_hours_and_the_folders_account(read, tmp_path):
    (tmp_path / "account.json").write_text('{"simulated": true, "dropped": {"children": 4}}')
    cohort = read(future_hours=1, notes=None)
    assert cohort.hourly[0, 2, cohort.variables.index("late")] == 5
    assert cohort.account["simulated"] is True
    assert cohort.account["dropped"] == {"children": 4, "series rows outside the window": 1}


def test_c1_codes_stay_text(read):
    cohort = read(labels="stay_id,label\n1,01880\n2,1880\n007,0389\n007,\n")
    assert cohort.labels == ("01880", "0389", "1880")
    assert cohort.truth.tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_c5_a_stay_has_only_its_own_values(read):
    rows = ["1,0,150,20", "1,1,,21", "1,2,,22", "2,0,,14", "2,1,,15", "2,2,60,16"]
    for order in rows, rows[::-1], rows[3:]:
        series = "\n".join(["stay_id,hour,heart_rate,resp_rate", *order])
        cohort = read(series=series, window_hours=3)
        assert_array_equal(cohort.hourly[1], [[nan, 14], [nan, 15], [60, 16]])


def test_wide_labels(read):
    cohort = read(labels="Stay ID,patient_id,V10,038\n2,q,1.0,\n1,p,no,TRUE\n")
    assert cohort.labels == ("038", "V10")
    assert cohort.truth.tolist() == [[1, 0], [-1, 1], [-1, -1]]


def test_times_count_from_admission(read):
    cohort = read(
        stays="stay_id,admitted\n1,31/01/2150 23:30\n2,01/02/2150 08:00\n",
        series="stay_id,time,hr\n1,2150-02-01 00:29:59,1\n1,2150-02-01 00:30,2\n"
        "1,2150-02-01 01:30,3\n2,2150-02-01 07:59:59,4\n",
    )
    assert_array_equal(cohort.hourly[..., 0], [[1, 2], [nan, nan]])
    assert cohort.statics == {}


def test_typed_columns_of_frames():
    admitted = pd.Timestamp("2024-03-31 01:30", tz="Europe/Berlin")
    stays = pd.DataFrame({"stay_id": [17], "admitted": [admitted], "ventilated": [True]})
    stays["weight"] = np.float32([91.7])
    later = pd.Timedelta(minutes=61)
    for when in {"time": [admitted + later]}, {"hour": [later]}:
        series = pd.DataFrame({"stay_id": [17.0], "hr": [5], **when})
        cohort = inputs({"stays": stays, "series": series}, 2)
        assert_array_equal(cohort.hourly, [[[nan], [5]]])
    assert cohort.stay_ids.tolist() == ["17"]
    assert {name: v[0] for name, v in cohort.statics.items()} == {"ventilated": 1, "weight": 91.7}


def test_ids_that_passed_through_floats_still_match(read):
    assert read(labels="stay_id,label\n2.0,a\n").truth.tolist() == [[0], [1], [0]]


def test_rows_of_other_stays_are_counted_and_named(read, caplog):
    cohort = read(series=TABLES["series"] + "99,0,hr,1\n")
    assert_array_equal(cohort.hourly, read().hourly)
    assert cohort.account["dropped"]["series rows whose stay_id is not in stays"] == 1
    assert "not in stays" in caplog.text


def test_names_that_look_alike_are_pointed_out(read, caplog):
    assert read(labels="stay_id,label\n1,Sepsis\n2,sepsis\n").labels == ("Sepsis", "sepsis")
    assert "'Sepsis' and 'sepsis'" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"series": None}, "has no series.csv"),
        ({"labels": None}, "has no labels.csv"),
        ({"stays": "stay_id\n"}, "has no rows"),
        ({"stays": "stay_id\n1\n2\n1.0\n"}, "row 4, column stay_id: '1.0' is also in row 2"),
        ({"stays": "stay_id\n1.23457E+11\n"}, "rounded as a number"),
        ({"stays": "stay_id,age\n1,3\nTotal,3\n"}, "'Total' is not a stay"),
        ({"stays": "stay_id,age\n1,30\n2,> 89\n3,40\n"}, "'> 89' is a bound"),
        ({"stays": "stay_id,w\n" + "".join(f"{n},7{n} kg\n" for n in range(6))}, "with a unit"),
        ({"stays": "stay_id,split\n1,tarin\n"}, "not train, validation or test"),
        ({"stays": "stay_id,split,fold\n1,train,1\n"}, "both split and fold"),
        ({"stays": "stay_id,fold\n1,\n"}, "names no fold"),
        ({"series": "stay_id,hour,hr\n1,0,1\n7,0,1\n"}, "'7' is not in stays, but '007' is"),
        ({"series": "stay_id,hour,hr\n8,0,1\n"}, "'8' is not in stays"),
        ({"series": "stay_id,hour,hr\n1,,1\n"}, "column hour: is empty"),
        ({"series": "stay_id,hour,hr\n1,600,1\n"}, "no value in hours 0 to 2"),
        ({"series": "stay_id,time,hr\n1,2024-01-01,1\n"}, "a column admitted in stays"),
        ({"series": "stay_id,hour,item,value\n1,0,211,1\n"}, "has no column variable"),
        ({"series": "stay_id,hour,rhythm\n1,0,sinus\n"}, "data.ignore=rhythm"),
        ({"labels": "stay_id,label,value\n1,a,1\n1,a,0\n"}, "different values"),
        ({"labels": "stay_id,a\n1,1\n1,0\n"}, "differs from another row"),
        ({"labels": "stay_id,icd9\n1,428\n"}, "call it label"),
        ({"labels": "stay_id,a\n"}, "has no labels"),
        ({"ignore": ["agee"]}, "Did you mean age"),
        (
            {
                "stays": "stay_id,admitted\n1,2024-01-01 10:00\n",
                "series": "stay_id,time,hr\n1,2024-01-01 10:00Z,1\n",
            },
            "only one has time zones",
        ),
    ],
)
def test_faults_are_named(read, changes, cause):
    with pytest.raises(InputError, match=cause):
        read(**changes)


def test_ignore(read):
    cohort = read(ignore=["Sex", "NA", "split"])
    assert (list(cohort.statics), cohort.variables, cohort.split) == (["age"], ("hr",), None)


def test_prediction_opens_no_other_table_and_no_value_past_the_window(read, tmp_path):
    expected = read()
    for name in "labels", "concepts", "notes":
        (tmp_path / f"{name}.csv").write_bytes(b"\xff")
    (tmp_path / "series.csv").write_text(TABLES["series"] + "1,2,hr,inf\n1,9,na,word\n")
    assert_array_equal(inputs(tmp_path, 2, like=expected.schema).hourly, expected.hourly)


def test_like_gives_exactly_the_models_inputs():
    schema = Schema(("heart_rate", "temp"), {"age": "number", "ward": "category"})
    assert Schema(**json.loads(json.dumps(dataclasses.asdict(schema)))) == schema
    stays = pd.DataFrame({"STAY ID": [5], "Ward": [3.0], "age": [None], "split": ["?"], "x": [1]})
    wide = pd.DataFrame({"stay_id": [5], "hour": [0], "HeartRate": [70], "rhythm": ["sinus"]})
    for series in wide, wide.melt(["stay_id", "hour"]):
        cohort = inputs({"stays": stays, "series": series}, 1, like=schema)
        assert cohort.schema == schema
        assert_array_equal(cohort.hourly, [[[70, nan]]])
        assert cohort.statics["ward"].tolist() == ["3"]
        assert (cohort.account["absent"], cohort.account["extra"]) == (["temp"], ["rhythm", "x"])
    assert np.isnan(inputs({"stays": stays, "series": wide[:0]}, like=schema).hourly).all()
    with pytest.raises(InputError, match="none of the model's variables"):
        inputs({"stays": stays, "series": wide.drop(columns="HeartRate")}, like=schema)
    with pytest.raises(InputError, match="no column ward"):
        inputs({"stays": stays.drop(columns="Ward"), "series": wide}, like=schema)


@pytest.mark.parametrize("seed", range(3))
def test_hourly_means_are_the_same_bits_in_every_form_and_order(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([1e17, -1e17, 1.1, 0.3, -0.0, 77.7, nan], (400, 3))
    wide = pd.DataFrame(values, columns=["a", "c", "d"]).assign(b=nan)
    wide["stay_id"], wide["hour"] = rng.integers(0, 20, 400), rng.integers(-4, 28, 400) / 4
    stays = pd.DataFrame({"stay_id": range(20)})
    expected = inputs({"stays": stays, "series": wide})
    assert expected.variables == ("a", "c", "d")

    monkeypatch.setattr("lupi_jax.tables.read.BATCH_CELLS", 400)
    monkeypatch.setattr("lupi_jax.limits.MAX_ROW_BYTES", 4096)
    monkeypatch.setattr("lupi_jax.data.folder.hourly.CHUNK", 16)
    monkeypatch.setattr("lupi_jax.data.folder.stays._MANY_ROWS", 60)
    stays.to_csv(tmp_path / "stays.csv", index=False)
    for series in wide, wide.melt(["stay_id", "hour"]):
        series = series.sample(frac=1, random_state=seed).iloc[:, ::-1]
        for name, write in ("series.csv.gz", series.to_csv), ("series.parquet", series.to_parquet):
            write(tmp_path / name, index=False)
            assert inputs(tmp_path).hourly.tobytes() == expected.hourly.tobytes()
            (tmp_path / name).unlink()
        some = inputs({"stays": stays.iloc[[7, 3]], "series": series}, like=expected.schema)
        assert some.hourly.tobytes() == expected.hourly[[7, 3]].tobytes()


@pytest.mark.parametrize(("name", "hours"), [("eicu", 48), ("physionet2012", 12)])
def test_real_cohorts_match_pandas(real_data, name, hours):
    folder = real_data / f"{name}-cohort"
    cohort = read_cohort(folder, window_hours=hours, labels=True, privileged=True)
    series = pd.read_parquet(folder / "series.parquet")
    series = series[series.stay_id.isin(cohort.stay_ids[:200].astype(int))]
    if "variable" not in series:
        series = series.melt(["stay_id", "hour"]).dropna()
    means = series.groupby(["stay_id", series.hour // 1, series.variable.str.lower()]).value.mean()
    stay, hour, variable = (means.index.get_level_values(level) for level in range(3))
    expected = np.full((200, hours, len(cohort.variables)), nan)
    rows = pd.Index(cohort.stay_ids).get_indexer(stay.astype(str))
    expected[rows, hour.astype(int), pd.Index(cohort.variables).get_indexer(variable)] = means
    np.testing.assert_allclose(cohort.hourly[:200], expected, rtol=1e-6, atol=1e-6)
    assert cohort.truth.sum() == len(pd.read_parquet(folder / "labels.parquet"))
    assert cohort.concepts.sum() == len(pd.read_parquet(folder / "concepts.parquet"))


def test_a_corpus_needs_no_stays(read, tmp_path):
    read()
    assert read_privileged(tmp_path).patients.tolist() == ["p", "q", "r"]
    for name in "stays", "series":
        (tmp_path / f"{name}.csv").unlink()
    corpus = read_privileged(tmp_path)
    assert corpus.stay_ids.tolist() == ["1", "2"]
    assert corpus.concepts.toarray().tolist() == [[0, 1], [1, 0]]
    assert corpus.note_stays.tolist() == [0, 0, 1]
    with pytest.raises(InputError, match="neither a concepts nor a notes"):
        read_privileged({})


def test_reading_inputs_loads_no_heavy_library(read, tmp_path):
    read()
    script = (
        "import sys; from lupi_jax.data.cohort import read_cohort;"
        "read_cohort(sys.argv[1], window_hours=2, labels=False, privileged=False);"
        "print({'pandas', 'scipy', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"set()"


@pytest.mark.filterwarnings("error")
def test_fuzzed_tables_are_read_or_refused(read, seed=0, runs=250):
    rng = random.Random(seed)
    samples = [
        *TABLES.items(),
        ("series", "stay_id;time;a;b\n1;31/01/2024 10:30;1,5;\n2;2024-01-31 11:00;NA;3\n"),
        ("labels", "stay_id,a,b\n1,1,0\n2,,1\n"),
    ]
    stays = "stay_id,admitted\n1,2024-01-31 10:00\n2,2024-01-31 10:00\n"
    pieces = [*(bytes([c]) for c in b',;"\n\r\t .-+e019:/\0\xff'), b"inf", "é²".encode(), b""]
    refused = 0
    for _ in range(runs):
        name, text = rng.choice(samples)
        data = bytearray(text.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 4])] = rng.choice(pieces)
        try:
            cohort = read(**{"stays": stays, "notes": None, name: bytes(data)})
        except InputError:
            refused += 1
        else:
            assert cohort.hourly.shape == (len(set(cohort.stay_ids)), 2, len(cohort.variables))
            assert not np.isinf(cohort.hourly).any()
            assert set(cohort.truth.flat) <= {-1, 0, 1}
    assert 0.1 < refused / runs < 0.9
