"""The two tables that users type: their own labels, and further variables."""

import numpy as np
import pytest

from lupi_jax.data.cohort import read_cohort
from lupi_jax.errors import InputError

HEADER = "variable,unit,valid_min,valid_max,source,table,item,convert,combine\n"
CHART = """
    HADM_ID,ICUSTAY_ID,ITEMID,CHARTTIME,VALUENUM,ERROR
    11,101,211,2150-03-01 09:00:00,80,
    11,101,211,2150-03-01 09:00:00,250,
    11,101,920,2150-03-01 09:00:00,70,
    11,101,920,2150-03-01 09:00:00,7,
    11,101,5,2150-03-01 09:00:00,1,
    11,101,5,2150-03-01 09:10:00,2,"""


@pytest.fixture
def with_labels(run, mimic3):
    def with_labels(text):
        root = mimic3(mine=text)
        folder = run("mimic3", root, labels="table", label_table=str(root / "mine.csv")).folder
        return read_cohort(folder, window_hours=48, labels=True, privileged=False)

    return with_labels


@pytest.mark.parametrize(
    "text",
    [
        "stay_id,label,value\n101,038,1\n101,NA,\n102,NA,1\n999,038,1",
        "stay_id,038,NA\n101,1,\n102,0,1",
        "\ufeffMy labels;;\n;;\nStay ID ;038;NA\n101.0;1,0;\n;;\n102;0;TRUE",
    ],
)
def test_labels(with_labels, text):
    cohort = with_labels(text)
    assert (list(cohort.stay_ids), cohort.labels) == (["101", "102"], ("038", "NA"))
    np.testing.assert_array_equal(cohort.truth, [[1, -1], [0, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stay_id,label\n101,sepsis", "only positive stays"),
        ("stay_id,label\n11,sepsis\n12,shock", r"mine\.csv, row 2.*'11' is not in stays"),
        ("stay_id,sepsis\n101,2", r"mine\.csv, row 2, column sepsis"),
        ("hadm_id,sepsis\n11,1", "stay_id"),
    ],
)
def test_bad_labels(with_labels, text, message):
    with pytest.raises(InputError, match=message):
        with_labels(text)


@pytest.mark.parametrize("separator", [",", ";"])
def test_variables(run, mimic3, separator):
    rows = """\
Height,cm,100,250,mimic3,CHARTEVENTS,920.0,2.54,
heart_rate,,,200,mimic3,chartevents,211,,
doses,,,,mimic3,chartevents,5,,sum"""
    text = (HEADER + rows).replace(",", separator).replace(".", "." if separator == "," else ",")
    root = mimic3(CHARTEVENTS=CHART, mine=text)
    series = run("mimic3", root, variables=str(root / "mine.csv")).series
    expected = {"heart_rate": 80, "height": 177.8, "doses": 3}
    assert series.iloc[0, 2:].to_dict() == pytest.approx(expected)


def test_a_misspelt_column_of_variables_is_not_ignored(run, mimic3):
    root = mimic3(
        mine="variable,source,table,item,conversion\nweight,mimic3,chartevents,9,lb_to_kg"
    )
    with pytest.raises(InputError, match=r"unknown column conversion\. Did you mean convert"):
        run("mimic3", root, variables=str(root / "mine.csv"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("height,cm,,,mimic_3,chartevents,920,,", "column source.*Did you mean mimic3"),
        ("height,cm,,,mimic3,inputevents,920,,", "column table.*chartevents"),
        ("height,cm,,,mimic3,derived,920,,", "column table.*chartevents"),
        ("height,cm,,,mimic3,chartevents,Height,,", "column item"),
        ("height,cm,9,1,mimic3,chartevents,920,,", "above valid_max"),
        ("height,cm,,,mimic3,chartevents,920,inch,", "neither a factor"),
        ("height,cm,,,mimic3,chartevents,920,,max", "mean, sum or empty"),
        ("weight,lb,,,mimic3,chartevents,920,,", "weight is in kg"),
        ("hour,,,,mimic3,chartevents,920,,", "cannot be called"),
        ("a,,,,mimic3,chartevents,9,,\nb,,,,mimic3,chartevents,9,,", "earlier row"),
    ],
)
def test_bad_variables(run, mimic3, row, message):
    root = mimic3(mine=HEADER + row)
    with pytest.raises(InputError, match=rf"mine\.csv, row [23].*{message}"):
        run("mimic3", root, variables=str(root / "mine.csv"))
