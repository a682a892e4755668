"""Ridge regression on random features, to the labels and to a teacher that reads the concepts.

On few stays this closed form is as good as a network, and errs differently. The teacher's soft
labels are a linear function of the concepts, so regressing on them is the same as predicting every
concept from physiology and handing the predictions to the teacher.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int, Int8
from scipy import linalg, sparse

from lupi_jax.data.features import Inputs
from lupi_jax.model.refinement import RandomFeatures
from lupi_jax.training.devices import sum_over_hosts

_COLUMNS, _TEACHER_CONCEPTS = 2048, 4096
# Rows of features and of concepts have a mean square length near 1, so these suit any cohort.
_PENALTY, _TEACHER_PENALTY = 3.0, 6.0
_STATIC_WEIGHT, _RANDOM_WEIGHT = 1.8, 0.7
_BLOCK = 4096

Matrix = Float32[np.ndarray, "rows columns"]
Mask = Bool[np.ndarray, "examples"]


class Examples(NamedTuple):
    """What a ridge is fitted on. `inputs` holds the examples in `share`; other hosts, the rest."""

    inputs: Inputs
    share: Int[np.ndarray, "share"]
    truth: Int8[np.ndarray, "examples labels"]
    concepts: sparse.csr_array | None
    train: Mask
    held_out: Sequence[Mask]


class Ridge(NamedTuple):
    """Kernels fitted on all training examples, and the scores of held-out examples without them.

    The first axis of both has the direct fit, then the fit to the teacher's soft labels.
    """

    features: RandomFeatures
    kernels: Float32[np.ndarray, "2 features labels"]
    held_out: Float32[np.ndarray, "2 held_out labels"]


def teacher_view(present: sparse.csr_array, train: Mask) -> sparse.csr_array:
    """The concepts most frequent in training, with each stay's row scaled to length 1."""
    counts = np.bincount(present[train].indices, minlength=present.shape[1])
    view = present[:, np.argsort(-counts, kind="stable")[:_TEACHER_CONCEPTS]].astype(np.float32)
    sizes = np.diff(view.indptr)
    view.data /= np.sqrt(np.repeat(sizes, sizes))
    return view


def draw_features(
    sample: Inputs, concepts: sparse.csr_array | None, count: int, seed: int
) -> RandomFeatures:
    """Random features for stays like `sample`. A column counts as much as it tells of concepts."""
    table = sample.table()
    weight = np.ones(table.shape[1], np.float32)
    weight[-sample.statics.shape[1] :] = _STATIC_WEIGHT
    columns = np.arange(len(weight), dtype=np.int32)
    if len(columns) > _COLUMNS:  # The solve is cubic in them, so keep those that vary most.
        columns = np.sort(columns[np.argsort(-table.std(0) * weight, kind="stable")[:_COLUMNS]])
    table, weight = table[:, columns], weight[columns]
    mean = table.mean(0)
    weight /= _length((table - mean) * weight)
    if concepts is not None:
        x = (table - mean) * weight
        weight *= np.linalg.norm(_solve(x.T @ x, (concepts.T @ x).T, _PENALTY), axis=1) + 1e-6
        weight /= _length((table - mean) * weight)
    rng = np.random.default_rng([seed, 1])
    projection = rng.standard_normal((len(mean), count), np.float32)
    offset = 0.3 * rng.standard_normal(count, np.float32)
    raw = RandomFeatures(columns, mean, weight, projection, offset, 0 * offset)(sample)[
        :, len(mean) :
    ]
    scale = _RANDOM_WEIGHT / _length(raw - raw.mean(0))
    return RandomFeatures(
        columns, mean, weight, projection * scale, offset * scale, raw.mean(0) * scale
    )


def fit_ridge(features: RandomFeatures, examples: Examples) -> Ridge:
    """Fits once on the training examples, and once without each disjoint held-out set."""
    inputs, share, truth, concepts, train, held_out = examples
    size, labels = len(features.mean) + len(features.offset), truth.shape[1]
    fits = [train & ~mask for mask in held_out] + [train]
    teachers = [_Teacher(truth, concepts, fit) for fit in fits]

    def blocks(mask: Mask) -> Iterator[tuple[np.ndarray, Matrix]]:
        places = np.flatnonzero(mask[share])
        for part in np.array_split(places, len(places) // _BLOCK + 1):
            yield share[part], features(inputs.take(part))

    grams = np.zeros((len(fits), size, size), np.float32)
    products = np.zeros((len(fits), size, 2 * labels), np.float32)
    scored = np.any(held_out, axis=0)
    for part in [*held_out, ~scored]:
        for rows, x in blocks(part & train):
            gram = x.T @ x
            for k, fit in enumerate(fits):
                if fit[rows].all():
                    grams[k] += gram
                    products[k] += x.T @ teachers[k].targets(rows)
    grams, products = sum_over_hosts(grams), sum_over_hosts(products)
    kernels = [_solve(*sides, _PENALTY) for sides in zip(grams, products, strict=True)]

    scores = np.zeros((scored.sum(), 2 * labels), np.float32)
    places = np.cumsum(scored) - 1
    for mask, kernel in zip(held_out, kernels, strict=False):
        for rows, x in blocks(mask):
            scores[places[rows]] = x @ kernel
    halves = (np.stack(np.split(both, 2, 1)) for both in (kernels[-1], sum_over_hosts(scores)))
    return Ridge(features, *halves)


class _Teacher:
    """Ridge regression from concepts to centred labels, in which an unknown label is its mean."""

    def __init__(self, truth: np.ndarray, concepts: sparse.csr_array | None, fit: Mask) -> None:
        self._truth, self._concepts = truth, concepts
        self._shares = (truth[fit] > 0).sum(0) / np.maximum((truth[fit] >= 0).sum(0), 1)
        if concepts is not None:
            rows = np.flatnonzero(fit & (np.diff(concepts.indptr) > 0))
            z, y = concepts[rows], self._centred(rows)
            self._mean = z.sum(0) / np.float32(max(len(rows), 1))
            gram = (z.T @ z).toarray() - len(rows) * np.outer(self._mean, self._mean)
            products = z.T @ y - np.outer(self._mean, y.sum(0))
            self._kernel = _solve(gram, products, _TEACHER_PENALTY)

    def _centred(self, rows: np.ndarray) -> Matrix:
        truth = self._truth[rows]
        return (truth - self._shares.astype(np.float32)) * (truth >= 0)

    def targets(self, rows: np.ndarray) -> Matrix:
        """The centred labels, then the soft ones; a stay without concepts keeps its labels."""
        soft = y = self._centred(rows)
        if self._concepts is not None:
            z = self._concepts[rows]
            taught = z @ self._kernel - self._mean @ self._kernel
            soft = np.where(np.diff(z.indptr)[:, None] > 0, taught, y)
        return np.hstack([y, soft])


def _solve(gram: Matrix, products: Matrix, penalty: float) -> Matrix:
    """(gram + penalty I)^-1 products, which overwrites the symmetric `gram`."""
    gram[np.diag_indices_from(gram)] += penalty
    factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, products, check_finite=False).astype(np.float32)


def _length(x: Matrix) -> np.float32:
    """The root-mean-square length of a row, or 1 if all are zero."""
    return np.float32(np.sqrt(np.square(x).sum(1).mean()) or 1)
