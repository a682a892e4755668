"""An array of stays of which each host holds a share, and fetches other rows as it needs them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float32, Int

# The most that one exchange brings to a host.
EXCHANGE_BYTES = 4 << 20


class Hosts(NamedTuple):
    """The hosts of a run. Stay s of a cohort is row s // number on host s % number.

    Attributes:
        own: This host, from 0.
        number: How many there are.
        gather: Stacks the arrays, all of one shape, with which every host calls it.
    """

    own: int = 0
    number: int = 1
    gather: Callable[[np.ndarray], np.ndarray] = lambda array: array[None]

    def held(self, stays: int) -> int:
        """How many of a cohort's stays this host holds."""
        return len(range(self.own, stays, self.number))


ALONE = Hosts()


class SharedRows:
    """Stands in for a float32 array whose first axis is dealt over several hosts.

    Its first index must be an array of rows. Every host must ask for the same rows in the same
    order of calls, and each gets them all, so callers take a block at a time.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, held: Float32[np.ndarray, "held *rest"], stays: int, hosts: Hosts) -> None:
        self.shape = (stays, *held.shape[1:])
        self._held, self._hosts = held, hosts

    def __getitem__(self, index: Any) -> Float32[np.ndarray, "rows *rest"]:
        rows, *rest = index if isinstance(index, tuple) else (index,)
        return self._fetch(rows, self._held[:, *rest])

    def _fetch(
        self, rows: Int[np.ndarray, " rows"], held: Float32[np.ndarray, "held *rest"]
    ) -> Float32[np.ndarray, "rows *rest"]:
        own, number, gather = self._hosts
        out = np.empty((len(rows), *held.shape[1:]), np.float32)
        if not out.size:
            return out
        places = [np.flatnonzero(rows % number == host) for host in range(number)]
        longest = max(map(len, places))
        # A power of two, because each shape of exchange is compiled.
        fitting = min(2 * longest - 1, EXCHANGE_BYTES // (number * out[0].nbytes))
        step = 1 << max(fitting.bit_length() - 1, 0)
        for start in range(0, longest, step):
            parts = [some[start : start + step] for some in places]
            sent = np.zeros((step, *out.shape[1:]), np.float32)
            sent[: len(parts[own])] = held[rows[parts[own]] // number]
            # As integers, so that no device can change a bit, not even of a NaN.
            for part, received in zip(parts, gather(sent.view(np.uint32)), strict=True):
                out[part] = received[: len(part)].view(np.float32)
        return out
