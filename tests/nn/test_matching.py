import jax
import numpy as np
from scipy.special import softmax

from lupi_jax.nn import matching, modules

rng = np.random.default_rng(0)
G, E = rng.normal(size=(3, 4)).astype("f"), rng.normal(size=(6, 4)).astype("f")


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_equations_3_and_5_against_explicit_concatenation():
    (logits, phi), variables = modules.AdditiveMatching().init_with_output(jax.random.key(0), G, E)
    a = variables["params"]["projection"]
    mu = softmax([[max(0, np.r_[g, e] @ a) for e in E] for g in G], 1)
    close(matching.match(logits), mu)
    close(phi, G + mu @ E)


def test_bilinear_matching_and_centred_retrieval():
    a, b, frequencies = rng.normal(size=(4, 4)), rng.normal(size=6), np.full(6, 0.5)
    params = {"params": {"projection": a, "bias": b, "gain": np.array(0.7)}}
    logits, phi = modules.BilinearMatching().apply(params, G, E, frequencies)
    close(logits, G @ a @ E.T + b)
    close(phi, 0.1 * G + 0.7 * 3 * (softmax(G @ a @ E.T + b, 1) - softmax(b)) @ E / 2)


def test_a_stay_is_the_mean_of_its_concepts():
    present = np.array([[1, 0, 1, 0, 0, 0], [0] * 6])
    found = modules.ConceptEmbedding(6, 4).apply({"params": {"embedding": E}}, present)
    close(found, [(E[0] + E[2]) / 2, np.zeros(4)])


def test_the_encoder_module_ignores_padding():
    x, encoder = rng.normal(size=(2, 5, 3)).astype("f"), modules.RecurrentEncoder(4, "lstm", True)
    params = jax.jit(encoder.init)(jax.random.key(0), x)
    close(encoder.apply(params, x, np.array([3, 3])), encoder.apply(params, x[:, :3]))


def test_unit_length_has_a_finite_gradient_at_zero():
    close(np.linalg.norm(matching.unit_length(G), axis=1), 1)
    assert np.isfinite(jax.grad(lambda x: matching.unit_length(x).sum())(0 * G)).all()
