from types import SimpleNamespace

import jax
import numpy as np
import pytest

from lupi_jax.training import table
from lupi_jax.training.devices import Layout


@pytest.mark.parametrize("members", [1, 2, 4])
@pytest.mark.four_devices
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU shares the host's memory")
def test_every_core_reads_the_hosts_one_copy(members):
    arrays = [table.zeros((50, 7, 3), np.float16), table.zeros((50,), np.int32)]
    for host, kept in zip(arrays, table.keep_on_devices(arrays, Layout.of(members)), strict=True):
        places = [shard.data.unsafe_buffer_pointer() for shard in kept.addressable_shards]
        assert places == [host.ctypes.data] * 4


@pytest.mark.parametrize(
    ("memory", "fits"),
    [({"bytes_limit": 1600}, True), ({"bytes_limit": 1599}, False), (None, False)],
)
def test_an_accelerator_gives_the_table_a_quarter_of_its_memory(memory, fits):
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: memory)
    assert table._fits([np.zeros(60, "f"), np.zeros(40, "f")], device) == fits


def test_all_hosts_stream_if_one_must(monkeypatch):
    monkeypatch.setattr(table, "sum_over_hosts", lambda mine: mine + 1)
    assert table.keep_on_devices(table.zeros((4,), "f"), Layout.of(1, 1)) is None
