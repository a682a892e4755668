"""A damaged file is an error that names it and quotes no record, never a smaller table."""

import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lupi_jax.data.sources import csv_blocks
from lupi_jax.data.sources.scanning import FEW_TEXTS, ID, NUMBER, TEXT, TIME, Where, scan
from lupi_jax.errors import InputError

COLUMNS = {"id": ID, "text": TEXT}
ROWS = b"id,text\n" + b"".join(b'%d,"secret\n%d"\n' % (n, n * n) for n in range(2000))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_blocks, "BLOCK_BYTES", 1024)


def read(path, content, columns=COLUMNS, where=None):
    path.write_bytes(content)
    return [row for chunk in scan(path, columns, where) for row in chunk.to_pylist()]


def test_fields_of_several_lines_across_blocks_and_gzip_members(tmp_path):
    content = gzip.compress(ROWS[:9999]) + gzip.compress(ROWS[9999:])
    rows = read(tmp_path / "t.csv.gz", content)
    assert rows == [{"id": n, "text": f"secret\n{n * n}"} for n in range(2000)]


@pytest.mark.parametrize("seed", range(20))
def test_blocks_give_what_pythons_csv_gives(tmp_path, seed):
    rng = np.random.default_rng(seed)
    usual = ["plain", '"a,b"', '"say ""no"""', "5'10\" tall"]
    rare = ['"one\n7,two,8\nthree"', '"ends\r\n"', f'"{"long " * 50}\n"']
    shares = np.array([1] * 4 + [rng.choice([0, 0.02, 1])] * 3)
    cells = rng.choice(usual + rare, (400, 2), p=shares / shares.sum())
    end = ["\n", "\r\n", "\n\n", "\r"][seed % 4]
    body = end.join(f"{n},{a},{b}" for n, (a, b) in enumerate(cells)) + end * (seed % 3 > 0)
    expected = [(int(n), a, b) for n, a, b in filter(None, csv.reader(io.StringIO(body, "")))]
    content = gzip.compress(f"id,a,b\n{body}".encode())
    rows = read(tmp_path / "t.csv.gz", content, {"id": ID, "a": TEXT, "b": TEXT})
    assert [tuple(row.values()) for row in rows] == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"7,a,b", "data row 1,501: 3 columns"),
        (b"x,a", "data row 1,501, column id"),
        (b'7,"a', "cut short|damaged"),
    ],
)
def test_a_fault_in_a_late_block_and_an_unwanted_row_is_found(tmp_path, row, message):
    content = b"id,text\n" + b"1,a\n" * 1500 + row + b"\n1,a" * 1500
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv", content, where=Where.among("id", [1]))


def test_truncated_or_corrupt_gzip(tmp_path):
    whole, rng = gzip.compress(ROWS), np.random.default_rng(0)
    places = [*rng.integers(10, len(whole) - 9, 15), len(whole) - 8, len(whole) - 1]
    cut = [whole[:place] for place in [0, 5, *places]]
    flipped = [whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :] for place in places]
    for content in [*cut, *flipped, ROWS]:
        with pytest.raises(InputError, match=r"t\.csv\.gz") as error:
            read(tmp_path / "t.csv.gz", content)
        assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,text\n1,a\n2,secret,b\n", "data row 2: 3 columns, not 2"),
        (b"id,text\n1,a\n2", "data row 2: 1 columns, not 2"),
        (b'id,text\n1,a\n2,"secret and cut sh', "cut short"),
        (b"id,text\n1,a\n2,b\nsecret,c\n", "data row 3, column id"),
        (b"id,text\n1,a\n2.5,b\n", "data row 2, column id"),
        (b"id,text\n1,secret\xe9\n", "data row 1, column text.*UTF-8"),
        (b"id,texts\n1,a\n", r"no column text\. Did you mean texts"),
        (b"1,secret text\n2,b\n", "no column id"),
        (b"", "no column id"),
    ],
)
@pytest.mark.parametrize("where", [None, Where.among("id", [1, 2])])
def test_damaged_csv(tmp_path, content, message, where):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}") as error:
        read(tmp_path / "t.csv", content, where=where)
    assert "secret" not in str(error.value).removeprefix(str(tmp_path))


@pytest.mark.parametrize("content", [b"id,text", b"id,text\n", b"id,text\r\n\r\n"])
def test_a_header_alone_is_an_empty_table(tmp_path, content):
    assert read(tmp_path / "t.csv", content) == []


def test_exports_of_other_programs(tmp_path):
    content = (
        b'\xef\xbb\xbf"", ID ,When,X\r\n0,17.0,1850-03-01T00:00:01.000,NA\r\n1,,1970-01-02,2\r\n'
    )
    assert read(tmp_path / "t.csv", content, {"id": ID, "when": TIME, "x": NUMBER}) == [
        {"id": 17, "when": -3781727999, "x": None},
        {"id": None, "when": 86400, "x": 2},
    ]


def test_parquet_texts_are_chosen_by_the_dictionary_of_their_own_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr("lupi_jax.data.sources.scanning.BLOCK_BYTES", 256)
    texts = np.random.default_rng(0).choice(["a", "b", "c", None], 500)
    table, path = pa.table({"id": range(500), "text": texts}), tmp_path / "t.parquet"
    pq.write_table(table, path, row_group_size=50)
    found = read(path, path.read_bytes(), where=Where.among("text", ["b"]))
    assert found == [row for row in table.to_pylist() if row["text"] == "b"]


@pytest.mark.parametrize(("kind", "where"), [(FEW_TEXTS, None), (TEXT, Where.among("text", ["a"]))])
def test_parquet_bytes_are_read_as_text_or_refused_by_row(tmp_path, kind, where):
    table, path = pa.table({"text": [b"a", b"a", b"a", b"\xff", b"b"]}), tmp_path / "t.parquet"
    pq.write_table(table[:3], path)
    assert read(path, path.read_bytes(), {"text": kind}, where) == [{"text": "a"}] * 3
    pq.write_table(table, path)
    with pytest.raises(InputError, match="data row 4, column text: the cell is not UTF-8"):
        read(path, path.read_bytes(), {"text": kind}, where)


def test_damaged_parquet(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"id": range(99), "text": ["a"] * 99}), path)
    with pytest.raises(InputError, match=r"t\.parquet is damaged"):
        read(path, path.read_bytes()[:-20])
