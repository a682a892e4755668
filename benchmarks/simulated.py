"""Simulated cohorts of any size, in which hidden conditions drive series, concepts and labels."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lupi_jax.files import atomic, cache_dir, write_json

HOURS, CONDITIONS, BLOCK = 48, 24, 4096


def simulated_cohort(stays, variables=40, concepts=928, labels=148):
    """The folder of a cohort, written once to the cache. A stay has about 60 concepts."""
    folder = cache_dir("benchmarks") / f"simulated-{stays}-{variables}-{concepts}-{labels}"
    if not folder.exists():
        with atomic(folder) as scratch:
            scratch.mkdir()
            write_json(scratch / "account.json", {"simulated": True})
            writers = {}
            for tables in _blocks(stays, variables, concepts, labels):
                for name, columns in tables.items():
                    table = pa.table({k: pa.array(v, from_pandas=True) for k, v in columns.items()})
                    if name not in writers:
                        writers[name] = pq.ParquetWriter(scratch / f"{name}.parquet", table.schema)
                    writers[name].write_table(table)
            for writer in writers.values():
                writer.close()
    return folder


def _blocks(stays, variables, concepts, labels):
    rng = np.random.default_rng(0)
    to_series = rng.normal(0, CONDITIONS**-0.5, (CONDITIONS, variables))
    to_labels = rng.normal(0, 1.5 * CONDITIONS**-0.5, (CONDITIONS, labels))
    base_rates = np.log(np.geomspace(0.15, 0.001, labels))
    measured = np.where(np.arange(variables) < 8, 0.9, 0.1)
    for start in range(0, stays, BLOCK):
        ids = np.arange(start, min(start + BLOCK, stays))
        state = rng.normal(size=(len(ids), CONDITIONS))
        level = (state + 0.6 * np.abs(np.roll(state, 1, 1))) @ to_series
        level += 0.5 * rng.normal(size=level.shape)
        noise = rng.standard_normal((len(ids), HOURS, variables), np.float32)
        values = (100 + 10 * (level[:, None] + noise)).round(1).astype(np.float32)
        values[rng.random(values.shape, np.float32) > measured] = np.nan
        series = {f"variable_{v}": values[..., v].ravel() for v in range(variables)}
        ill, label = np.nonzero(
            rng.logistic(size=(len(ids), labels)) < state @ to_labels + base_rates
        )
        # Concept j belongs to condition j % CONDITIONS, and a stay draws from its strongest ones.
        topics = (2 * state[:, None] + rng.gumbel(size=(len(ids), 64, CONDITIONS))).argmax(-1)
        drawn = (
            rng.integers(concepts, size=topics.shape) // CONDITIONS * CONDITIONS + topics
        ) % concepts
        yield {
            "stays": {"stay_id": ids, "age": rng.integers(18, 91, len(ids))},
            "series": {"stay_id": ids.repeat(HOURS), "hour": np.tile(range(HOURS), len(ids))}
            | series,
            "labels": {"stay_id": ids[ill], "label": np.char.add("label ", label.astype(str))},
            "concepts": {
                "stay_id": ids.repeat(64),
                "concept": np.char.add("c", drawn.ravel().astype(str)),
            },
        }
