import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lupi_jax import limits
from lupi_jax.errors import InputError

# Reads each folder with a cap on memory and CPU time, and prints why it was refused.
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from lupi_jax.data.cohort import read_cohort
from lupi_jax.errors import InputError
for folder in sys.argv[1:]:
    try:
        read_cohort(folder, window_hours=2016, labels=True, privileged=True)
    except InputError as error:
        print(error)
"""


def test_the_limit_itself_is_allowed():
    limits.check(1000, 1000, "things")
    with pytest.raises(InputError, match=r"things: 1,001, and the limit is 1,000\. Use fewer\."):
        limits.check(1001, 1000, "things", "Use fewer.")


def names(column, count, **others):
    constant = {name: np.full(count, value) for name, value in ({"stay_id": 0} | others).items()}
    return constant | {column: np.arange(count)}


def columns(count, **first):
    return {"stay_id": [0], **first} | {f"c{n}": [1] for n in range(count)}


def test_input_past_a_limit_is_refused_before_it_fills_memory(tmp_path):
    many = {"stay_id": np.arange(2000)}
    cases = {
        "stays in": {"stays": {"stay_id": np.zeros(limits.MAX_STAYS + 1, np.int8)}},
        "static columns": {"stays": columns(limits.MAX_STATICS + 1)},
        "variables in": {"series": names("variable", limits.MAX_VARIABLES + 1, hour=0, value=1)},
        "hourly cells in": {"stays": many, "series": columns(1000, hour=[0])},
        "hourly cells": {"stays": many, "series": names("variable", 1000, hour=0, value=1)},
        "labels in": {"labels": names("label", limits.MAX_LABELS + 1)},
        "stays times labels": {
            "stays": {"stay_id": np.arange(limits.MAX_LABEL_CELLS // limits.MAX_LABELS + 1)},
            "labels": names("label", limits.MAX_LABELS),
        },
        "concepts in": {"concepts": names("concept", limits.MAX_VOCABULARY + 1)},
        "characters": {"notes": {"stay_id": [0], "text": ["a" * (limits.MAX_NOTE_CHARS + 1)]}},
    }
    small = {"stays": columns(0), "series": columns(1, hour=[0]), "labels": columns(1)}
    for what, tables in cases.items():
        (tmp_path / what).mkdir()
        for name, table in (small | tables).items():
            pq.write_table(pa.table(table), tmp_path / what / f"{name}.parquet")
    command = [sys.executable, "-c", CAPPED, *(tmp_path / what for what in cases)]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    for what, line in zip(cases, lines, strict=True):
        assert line.startswith(f"Too many {what}")
