"""Fits neural methods: the train loop's jobs from datasets, and ensembles from its results."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float32, Int

from lupi_jax.data.concepts import Concepts
from lupi_jax.data.features import Inputs, padded
from lupi_jax.data.hierarchy import families
from lupi_jax.errors import InputError
from lupi_jax.evaluation.metrics import macro_auc
from lupi_jax.fitting import ridge
from lupi_jax.fitting.dataset import VALIDATION, Dataset, HeldOut
from lupi_jax.fitting.embedding import starting_vectors
from lupi_jax.fitting.refining import fit_refinement
from lupi_jax.methods.base import Objective, Params, Priors, Start, Stays
from lupi_jax.methods.neural import NEURAL, resolve
from lupi_jax.model.network import Ensemble
from lupi_jax.nn import hopper
from lupi_jax.nn.cells import CELLS
from lupi_jax.nn.products import bfloat16_pays
from lupi_jax.settings.config import Config, fill_auto
from lupi_jax.training import loop, table
from lupi_jax.training.batches import Plan
from lupi_jax.training.devices import Layout, is_primary, sum_over_hosts
from lupi_jax.training.step import Schedule
from lupi_jax.training.tensorboard import write_point

log = logging.getLogger(__name__)

LONG_RUN = 1000
"""The steps from which a faster step is worth coarser rounding, and code compiled for it alone."""

_LEAST_TABLE_BYTES = 256 << 20  # Cohorts whose inputs are smaller share compiled code.


class NetworkRun:
    """One neural method with one seed on one dataset, ready to train."""

    def __init__(
        self, dataset: Dataset, config: Config, tensorboard: Path | None = None, alone: bool = True
    ) -> None:
        """`alone` says that no other fold will want the same compiled code."""
        self._tensorboard = tensorboard
        self.dataset, self.network = dataset, _network(dataset, config.method)
        self.method = NEURAL[self.network]
        vocabulary = len(dataset.concepts.names) if self.method.privileged else 0
        sizes = len(dataset.split.train), vocabulary, len(dataset.labels)
        config = resolve(config, self.network, *sizes)
        training = config.training
        self._folds = dataset.folds(max(training.folds, training.members), config.seed)
        self._held_out = dataset.held_out(training.members, self._folds)
        self.plan = Plan(self._folds, self._held_out, training.batch_size, config.seed)
        self.steps = training.epochs * self.plan.steps_per_epoch
        cell = config.model.units, CELLS[config.model.cell].gates
        halves = self.steps >= LONG_RUN and (bfloat16_pays() or hopper.needs_bfloat16(*cell))
        self.config = fill_auto(config, {"model.precision": "bfloat16" if halves else "float32"})
        self.concepts = self._concepts() if self.method.privileged else None
        shares = np.zeros(0) if self.concepts is None else self._training_concepts().present.mean(0)
        known = (dataset.truth[dataset.split.train] >= 0).sum(0)
        width = padded(len(shares))
        if self.method.embedding_width:
            width = _odd_sixteens(len(shares) if alone and self.steps >= LONG_RUN else width)
        labels = _pad(dataset.positives / known, padded(len(known)))
        self.priors = Priors(labels, _pad(shares, width))

    @property
    def signature(self) -> tuple:
        """Runs with equal signatures can train at once."""
        shapes = [array.shape for array in (*_no_stays(self.dataset), *self.priors)]
        return (
            self.network,
            self.config.model,
            self.config.loss,
            self.plan.lanes,
            self.steps,
            *shapes,
        )

    def job(self, layout: Layout, inputs: Inputs, start: int) -> loop.Job:
        """Encodes this host's share of the examples to `inputs[start:]`, and draws the weights."""
        dataset, training = self.dataset, self.config.training
        mine = np.isin(self.plan.lane_of, layout.local_lanes(self.plan.lanes))
        self._share = np.flatnonzero(mine)
        # Example 0 stands in for empty slots, even on a host that has none of its own.
        rows, keep = np.append(dataset.rows, dataset.rows[0]), np.append(mine, True)
        room = inputs.take(slice(start, start + keep.sum()))
        self._inputs = dataset.features.encode(dataset.cohort, rows, keep, room)
        self._place = np.full(len(dataset.rows) + 1, len(self._share), np.int32)
        self._place[self._share] = np.arange(len(self._share))
        extra = len(self.priors.labels) - len(dataset.labels)
        self._truth = np.pad(dataset.truth[dataset.rows], ((0, 0), (0, extra)), constant_values=-1)

        embedding = None
        if self.method.embedding_width:
            width = getattr(self.config.model, self.method.embedding_width)
            vectors = starting_vectors(self._training_concepts(), width, self.config)
            embedding = np.pad(vectors, ((0, len(self.priors.concepts) - len(vectors)), (0, 0)))
        rng = np.random.default_rng([self.config.seed, 0])
        begin = Start(rng, self._inputs.take(slice(0)), self.priors, embedding, self.config.model)
        decay = training.weight_decay / math.sqrt(self.steps * len(dataset.labels))
        return loop.Job(
            [self.method.init(begin) for _ in range(training.members)],
            self.priors,
            self.plan,
            lambda examples, _: self._examples(examples, start),
            Schedule(self.steps, training.learning_rate, decay),
            self._score,
            self._report,
            self.config.model.operands,
            inputs,
        )

    def ensemble(self, members: list[Params]) -> Ensemble:
        """These members as a predictor."""
        settings = dataclasses.replace(self.config.model, embeddings="", precision="float32")
        return Ensemble(self.network, settings, members, self.priors)

    def finish(self, members: list[Params]) -> tuple[Ensemble, HeldOut]:
        """The predictor and its held-out logits. The encoded examples are let go."""
        ensemble, held_out = self.ensemble(members), self.held_out(members)
        if self.method.refined and self.config.model.refine and len(held_out.truth) >= 20:
            dataset, related = self.dataset, families(self.dataset.labels)
            related = related if self.config.model.hierarchy else related[:, :0]
            refinement, held_out = fit_refinement(
                held_out, self._ridge(), dataset.positives, related
            )
            ensemble = dataclasses.replace(ensemble, refinement=refinement)
        del self._inputs
        return ensemble, held_out

    def _ridge(self) -> ridge.Ridge:
        """A ridge on the members' folds. It gets concepts if the method has a teacher term."""
        dataset, train, view = self.dataset, self._folds != VALIDATION, None
        if self.concepts and self.method.represent_concepts and self.config.loss.teacher:
            view = ridge.teacher_view(self.concepts.present, train)
        some = np.flatnonzero(train)[:: -(-train.sum() // 4096)]
        sample = dataset.features.encode(dataset.cohort, dataset.rows[some])
        count, sampled = self.config.model.random_features, view if view is None else view[some]
        features = ridge.draw_features(sample, sampled, count, self.config.seed)
        held_out = [self._folds == fold for fold in sorted(set(self._held_out))]
        truth = dataset.truth[dataset.rows]
        examples = ridge.Examples(self._inputs, self._share, truth, view, train, held_out)
        return ridge.fit_ridge(features, examples)

    def held_out(self, members: list[Params]) -> HeldOut:
        """Each held-out example's mean logits over the members that left it out."""
        logits = np.zeros((len(self._folds), len(self.dataset.labels)), np.float32)
        for fold in set(self._held_out):
            mine = self._share[self._folds[self._share] == fold]
            blind = self.ensemble(
                [p for p, f in zip(members, self._held_out, strict=True) if f == fold]
            )
            for part in np.array_split(mine, len(mine) // 1024 + 1):
                present = self._present(part) if self.method.upper_bound else None
                logits[part] = blind.logits(Stays(self._inputs.take(self._place[part]), present))
        scored = np.isin(self._folds, self._held_out)
        logits = _levelled(sum_over_hosts(logits[scored]), self._folds[scored])
        return HeldOut(logits, self.dataset.truth[self.dataset.rows[scored]])

    def _score(self, members: list[Params]) -> float | None:
        logits, truth = self.held_out(members)
        return macro_auc(truth, logits)

    def _report(self, step: int, point: dict[str, float]) -> None:
        if self._tensorboard and is_primary():
            write_point(self._tensorboard, step, point)

    def _examples(self, examples: Int[np.ndarray, "..."], start: int) -> Stays:
        inputs: Any = table.Rows(start + self._place[examples])
        return Stays(inputs, self._present(examples), self._truth[examples])

    def _present(self, examples: Int[np.ndarray, "..."]) -> np.ndarray | None:
        return self.concepts and self.concepts.dense(examples, len(self.priors.concepts))

    def _concepts(self) -> Concepts:
        """The examples' concepts; for `shuffled_pi`, each training stay gets another's."""
        present, names = self.dataset.concepts
        rows = self.dataset.rows.copy()
        if self.network == "shuffled_pi":
            np.random.default_rng(self.config.seed).shuffle(rows[: len(self.dataset.split.train)])
        return Concepts(present[rows], names)

    def _training_concepts(self) -> Concepts:
        assert self.concepts is not None
        return Concepts(self.concepts.present[: len(self.dataset.split.train)], self.concepts.names)


def train_at_once(runs: Sequence[NetworkRun], saving: loop.Saving | None) -> list[loop.Trained]:
    """Trains runs of one signature in one loop."""
    first = runs[0]
    training = first.config.training
    layout = Layout.of(training.members * len(runs), training.devices)
    objective = Objective(first.method, first.config.model, first.config.loss)
    return loop.train(objective, jobs(runs, layout), layout, saving, first.network)


def jobs(runs: Sequence[NetworkRun], layout: Layout) -> list[loop.Job]:
    """The loop's jobs for runs of one signature on one cohort, with their inputs in one table."""
    dataset, lanes = runs[0].dataset, runs[0].plan.lanes
    # Room for the host's share of the whole cohort gives every fold and fraction the same shape.
    most = min(len(layout.local_lanes(lanes)), lanes) * -(-len(dataset.cohort.stay_ids) // lanes)
    like = _no_stays(dataset)
    row_bytes = sum(math.prod(x.shape[1:]) * x.itemsize for x in like)
    rows = max(padded(most + 1), _LEAST_TABLE_BYTES // (len(runs) * row_bytes))
    inputs = Inputs(*(table.zeros((len(runs) * rows, *x.shape[1:]), x.dtype) for x in like))
    return [run.job(layout, inputs, number * rows) for number, run in enumerate(runs)]


def _no_stays(dataset: Dataset) -> Inputs:
    return dataset.features.encode(dataset.cohort, np.arange(0))


def _network(dataset: Dataset, method: str) -> str:
    if not NEURAL[method].privileged or dataset.concepts.names:
        return method
    cause = (
        f"{dataset.cohort.name} has no concept that is frequent among its training stays. Add a "
        "concepts or notes table, or use later hours: --config.data.future_hours=24"
    )
    if method != "lupi":
        raise InputError(f"The method {method} needs privileged information, but {cause}")
    log.warning("Training without privileged information, as no_pi does: %s", cause)
    return "no_pi"


def _levelled(
    logits: Float32[np.ndarray, "examples labels"], folds: Int[np.ndarray, "examples"]
) -> Float32[np.ndarray, "examples labels"]:
    """Gives each sizeable fold the same mean logits.

    A member that lacks a rare label's cases scores their fold low as a whole, which would count
    against it once the folds are pooled.
    """
    out = logits.copy()
    for fold, size in zip(*np.unique(folds, return_counts=True), strict=True):
        if size >= 30:
            out[folds == fold] += logits.mean(0) - logits[folds == fold].mean(0)
    return out


def _odd_sixteens(size: int) -> int:
    """Rounds up to an odd multiple of 16.

    An embedding's gradient reads arrays of stays by concepts down their columns, which a CPU does
    at under half speed when the rows' addresses share cache sets.
    """
    return (size + 15) // 32 * 32 + 16


def _pad(shares: np.ndarray, width: int) -> Float32[np.ndarray, "width"]:
    return np.pad(shares, (0, width - len(shares))).astype(np.float32)
