"""A simulated, gzipped MIMIC-III to a cohort folder, against chunked pandas and DuckDB.

The database is written to the cache on the first run. As in the real one, a stay has some 5,300
chart rows, of which about one in nine is a variable.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.harness import Row, interleaved
from benchmarks.suites.prepare_peers import with_duckdb, with_pandas
from lupi_jax.data.sources import prepare
from lupi_jax.data.sources.simulation import simulated_database
from lupi_jax.files import read_json
from lupi_jax.settings.data import DataSettings
from lupi_jax.settings.prepare import PrepareSettings

ADMISSIONS_PER_MILLION_ROWS = 191
UNUSED_ROWS = 4_700
TABLES = ("stays", "series", "labels", "concepts", "notes")


def ours(root, out):
    prepare(DataSettings(source="mimic3", root=str(root)), PrepareSettings(), out)


PEERS = {"pandas": with_pandas, "duckdb": with_duckdb}


def afresh(script, root, inspect=lambda out: None):
    """Runs a script into a new folder, and returns what `inspect` finds there."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "cohort"
        out.mkdir()
        script(root, out)
        return inspect(out)


def contents(out):
    """The tables, in one order of rows and columns."""
    tables = {}
    for name in TABLES:
        table = pd.read_parquet(out / f"{name}.parquet").rename_axis(columns=None)
        table = table.astype({column: "int64" for column in table if column.endswith("_id")})
        order = ["stay_id", "hour"] if name == "series" else sorted(table)
        tables[name] = table.sort_values(order, ignore_index=True).sort_index(axis=1)
    return tables


def peak_bytes(root):
    """The most memory that a fresh process holds while it prepares `root`, sampled every 5 ms."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        worker, peak = psutil.Process(pool.submit(os.getpid).result()), 0
        job = pool.submit(afresh, ours, root)
        while not wait([job], timeout=0.005).done:
            peak = max(peak, worker.memory_info().rss)
        job.result()
    return peak


def run(quick: bool) -> Iterator[Row]:
    for millions, rounds in [(3, 2)] if quick else [(3, 5), (30, 3)]:
        root = simulated_database(ADMISSIONS_PER_MILLION_ROWS * millions, UNUSED_ROWS)
        expected, account = afresh(
            ours, root, lambda out: (contents(out), read_json(out / "account.json"))
        )
        for script in PEERS.values():
            for name, table in afresh(script, root, contents).items():
                pd.testing.assert_frame_equal(table, expected[name], check_dtype=False, obj=name)
        scripts = {"ours": ours, **PEERS}
        times = interleaved({n: partial(afresh, s, root) for n, s in scripts.items()}, rounds)
        speed = account["rows"]["chartevents"] / times["ours"] / 1e6
        note = f"{speed:.1f} million chart rows/s, peak {peak_bytes(root) / 1e9:.2f} GB"
        for peer in PEERS:
            case = f"simulated MIMIC-III, {millions} million chart rows"
            yield Row("prepare", case, peer, times["ours"], times[peer], note)
