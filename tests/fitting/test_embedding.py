import logging

import numpy as np
import pytest
from scipy import sparse

from lupi_jax.data.concepts import Concepts
from lupi_jax.data.vectors import write_vectors
from lupi_jax.fitting import embedding
from tests.support import tiny

rng = np.random.default_rng(0)
TOPIC = np.arange(30) // 10
PRESENT = rng.random((600, 30)) < np.where(rng.integers(3, size=(600, 1)) == TOPIC, 0.5, 0.02)
CONCEPTS = Concepts(sparse.csr_array(PRESENT.astype(np.uint8)), [f"term {j}" for j in range(30)])


def neighbours_share_topics(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return (TOPIC[(unit @ unit.T - 2 * np.eye(30)).argmax(1)] == TOPIC).all()


def test_pmi_vectors_factor_the_positive_pmi_matrix():
    x = PRESENT.astype(float)
    values, basis = np.linalg.eigh(
        np.log(np.maximum(x.T @ x * 600 / np.outer(x.sum(0), x.sum(0)), 1))
    )
    vectors = embedding.pmi_vectors(CONCEPTS.present, 3)
    best = basis[:, -3:] * values[-3:] @ basis[:, -3:].T
    np.testing.assert_allclose(vectors @ vectors.T, best, atol=1e-4)


def test_concepts_beyond_the_contexts_land_beside_their_topic(monkeypatch):
    monkeypatch.setattr(embedding, "_CONTEXTS", 20)
    assert neighbours_share_topics(embedding.pmi_vectors(CONCEPTS.present, 3))


def test_equation_2_finds_the_topics():
    assert neighbours_share_topics(embedding.cooccurrence_vectors(CONCEPTS.present, 8, tiny()))


@pytest.mark.parametrize("width", [3, 50])
def test_imported_vectors_of_another_width_with_missing_concepts(width, tmp_path, caplog):
    known = np.arange(30) % 5 > 0
    outside = (np.eye(3)[TOPIC] + rng.normal(0, 0.05, (30, 3))) @ np.linalg.qr(
        rng.normal(size=(width, 3))
    )[0].T
    write_vectors(tmp_path / "v.txt", np.array(CONCEPTS.names)[known].tolist(), outside[known])
    with caplog.at_level(logging.INFO):
        vectors = embedding.starting_vectors(
            CONCEPTS, 4, tiny({"model.embeddings": tmp_path / "v.txt"})
        )
    assert "covers 24 of 30" in caplog.text
    assert neighbours_share_topics(vectors)
    found, given = (v[known] @ v[known].T for v in (vectors, outside))
    np.testing.assert_allclose(found / found.trace(), given / given.trace(), atol=1e-4)
