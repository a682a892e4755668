"""Ridge regression on random features, to the labels and to a teacher that reads the concepts.

On few stays this closed form is as good as a network, and errs differently. The teacher's soft
labels are a linear function of the concepts, so regressing on them is the same as predicting every
concept from physiology and handing the predictions to the teacher.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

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
Rows = Int[np.ndarray, "rows"]
Targets = Callable[[int, Rows], Matrix]
"""(a fit's number, examples) -> what that fit regresses on."""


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
    scored = np.any(held_out, axis=0)
    fits = [train & ~mask for mask in held_out] + [train]
    parts = [train & mask for mask in [*held_out, ~scored]]

    def blocks(*masks: Mask) -> Iterator[tuple[Rows, Matrix]]:
        for places in _blocks(mask[share] for mask in masks):
            yield share[places], features(inputs.take(places))

    targets = _targets(truth, concepts, fits, parts)
    equations = _normal_equations(blocks(*parts), fits, targets)
    kernels = [_solve(sum_over_hosts(xx), sum_over_hosts(xy), _PENALTY) for xx, xy in equations]

    scores = np.zeros((scored.sum(), 2 * truth.shape[1]), np.float32)
    places = np.cumsum(scored) - 1
    for mask, kernel in zip(held_out, kernels, strict=False):
        for rows, x in blocks(mask):
            scores[places[rows]] = x @ kernel
    halves = (np.stack(np.split(both, 2, 1)) for both in (kernels[-1], sum_over_hosts(scores)))
    return Ridge(features, *halves)


def _targets(
    truth: np.ndarray, concepts: sparse.csr_array | None, fits: list[Mask], parts: list[Mask]
) -> Targets:
    """Each fit's centred labels, then a teacher's soft ones: a ridge from concepts to those labels.

    An unknown label is its mean, and a stay without concepts keeps its own labels.
    """
    shares = [(truth[fit] > 0).sum(0) / np.maximum((truth[fit] >= 0).sum(0), 1) for fit in fits]

    def centred(k: int, rows: Rows) -> Matrix:
        return (truth[rows] - shares[k].astype(np.float32)) * (truth[rows] >= 0)

    if concepts is None:
        return lambda k, rows: np.tile(centred(k, rows), 2)

    has_any, teachers = np.diff(concepts.indptr) > 0, []
    # A sparse product takes the square of a stay's concepts, and notes give hundreds.
    dense = ((rows, concepts[rows].toarray()) for rows in _blocks(parts))
    for k, (gram, products) in enumerate(_normal_equations(dense, fits, centred)):
        rows = np.flatnonzero(fits[k] & has_any)
        count = np.float32(max(len(rows), 1))
        mean, level = concepts[rows].sum(0) / count, centred(k, rows).sum(0) / count
        gram -= np.outer(count * mean, mean)
        kernel = _solve(gram, products - np.outer(count * mean, level), _TEACHER_PENALTY)
        teachers.append((kernel, level - mean @ kernel))

    def both(k: int, rows: Rows) -> Matrix:
        y, (kernel, bias) = centred(k, rows), teachers[k]
        return np.hstack([y, np.where(has_any[rows, None], concepts[rows] @ kernel + bias, y)])

    return both


def _blocks(masks: Iterable[Mask]) -> Iterator[Rows]:
    """The places that each mask marks, in at least one block."""
    for mask in masks:
        yield from np.array_split(np.flatnonzero(mask), mask.sum() // _BLOCK + 1)


def _normal_equations(
    blocks: Iterable[tuple[Rows, Matrix]], fits: list[Mask], targets: Targets
) -> list[list[Matrix]]:
    """x'x and x'y over each fit's rows. A block is wholly inside or outside each fit."""
    sums: list[list[Any]] = [[0, 0] for _ in fits]
    for rows, x in blocks:
        gram = x.T @ x
        for k, fit in enumerate(fits):
            if fit[rows].all():
                sums[k][0] += gram
                sums[k][1] += x.T @ targets(k, rows)
    return sums


def _solve(gram: Matrix, products: Matrix, penalty: float) -> Matrix:
    """(gram + penalty I)^-1 products, which overwrites the symmetric `gram`."""
    gram[np.diag_indices_from(gram)] += penalty
    factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, products, check_finite=False).astype(np.float32)


def _length(x: Matrix) -> np.float32:
    """The root-mean-square length of a row, or 1 if all are zero."""
    return np.float32(np.sqrt(np.square(x).sum(1).mean()) or 1)
