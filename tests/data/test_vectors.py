"""Files of concept vectors."""

import gzip
import random
import struct

import numpy as np
import pytest

from lupi_jax.data.vectors import read_vectors, write_vectors
from lupi_jax.errors import InputError

NAMES = ["heart failure", "heart_failure", "Heart failure", "50% _", "%20", "a\tb\n",
         "é\u00a0肺", "", " ", "%", "17", "pneumonia [C01]", "pneumonia [C02]", "C01",
         "=1+1"]  # fmt: skip
SUFFIXES = [".txt", ".txt.gz", ".bin", ".bin.gz"]


def saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    return tmp_path / name


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_names_and_values_round_trip(tmp_path, suffix):
    vectors = np.random.default_rng(0).normal(size=(len(NAMES), 5)).astype(np.float32)
    vectors[0, :2] = np.frombuffer(b"\n \n     \n"[:8], "<f4")
    write_vectors(tmp_path / f"v{suffix}", NAMES, vectors)
    read, found = read_vectors(tmp_path / f"v{suffix}", ["absent", *NAMES[::-1]])
    assert found.tolist() == [False] + [True] * len(NAMES) and read.dtype == np.float32
    np.testing.assert_array_equal(read, np.vstack([np.zeros(5), vectors[::-1]]))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("w2v.txt", b"2 2\na 1 2 \nb 3 4e0 \n"),
        ("glove.txt", b"a 1 2\n. . . 0 0\nb 3 4"),
        ("windows.vec", b"\xef\xbb\xbf2 2\r\na\t1\t2\r\n\r\nb 3 4\r\n"),
        ("glove.gz", gzip.compress(b"\xff 0 0\na 1 2\nb 3 4\n")),
        (
            "c.bin",
            b"2 2\na " + struct.pack("<2f", 1, 2) + b"\nb " + struct.pack("<2f", 3, 4) + b"\n",
        ),
        ("tight.bin", b"2 2\na " + struct.pack("<2f", 1, 2) + b"b " + struct.pack("<2f", 3, 4)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_programs_files(tmp_path, name, data):
    vectors, found = read_vectors(saved(tmp_path, name, data), ["b", "a"])
    assert vectors.tolist() == [[3, 4], [1, 2]] and found.all()


def test_a_name_takes_its_best_token(tmp_path):
    data = b"pneumonia 1\nC01 2\nHeart_Failure 3\nSepsis 4\nsepsis 5\nold_name_[DOID:5] 6\ngout 7\n"
    wanted = ["Pneumonia [C01]", "heart failure", "heart_failure", "sepsis", "new [DOID:5]",
              "Gout [C09]", "asthma [C03]"]  # fmt: skip
    vectors, _ = read_vectors(saved(tmp_path, "v.txt", data), wanted)
    assert vectors[:, 0].tolist() == [2, 3, 3, 5, 6, 7, 0]


def test_a_binary_file_longer_than_the_buffer(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(700, 300)).astype(np.float32)
    names = [f"c{number}" for number in range(700)]
    write_vectors(tmp_path / "v.bin", names, vectors)
    np.testing.assert_array_equal(read_vectors(tmp_path / "v.bin", names)[0], vectors)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "line 1"),
        (b"a,1,2\n", "line 1"),
        (b"1 99999999999\n", "line 1"),
        (b"3 2\na 1 2\nb 3 4\n", "has 2 vectors, and its first line says 3"),
        (b"2 2\na 1 2\nb 3\n", "line 3: it has 1 numbers, not 2"),
        (b"a 1 2\nb 3 4 5\n", "line 2: it has 3 numbers, not 2"),
        (b"a 1 2\nb 3,5 4\n", "line 2: a value is not a number"),
        (b"a 1 2\nb nan 4\n", "line 2: a value is not finite"),
        (b"a 1 2\nb 1e50 4\n", "line 2: a value is not finite"),
        (b"1 2\na " + struct.pack("<2f", 1.1, 2.2), r"must end in \.bin"),
    ],
)
def test_a_bad_file_is_an_error_even_in_rows_that_are_not_wanted(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read_vectors(saved(tmp_path, "v.txt", data), ["a"])


def test_a_missing_file_and_values_that_are_not_finite(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_vectors(tmp_path / "none.txt", [])
    with pytest.raises(InputError, match="vector 1: a value is not finite"):
        read_vectors(saved(tmp_path, "v.bin", b"1 1\na " + struct.pack("<f", np.inf)), [])
    with pytest.raises(ValueError, match="finite"):
        write_vectors(tmp_path / "v.txt", ["a"], np.array([[np.nan]]))
    assert not (tmp_path / "v.txt").exists()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_cut_and_fuzzed_files_fail_clearly(tmp_path, suffix):
    path, rng = tmp_path / f"v{suffix}", random.Random(0)
    write_vectors(path, ["a", "b"], np.random.default_rng(0).normal(size=(2, 3)))
    whole = path.read_bytes()
    for size in range(len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError):
            read_vectors(path, ["a"])
    for _ in range(100):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + rng.randbytes(rng.randrange(3)) + whole[at + 1 :])
        try:
            vectors, _ = read_vectors(path, ["a", "b"])
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert np.isfinite(vectors).all()
