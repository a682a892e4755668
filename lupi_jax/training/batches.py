"""Which examples each step reads: a function of the seed and the step, on any number of devices.

Examples are dealt once into lanes. A batch takes up to `LANE` examples from each lane, and a device
serves whole lanes, so a host needs only the examples of its own. An epoch reads each example once;
slots left over are marked invalid.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt32

LANE = 8


class Batch(NamedTuple):
    """What a loss receives: a device's slots, lane after lane."""

    data: Any
    valid: Bool[Any, "batch"]
    seeds: UInt32[Any, "batch"]


class Plan:
    """The order in which each member of an ensemble reads its examples.

    Attributes:
        lane_of: Each example's lane.
        steps_per_epoch: The same for every member.
    """

    def __init__(
        self,
        folds: Int[np.ndarray, "examples"],
        held_out: Sequence[int],
        batch_size: int,
        seed: int,
    ) -> None:
        """Member m reads every example but those whose fold is `held_out[m]`."""
        self.lanes = -(-batch_size // LANE)
        self.seed = seed
        # Dealing fold after fold gives every lane an equal share of each member's examples.
        order = np.lexsort((np.random.default_rng(seed).permutation(len(folds)), folds))
        self.lane_of = np.empty(len(folds), int)
        self.lane_of[order] = np.arange(len(folds)) % self.lanes
        self._pools = [
            [np.flatnonzero((self.lane_of == lane) & (folds != fold)) for lane in range(self.lanes)]
            for fold in held_out
        ]
        longest = max(len(pool) for pools in self._pools for pool in pools)
        self.steps_per_epoch = max(1, -(-longest * self.lanes // batch_size))
        self._cached: tuple[int, np.ndarray, np.ndarray] | None = None

    def slots(
        self, steps: Sequence[int], lanes: range
    ) -> tuple[Int[np.ndarray, "members steps slots"], UInt32[np.ndarray, "members steps slots"]]:
        """Each slot's example (-1 for none) and seed. Lanes past the last are empty."""
        shape = (len(self._pools), len(steps), max(lanes.stop, self.lanes), LANE)
        examples, seeds = np.full(shape, -1), np.zeros(shape, np.uint32)
        for position, step in enumerate(steps):
            epoch, offset = divmod(step, self.steps_per_epoch)
            if self._cached is None or self._cached[0] != epoch:
                self._cached = (epoch, *self._epoch(epoch))
            for out, drawn in zip((examples, seeds), self._cached[1:], strict=True):
                out[:, position, : self.lanes] = drawn[..., offset]
        mine, flat = slice(lanes.start, lanes.stop), (*shape[:2], -1)
        return examples[:, :, mine].reshape(flat), seeds[:, :, mine].reshape(flat)

    def _epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (len(self._pools), self.lanes, LANE, self.steps_per_epoch)
        examples = np.full(shape, -1)
        rng = np.random.default_rng([self.seed, epoch + 1])
        for member, pools in enumerate(self._pools):
            for lane, pool in enumerate(pools):
                # Filling slot by slot spreads the empty slots evenly over the steps.
                examples[member, lane].flat[: len(pool)] = rng.permutation(pool)
        return examples, rng.integers(2**32, size=shape, dtype=np.uint32)
