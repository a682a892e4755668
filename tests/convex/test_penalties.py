import cvxpy as cp
import jax
import numpy as np
import pytest

from lupi_jax.convex import penalties

GROUPS = np.array([0, 1, 0, 2])
IN_CVXPY = {
    "shared_mean": lambda W: cp.sum_squares((np.eye(W.shape[0]) - 1 / W.shape[0]) @ W),
    "nuclear": cp.normNuc,
    "group_lasso": lambda W: sum(cp.norm(W[:, one == GROUPS], "fro") for one in range(3)),
}


@pytest.mark.parametrize("tasks", [2, 6])
@pytest.mark.parametrize("name", IN_CVXPY)
def test_value_and_proximal_map_match_cvxpy(name, tasks):
    point = np.random.default_rng(tasks).normal(size=(tasks, 4))
    groups = (GROUPS,) if name == "group_lasso" else ()
    W = cp.Variable(point.shape)
    cp.Problem(cp.Minimize(1.2 * IN_CVXPY[name](W) + cp.sum_squares(W - point) / 2)).solve(
        "CLARABEL"
    )
    prox = jax.jit(getattr(penalties, f"prox_{name}"))(point, 1.2, *groups)
    np.testing.assert_allclose(prox, W.value, atol=1e-3)
    value = jax.jit(getattr(penalties, name))(point, *groups)
    assert value == pytest.approx(IN_CVXPY[name](cp.Constant(point)).value, rel=1e-5)


def test_group_prox_gives_exact_zeros_and_finite_gradients():
    point = np.array([0.0, 3.0, 0.0, 0.1])
    np.testing.assert_array_equal(penalties.prox_group_lasso(point, 1.0, GROUPS) != 0, [0, 1, 0, 0])
    gradient = jax.jit(jax.grad(lambda x: penalties.prox_group_lasso(x, 1.0, GROUPS).sum()))(point)
    np.testing.assert_allclose(gradient, [0, 1, 0, 0], atol=1e-6)
