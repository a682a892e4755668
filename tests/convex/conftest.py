"""Small simulated problems whose shapes share compiled code."""

import jax
import numpy as np
import pytest

from benchmarks.classical import Data


@pytest.fixture(autouse=True)
def quick_compiles():
    """These tests spend their time compiling, not running."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def three_tasks():
    """Shuffled rows of three named tasks of unequal size, with labels of -1 or 1."""
    random = np.random.default_rng(0)
    task = random.permutation(np.repeat([0, 1, 2], [40, 25, 31]))
    X = random.normal(size=(len(task), 6)) + 0.5 * task[:, None]
    weights = np.array([1.5, -1, 0.5, 0, 0, 0]) * random.uniform(0.5, 1.5, size=(3, 6))
    scores = np.sum(X * weights[task], axis=1) - task + random.normal(size=len(task))
    return Data(X, np.sign(scores), {"tasks": np.array(["c", "a", "b"])[task]})


@pytest.fixture
def label_matrix():
    """Rows, and three 0/1 labels of which the last is rare."""
    random = np.random.default_rng(1)
    X = random.normal(size=(110, 6))
    scores = X[:, :2] @ random.normal(size=(2, 3)) + random.normal(size=(110, 3))
    return X, (scores > np.quantile(scores, 0.6, axis=0) + np.array([0, 0, 1.5])).astype(int)
