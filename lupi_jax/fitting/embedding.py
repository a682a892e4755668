"""Concept vectors: from co-occurrence counts, by Eq. 2, or from a file. All are linear in d."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Array, Float32
from scipy import sparse

from lupi_jax import losses
from lupi_jax.data.concepts import Concepts
from lupi_jax.data.features import padded
from lupi_jax.errors import InputError
from lupi_jax.nn import noise
from lupi_jax.settings.config import Config
from lupi_jax.training import loop
from lupi_jax.training.batches import Batch, Plan
from lupi_jax.training.devices import Layout
from lupi_jax.training.step import Schedule

log = logging.getLogger(__name__)

Vectors = Float32[np.ndarray, "concepts width"]

_CONTEXTS = 1024
_SAMPLED = 16


def starting_vectors(concepts: Concepts, width: int, config: Config) -> Vectors:
    """The embedding that training starts from, given the concepts of the training stays."""
    start = config.model.embedding_start
    if start == "random":
        vectors = np.random.default_rng(config.seed).normal(size=(len(concepts.names), width))
    elif start == "pmi":
        vectors = pmi_vectors(concepts.present, width)
    else:
        vectors = cooccurrence_vectors(concepts.present, width, config)
    if config.model.embeddings:
        vectors = _imported(Path(config.model.embeddings), concepts.names, vectors)
    return _unit_rms(vectors)


def pmi_vectors(present: sparse.csr_array, width: int) -> Vectors:
    """The top eigenvectors of the concepts' positive pointwise mutual information.

    They are exact up to `_CONTEXTS` concepts. Rarer ones are placed by their PMI with those most
    frequent (the Nyström extension).
    """
    columns = present.astype(np.float32).tocsc()
    counts = np.maximum(np.diff(columns.indptr), 1)
    contexts, rarer = np.split(np.argsort(-counts, kind="stable"), [_CONTEXTS])
    of_contexts = columns[:, contexts].tocsr()

    def pmi(rows: np.ndarray) -> np.ndarray:
        together = (columns[:, rows].T @ of_contexts).toarray()
        lift = together * present.shape[0] / counts[rows, None] / counts[contexts]
        return np.log(np.maximum(lift, 1))

    among_contexts = pmi(contexts)
    values, basis = np.linalg.eigh(among_contexts)
    top = np.argsort(-values)[:width]
    top = top[values[top] > 1e-6]
    vectors = np.zeros((len(counts), width), np.float32)
    to_vectors = basis[:, top] / np.sqrt(values[top])
    vectors[contexts, : len(top)] = among_contexts @ to_vectors
    for rows in np.array_split(rarer, len(rarer) // 4096 + 1):
        vectors[rows, : len(top)] = pmi(rows) @ to_vectors
    return vectors


def _pair_loss(embedding: Array, _: None, batch: Batch, _gather: Callable) -> dict[str, Array]:
    left, right, together = batch.data
    each = losses.cooccurrence_loss(
        embedding[left], embedding[right], together[:, None].repeat(_SAMPLED, 1)
    )
    distinct = left[:, :, None] != right[:, None, :]
    return {"equation 2": (each * distinct).mean((1, 2))}


def cooccurrence_vectors(present: sparse.csr_array, width: int, config: Config) -> Vectors:
    """Trains Eq. 2 on sampled pairs.

    For each set of concepts, a step draws some of its own and pairs them with as many more of its
    own and as many of the whole corpus. A pair's target is whether both are in the set.
    """
    present = present[np.flatnonzero(np.diff(present.indptr))].sorted_indices()
    (sets, size), starts, concepts = present.shape, present.indptr, present.indices
    cells = np.repeat(np.arange(sets) * size, np.diff(starts)) + concepts

    def examples(rows: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        rows = np.maximum(rows, 0)[..., None]
        own = noise.uniform(seeds, "own", 2 * _SAMPLED) * (starts[rows + 1] - starts[rows])
        left, near = np.split(concepts[starts[rows] + own.astype(int)], 2, -1)
        anywhere = noise.uniform(seeds, "any", _SAMPLED).astype(float) * len(concepts)
        right = np.concatenate([near, concepts[anywhere.astype(int)]], -1)
        asked = rows * size + right
        together = cells[np.minimum(cells.searchsorted(asked), len(cells) - 1)] == asked
        return left.astype(np.int32), right.astype(np.int32), together

    plan = Plan(np.zeros(sets, int), [-1], 64 if sets < 16_000 else 512, config.seed)
    steps = max(10 * plan.steps_per_epoch, 400)
    start = np.random.default_rng(config.seed).normal(0, 0.1 / width**0.5, (padded(size), width))
    job = loop.Job([start.astype(np.float32)], None, plan, examples, Schedule(steps, 0.01, 0.1))
    [trained] = loop.train(_pair_loss, [job], Layout.of(1, config.training.devices), name="Eq. 2")
    return trained.params[0][:size]


def _imported(path: Path, names: list[str], fallback: np.ndarray) -> np.ndarray:
    """A file's vectors at the fallback's width. A concept that it lacks is placed by regression."""
    from lupi_jax.data.vectors import read_vectors

    vectors, found = read_vectors(path, names)
    if not found.any():
        raise InputError(f"{path} has a vector for none of the {len(names)} concepts.")
    log.info(
        "Concept vectors: %s covers %d of %d concepts (%.0f%%), at width %d.",
        *(path, found.sum(), len(names), 100 * found.mean(), vectors.shape[1]),
    )
    known, width = vectors[found].astype(float), fallback.shape[1]
    if known.shape[1] > width:  # The main axes keep as much of every dot product as any can.
        known = known @ np.linalg.eigh(known.T @ known)[1][:, : -width - 1 : -1]
    known = _unit_rms(np.pad(known, ((0, 0), (0, width - known.shape[1]))))
    own = _unit_rms(fallback)
    # Ridge regression towards the identity: with few known vectors, a concept keeps its own.
    mapping = np.linalg.solve(
        own[found].T @ own[found] + np.eye(width), own[found].T @ known + np.eye(width)
    )
    out = own @ mapping
    out[found] = known
    return out


def _unit_rms(vectors: np.ndarray) -> Vectors:
    """Scaled so that the root-mean-square length of a row is 1."""
    length = np.sqrt(np.square(vectors, dtype=float).sum() / len(vectors))
    return (vectors / (length or 1)).astype(np.float32)
