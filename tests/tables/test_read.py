import gzip
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lupi_jax import limits
from lupi_jax.errors import InputError
from lupi_jax.tables import Table, find_table, frame_batches, read_batches, read_table

CLEAN = "stay_id,heart_rate,unit\n038,80.5,a b\n17,,NA\n9,-1200,é\n"
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": 'The "ICU, 2024\nExported by,someone\n\n' + CLEAN,
    "header words": CLEAN.replace("stay_id,heart_rate", " Stay ID ,HeartRate"),
    "header on two lines": CLEAN.replace("heart_rate", '"heart\nrate"'),
    "empty rows": CLEAN.replace("\n17", "\n\n   \n,,\n , ,\n17") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": ",stay_id,heart_rate,unit\n0,038,80.5,a b\n1,17,,NA\n2,9,-1200,é\n",
    "words for missing": CLEAN.replace("17,,", "17,n/a,"),
    "typography": CLEAN.replace("-1200", "\u22121\u202f200").replace("a b", "a\u00a0b"),
    "split accent": CLEAN.replace("é", "e\u0301"),
}


def read(folder, text, required=("stay_id",)):
    path = folder / "t.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(path, required)


def column(folder, *cells, separator=","):
    return read(folder, f"stay_id{separator}x\n" + "".join(f'1{separator}"{c}"\n' for c in cells))


def assert_clean(table):
    assert len(table.columns) == 3
    assert table.text("stay_id").to_pylist() == ["038", "17", "9"]
    assert table.text("unit").to_pylist() == ["a b", "NA", "é"]
    np.testing.assert_array_equal(table.numbers("heart_rate"), [80.5, np.nan, -1200])


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, form):
    assert_clean(read(tmp_path, FORMS[form]))


def test_frames_and_parquet_read_as_the_csv_file(tmp_path):
    data = {"stay_id": ["038", "17", "9"], "Heart Rate": [80.5, None, -1200]}
    data["unit"] = ["a b", "NA", "é"]
    frame = pd.DataFrame(data)
    odd = frame.astype({"Heart Rate": "Float32", "unit": "category"})
    odd["stay_id"] = pd.Series(["038", 17, 9], dtype=object)
    for form in data, pa.table(data), frame, frame.set_index("stay_id"), odd:
        assert_clean(Table.join(list(frame_batches(form, "frame", ["stay_id"]))))
    frame.set_axis([5, 3, 8]).to_parquet(tmp_path / "t.parquet")
    assert_clean(read_table(tmp_path / "t.parquet", ["stay_id"]))


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,234", "7"], ";", [1.234, 7]),
        (["1,234", "2,5"], ",", [1.234, 2.5]),
        (["1.234,5", "1 234,5", "1.000.000"], ";", [1234.5, 1234.5, 1e6]),
        (["1E+02", "１２", "TRUE", "-"], ",", [100, 12, 1, np.nan]),
    ],
)
def test_numbers(tmp_path, cells, separator, expected):
    values = column(tmp_path, *cells, separator=separator).numbers("x")
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("<0.01", "is a bound"),
        ("inf", "is infinite"),
        ("1e300", "is infinite or too large"),
        ("1,234", "could hold a decimal comma or a thousands separator"),
        ("12 kg", "is not a number"),
        ("1_000", "is not a number"),
    ],
)
def test_a_doubtful_number_is_named_with_its_place(tmp_path, cell, cause):
    with pytest.raises(InputError, match=f"t.csv, row 6, column X: '{cell}' {cause}"):
        read(tmp_path, f'Title\nstay_id,X\n1,2\n\n  \n1,"{cell}"\n').numbers("x")


