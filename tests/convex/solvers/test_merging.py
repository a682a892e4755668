import numpy as np
import pytest

from lupi_jax.convex import CrammerSingerSVM
from lupi_jax.convex.solvers import merging


def test_merged_rows_give_the_optimum_of_the_whole(monkeypatch):
    random = np.random.default_rng(0)
    X, weight = random.normal(size=(5000, 5)), random.uniform(0.5, 2, 5000)
    y = np.argmax(X[:, :3] + [1, 0, -1] + 0.5 * random.normal(size=(5000, 3)), axis=1)
    calls, solve = [], merging.solve
    monkeypatch.setattr(merging, "solve", lambda *args: calls.append(1) or solve(*args))
    merged = list(CrammerSingerSVM().path(X, y, [3, 0.5], sample_weight=weight))
    assert len(calls) == 2
    monkeypatch.setattr(merging, "is_worthwhile", lambda problem: False)
    for fit in merged:
        whole = CrammerSingerSVM(lam=fit.lam).fit(X, y, weight)
        assert fit.converged_
        assert fit.objective_ == pytest.approx(whole.objective_, rel=1e-7)
        assert fit.objective_ - fit.dual_gap_ <= whole.objective_
    assert not merged[0].coef_[:, 3:].any()
