"""Devices and hosts: how ensemble members and batches are laid over them."""

import contextlib
import math
import os
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from lupi_jax.errors import InputError
from lupi_jax.files import cache_dir
from lupi_jax.settings.option import AUTO
from lupi_jax.threads import cores

BY_MEMBER = PartitionSpec("member")
BY_MEMBER_AND_SLOT = PartitionSpec("member", None, "data")


def use_cpu_cores(devices: int = AUTO) -> None:
    """Makes each core a JAX device, unless JAX has started or the user has chosen a number."""
    chosen = (
        "device_count" in os.environ.get("XLA_FLAGS", "")
        or jax.config.values["jax_num_cpu_devices"] > 0
    )
    if not chosen:
        with contextlib.suppress(RuntimeError):
            # Past 16, a device's share of a batch is too small to pay for its synchronisation.
            count = min(cores(), 16) if devices == AUTO else devices
            jax.config.update("jax_num_cpu_devices", count)


@dataclass(frozen=True)
class Layout:
    """A mesh with a "data" axis, which spans hosts, and a "member" axis, which stays within each.

    Members need no communication, so they take as many of a host's devices as they can share
    evenly; the batch is split over the rest.
    """

    mesh: Mesh

    @classmethod
    def of(cls, members: int, devices: int = AUTO) -> "Layout":
        """Lays `members` over `devices` of each host's devices."""
        available = jax.local_device_count()
        count = available if devices == AUTO else devices
        if count > available:
            raise InputError(f"training.devices is {count}, but JAX finds only {available}.")
        hosts = [jax.local_devices(host)[:count] for host in range(jax.process_count())]
        grid = np.array(hosts).reshape(-1, math.gcd(members, count))
        return cls(Mesh(grid, ("data", "member"), axis_types=(AxisType.Auto,) * 2))

    @property
    def data_axes(self) -> tuple[str, ...]:
        """The axes that split a batch. On a CPU, even a sum over one device copies its arrays."""
        return ("data",) if self.mesh.shape["data"] > 1 else ()

    def local_lanes(self, lanes: int) -> range:
        """This host's lanes, once their number is rounded up to fill every device."""
        shards = self.mesh.shape["data"]
        each = -(-lanes // shards) * shards // jax.process_count()
        return range(jax.process_index() * each, (jax.process_index() + 1) * each)

    def put(self, tree: Any, spec: PartitionSpec = BY_MEMBER) -> Any:
        """Host arrays to the devices. Along "data", each host gives only its own part."""
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)


def fetch(tree: Any) -> Any:
    """Copies arrays that are laid out by member to this host, which has every member."""

    def whole(array: jax.Array) -> np.ndarray:
        out = np.empty(array.shape, array.dtype)
        for shard in {str(shard.index): shard for shard in array.addressable_shards}.values():
            out[shard.index] = shard.data
        return out

    return jax.tree.map(whole, tree)


def sum_over_hosts(values: np.ndarray) -> np.ndarray:
    """The sum of every host's `values`. All hosts must call it."""
    if jax.process_count() == 1:
        return values
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(values).sum(0)


def is_primary() -> bool:
    """Whether this is the host that writes the outputs."""
    return jax.process_index() == 0


def join_cluster(cluster: str, coordinator: str, hosts: int | None, host: int | None) -> None:
    """Connects to the other hosts, as a cluster manager describes them or as given."""
    # The train loop handles SIGTERM itself, by saving on every host.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if cluster:
            method = {"slurm": "slurm", "tpu": "gcetpu", "gke": "gketpu"}[cluster]
            jax.distributed.initialize(coordinator or None, cluster_detection_method=method)
        else:
            jax.distributed.initialize(
                coordinator,
                hosts,
                host,
                coordinator_bind_address=coordinator,
                cluster_detection_method="deactivate",
            )
    except (ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"Could not join the other hosts: {error}") from error


def cache_compilations() -> None:
    """Keeps compiled code between runs, in a private folder of bounded size."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(OSError):
            folder = cache_dir("compiled")
            # JAX stamps an entry once it is whole, and never replaces one that was cut short.
            for entry in folder.glob("*-cache"):
                if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                    entry.unlink(missing_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
            jax.config.update("jax_compilation_cache_max_size", 2**30)