def test_a_point_in_a_file_of_decimal_commas_is_refused(tmp_path):
    table = read(tmp_path, "stay_id;a;b\n1;2,5;1.234\n")
    table.numbers("a")
    with pytest.raises(InputError, match=r"'1\.234' has '\.' as its decimal mark"):
        table.numbers("b")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01 13:05", "2024-01-31T00:00:00"],
        ["01/02/2024 13:05", "31/01/2024"],
        ["2/1/2024 1:05 PM", "1/31/2024 12:00 AM"],
        ["01.02.2024 13:05:00", "31.01.2024"],
        ["2024/02/01 13:05", "2024/01/31"],
        ["1 Feb 2024 13:05", "Jan 31, 2024"],
        ["2024-02-01T18:35+05:30", "2024-01-31T00:00Z"],
        [" 2024-02-01 14:05:00+0100", "2024-01-31 00:00:00 UTC"],
    ],
)
def test_times(tmp_path, cells):
    expected = [datetime(2024, 2, 1, 13, 5, tzinfo=UTC), datetime(2024, 1, 31, tzinfo=UTC)]
    ticks, zoned = column(tmp_path, *cells).times("x")
    assert (ticks / 1e6).tolist() == [time.timestamp() for time in expected]
    assert zoned == ("+" in cells[0])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024"], "day or the month first"),
        (["31/01/2024", "01/31/2024"], "like the file's others"),
        (["31/01/24"], "which part is the year"),
        (["45297.35"], "is not a date"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00"], "no time zone"),
    ],
)
def test_a_doubtful_time_is_refused(tmp_path, cells, cause):
    with pytest.raises(InputError, match=cause):
        column(tmp_path, *cells).times("x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("stays_id,x\n1,secret\n", "no header row with the column stay_id. Did you mean stays_id"),
        ("1,secret\n", "no header row"),
        ("stay_id,x,X\n", "two columns named X"),
        ("stay_id,x,\n1,2,secret\n", "row 2: column 3 has a value but no name"),
        ("stay_id,x\n1,a\n2,secret,b\n", "row 3: the header has 2 cells and this row has 3"),
        ("stay_id,x,y\n1,a,b\n2,secret", "row 3: the header has 3 cells and this row has 2"),
        ('stay_id,x\n1,"secret\n2,b\n3,c\n', "row 2: A quote"),
        ('stay_id,x\n1,"secret\n2,b"\n3,c\n', "row 2, column x: A quote"),
        ("stay_id,x\n1,secret é\n".encode("cp1252"), "not UTF-8"),
        ("stay_id,x\n1,secret é,b\n".encode("cp1252"), "not UTF-8"),
        ("stay_id,x\n1,secret\n".encode("utf-16"), "not UTF-8"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_broken_file_is_refused_without_quoting_a_row(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(tmp_path, text).strings("x")
    assert "secret" not in str(error.value)


def test_rows_keep_their_numbers_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 64)
    lines = ["stay_id,x"] + [f'{n},"a\nb"' if n % 7 else " " for n in range(2, 200)]
    table = read(tmp_path, "\n".join(lines))
    assert len(list(read_batches(table.path, ["stay_id"]))) > 10
    assert table.rows.tolist() == table.numbers("stay_id").tolist()
    assert len(table) == sum(n % 7 > 0 for n in range(2, 200))
    with pytest.raises(InputError, match="a row of over 64 bytes"):
        read(tmp_path, "stay_id,x\n1," + "a" * 300 + "\n")


def test_a_cut_or_corrupt_gzip_is_never_a_smaller_table(tmp_path, monkeypatch):
    monkeypatch.setattr("lupi_jax.tables.csv_file.HEAD_BYTES", 64)
    packed = gzip.compress(b"stay_id,x\n" + b"".join(b"%d,1\n" % n for n in range(5000)))
    path = tmp_path / "t.csv.gz"
    path.write_bytes(packed)
    assert len(read_table(path, ["stay_id"])) == 5000
    cuts = [packed[:size] for size in (5, 10, len(packed) // 2, -8, -1)]
    for damaged in [*cuts, packed[:-8] + bytes(4) + packed[-4:], b"stay_id,x\n1,1\n"]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"t\.csv\.gz is damaged"):
            read_table(path, ["stay_id"])


def test_find_table(tmp_path):
    assert find_table(tmp_path, "stays") is None
    (tmp_path / "STAYS.CSV").touch()
    assert find_table(tmp_path, "stays") == tmp_path / "STAYS.CSV"
    (tmp_path / "stays.parquet").touch()
    with pytest.raises(InputError, match="both"):
        find_table(tmp_path, "stays")


def test_the_quick_and_the_careful_number_parsers_agree(tmp_path):
    values = np.random.default_rng(0).lognormal(0, 9, 300)
    cells = [*map(repr, values.tolist()), "NA"]
    for separator, mark in (",", "."), (";", ","):
        table = column(tmp_path, *(c.replace(".", mark) for c in cells), separator=separator)
        for _ in "careful", "quick":
            np.testing.assert_array_equal(table.numbers("x"), [*values, np.nan])


def test_a_damaged_parquet_file_is_refused(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"stay_id": list("abc")}), path, write_page_checksum=True)
    whole = path.read_bytes()
    for damaged in whole[:-20], whole.replace(b"a\x01", b"z\x01", 1), b"":
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            read_table(path, ["stay_id"])
