import jax
import numpy as np
import pytest

from lupi_jax.convex.solvers.designs import PairedDesign


@pytest.mark.parametrize("first", [0, 3])
def test_paired_design_has_the_products_of_its_stacked_matrix(first):
    random = np.random.default_rng(0)
    x, again = random.normal(size=(7, 5)), np.array([0.0, 1, 1, 1, 0])
    weights, values = random.normal(size=(1, 5)), random.random((14, 1))
    design, whole = PairedDesign(x, 1, x.T, again=again), np.vstack([x, x * again])
    with jax.enable_x64(True):
        np.testing.assert_allclose(design.scores(weights), whole @ weights.T)
        np.testing.assert_allclose(design.back(values), values.T @ whole)
        gram = (whole * values).T @ whole
        np.testing.assert_allclose(design.gram(values, first)[0], gram[first:])
