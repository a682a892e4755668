import numpy as np
import pytest

from lupi_jax.convex.packing import pack


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("sizes", "outputs"), [([200], 1), ([200], 3), ([150, 1, 4, 45], 1)])
def test_compressed_rows_keep_the_squared_loss(sizes, outputs, intercept):
    random = np.random.default_rng(0)
    task = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, y = random.normal(size=(200, 4)) + 5, random.normal(size=(200, outputs)) - 3
    x[:, 3], weight = x[:, 0], random.random((200, 1))
    packed = pack(x, y, weight, task, loss="squared", intercept=intercept)
    assert packed.design.x.shape[-2] == packed.features + 1

    weights = random.normal(size=(len(sizes) * outputs, packed.features))
    coef, offset = packed.unpack(weights)
    errors = x @ coef.T + offset - y
    if len(sizes) > 1:
        errors = errors[np.arange(200), task, None]
        scores = np.einsum("trf,tf->tr", packed.design.x, weights)
    else:
        scores = packed.design.x @ weights.T
    loss = np.sum(packed.weight * (scores - packed.y) ** 2)
    assert loss == pytest.approx(np.sum(weight * errors**2), rel=1e-12)
    if intercept:
        np.testing.assert_allclose(np.eye(len(sizes))[task].T @ (weight * errors), 0, atol=1e-10)
