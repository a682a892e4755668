"""Hosts, played by threads, that each hold a share of the hourly means."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from lupi_jax.commands import seen
from lupi_jax.commands.inputs import data_digest
from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.concepts import all_concepts
from lupi_jax.data.features import Features
from lupi_jax.data.shares import ALONE, Hosts
from lupi_jax.data.splits import split_cohort
from lupi_jax.errors import InputError
from lupi_jax.fitting.dataset import Dataset
from tests.support import simulate, tiny

CONFIG = tiny({"data.future_hours": 3})


def on_hosts(number, work):
    barrier, sent = threading.Barrier(number, timeout=20), [None] * number

    def host(own):
        def gather(array):
            sent[own] = array
            barrier.wait()
            stacked = np.stack(sent)
            barrier.wait()
            return stacked

        return work(Hosts(own, number, gather))

    with ThreadPoolExecutor(number) as pool:
        return list(pool.map(host, range(number)))


def read(tables, hosts):
    options = {"labels": True, "privileged": True, "hosts": hosts}
    return read_cohort(tables, window_hours=6, future_hours=3, **options)


@pytest.mark.parametrize("long", [False, True], ids=["wide", "long"])
@pytest.mark.parametrize("number", [2, 7])
def test_hosts_hold_a_share_and_get_the_bits_of_one_host(number, long, monkeypatch):
    monkeypatch.setattr("lupi_jax.data.shares.EXCHANGE_BYTES", 20_000)
    tables = simulate(600)
    series = pd.concat([tables["series"], tables["series"][::5].assign(pulse=70.1)])
    series["of_one_stay"] = np.where(series.stay_id == series.stay_id.max(), 2.0, np.nan)
    tables["series"] = series.melt(["stay_id", "hour"]) if long else series
    rows = np.random.default_rng(0).integers(600, size=900)

    def work(hosts):
        cohort = read(tables, hosts)
        train = split_cohort(cohort, CONFIG.data).train
        features, concepts = Features.fit(cohort, train, 6), all_concepts(cohort, train, CONFIG)
        facts = [data_digest(cohort, CONFIG), features.to_json(), concepts.names, cohort.account]
        facts += [concepts.present.toarray().tobytes(), seen.hashes(features, cohort, rows).data]
        # Whole blocks go to one host, so that the others keep nothing of those.
        keep = np.arange(len(rows)) // 300 % hosts.number == hosts.own
        return cohort, facts, keep, features.encode(cohort, rows, keep)

    whole, expected, _, inputs = work(ALONE)
    for own, (cohort, facts, keep, encoded) in enumerate(on_hosts(number, work)):
        assert cohort.hourly._held.tobytes() == whole.hourly[own::number].tobytes()
        assert facts == expected
        assert [x.tobytes() for x in encoded] == [x.tobytes() for x in inputs.take(keep)]


def test_more_hosts_than_stays():
    tables, rows = simulate(4), np.array([3, 0, 3])
    for found in on_hosts(5, lambda hosts: read(tables, hosts).hourly[rows, :, 1]):
        np.testing.assert_array_equal(found, read(tables, ALONE).hourly[rows, :, 1])


def test_every_host_reports_a_fault_in_any_share():
    tables = simulate()
    broken = tables | {"series": tables["series"].astype({"pulse": object})}
    broken["series"].loc[9, "pulse"] = "high"
    ill = tables["labels"].query("label == '038'").stay_id
    tables["series"]["flag"] = tables["series"].stay_id.isin(ill).astype(int)

    def work(hosts):
        with pytest.raises(InputError, match="row 10, column pulse"):
            read(broken, hosts)
        cohort = read(tables, hosts)
        with pytest.raises(InputError, match="flag gives away the label 038"):
            Dataset(cohort, split_cohort(cohort, CONFIG.data), CONFIG)

    on_hosts(2, work)
