import jax
import numpy as np
import pytest

from lupi_jax.nn.selection import _merge, among_smallest


@pytest.mark.parametrize("backend", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("columns", [40, 1030])
@pytest.mark.parametrize("count", [1, 5, 8, 16, 20])
def test_the_smallest_include_ties_and_stop_at_those_allowed(columns, count, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(columns)
    values = rng.integers(columns // 3, size=(6, columns)).astype("f")
    allowed = rng.random(values.shape) < np.array([1, 0.8, 0.5, 0.2, 3 / columns, 0])[:, None]
    last = np.sort(np.where(allowed, values, np.inf), 1)[:, [count - 1]]
    found = jax.jit(lambda *args: among_smallest(*args, count))(values, allowed)
    np.testing.assert_array_equal(found, allowed & (values <= last))


@pytest.mark.parametrize("length", [1, 2, 4, 8, 16])
def test_a_merge_keeps_the_lower_half_of_any_two_sorted_lists(length):
    """A GPU merges full lists, which a CPU's reduction never does. Zeros and ones prove a merge."""
    steps = np.triu(np.ones((length + 1, length), "f"))
    first, second = np.repeat(steps, len(steps), 0), np.tile(steps, (len(steps), 1))
    found = jax.jit(_merge)(list(first.T), list(second.T))
    np.testing.assert_array_equal(np.stack(found, 1), np.sort(np.c_[first, second])[:, :length])
