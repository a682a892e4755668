import numpy as np
import pytest

from lupi_jax.training.batches import LANE, Plan


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_reads_each_training_example_once(seed):
    rng = np.random.default_rng(seed)
    examples, batch = rng.integers(1, 400), int(rng.integers(1, 100))
    folds = rng.integers(4, size=examples)
    plan = Plan(folds, [0, 3], batch, seed)
    steps = range(2 * plan.steps_per_epoch, 3 * plan.steps_per_epoch)
    slots, seeds = plan.slots(steps, range(plan.lanes))
    for member, fold in enumerate([0, 3]):
        assert sorted(slots[member][slots[member] >= 0]) == np.flatnonzero(folds != fold).tolist()
    assert (slots >= 0).sum(-1).max() <= batch + plan.lanes

    # A second host, whose last lane lies past the end, sees its part of the very same batches.
    mine = range(plan.lanes // 2, plan.lanes + 1)
    part, part_seeds = Plan(folds, [0, 3], batch, seed).slots(steps, mine)
    np.testing.assert_array_equal(part[..., :-LANE], slots[..., mine.start * LANE :])
    np.testing.assert_array_equal(part_seeds[..., :-LANE], seeds[..., mine.start * LANE :])
    assert (part[..., -LANE:] == -1).all()
    assert np.isin(plan.lane_of[part[part >= 0]], mine).all()
