"""The one train loop. It knows losses and batches, and nothing of models or files' contents."""

import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt32
from tqdm import tqdm

from lupi_jax.errors import InputError, Interrupted
from lupi_jax.training import checkpoints, interrupts, table
from lupi_jax.training.batches import Batch, Plan
from lupi_jax.training.devices import BY_MEMBER_AND_SLOT, Layout, fetch, sum_over_hosts
from lupi_jax.training.step import Loss, Schedule, State, compile_steps, optimiser

log = logging.getLogger(__name__)

STAGES = 10
"""How often a run is scored on held-out examples, and the points of its curves."""

# A call costs as much as a small step or two, and a signal must wait for its end.
_CALL_STEPS = 64
_CALL_WORK = 1 << 34  # A device's slots times a member's weights.
_CALL_BYTES = 32 << 20  # Sent by each host.


@dataclass(frozen=True)
class Job:
    """One ensemble to train.

    Attributes:
        params: The starting weights of each member.
        constants: What the loss reads and does not train.
        plan: Which examples each step reads.
        examples: (example numbers, their seeds) -> the data that the loss reads. The loop asks only
            for examples in this host's lanes, and for -1, which may return anything finite.
        schedule: The optimiser's numbers.
        score: Each member's weights -> a held-out score, higher being better, or None.
        report: Is given the step and the curves' new point as each stage ends.
        dtype: What the loss rounds the operands of its products to, which gradients may be too.
        table: What any `Rows` in `examples` are rows of: arrays from `table.zeros`, of one shape on
            every host. Jobs that train at once share it.
    """

    params: list[Any]
    constants: Any
    plan: Plan
    examples: Callable[[Int[np.ndarray, "..."], UInt32[np.ndarray, "..."]], Any]
    schedule: Schedule
    score: Callable[[list[Any]], float | None] = lambda _: None
    report: Callable[[int, dict[str, float]], None] = lambda _step, _point: None
    dtype: str | None = None
    table: Any = None


class Trained(NamedTuple):
    """Each member's weights at the best-scoring stage, and each stage's epoch, terms and score."""

    params: list[Any]
    curves: list[dict[str, float]]


class Saving(NamedTuple):
    """Where checkpoints go, how often, and whether the last step is saved too."""

    folder: Path
    seconds: float
    final: bool = True


def train(
    loss: Loss, jobs: Sequence[Job], layout: Layout, saving: Saving | None = None, name: str = ""
) -> list[Trained]:
    """Trains jobs of equal shapes and steps at once, resuming from a checkpoint if there is one.

    Raises:
        InputError: If the loss stops being finite, or the checkpoint is damaged.
        Interrupted: On Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    total = jobs[0].schedule.steps
    run = _Run(jobs, layout, saving)
    take_steps = Stepper(loss, jobs, layout)
    ends = {-(-total * stage // STAGES) for stage in range(1, STAGES + 1)}
    calls = take_steps.calls(run.step, sorted(ends))
    bar = tqdm(
        desc=name,
        total=total,
        initial=run.step,
        unit="step",
        mininterval=0.2 if sys.stderr.isatty() else 10,
        disable=jax.process_index() > 0 or not log.isEnabledFor(logging.INFO),
    )
    with bar, interrupts.deferred() as signals:
        upcoming = next(calls, None)
        while upcoming is not None:
            batches, count = upcoming
            run.state, sums = take_steps(run.state, batches, count)
            upcoming = next(calls, None)  # Prefetched while the devices work.
            run.record(fetch(sums), count)
            if run.step in ends:
                run.end_stage()
            bar.update(count)
            stop, due = sum_over_hosts(np.array([len(signals), run.checkpoint_due()]))
            if stop or due:
                run.save()
            if stop:
                raise Interrupted(signals[0] if signals else signal.SIGTERM)
    return [Trained(run.members(run.best, j), curves) for j, curves in enumerate(run.curves)]


class Stepper:
    """The compiled steps, with the jobs' constants, schedules and table on the devices."""

    def __init__(self, loss: Loss, jobs: Sequence[Job], layout: Layout) -> None:
        self._jobs, self._layout = jobs, layout
        self._take_steps = compile_steps(loss, layout, jobs[0].dtype)
        fixed = [
            (job.constants, Schedule(*map(np.float32, job.schedule)))
            for job in jobs
            for _ in job.params
        ]
        self._fixed = layout.put(_stack(fixed))
        self._table = table.keep_on_devices(jobs[0].table, layout)  # None if it must be streamed.

    def __call__(self, state: State, batches: Batch, count: int) -> tuple[State, dict[str, Any]]:
        """Takes the first `count` steps of `batches`, consuming `state`. It does not wait."""
        return self._take_steps(state, *self._fixed, self._table, batches, np.int32(count))

    def calls(self, start: int, ends: Sequence[int]) -> Iterator[tuple[Batch, int]]:
        """Each call's batches, always of one shape, and how many of its steps to take."""
        one = self.load(range(1), 1)
        sent = sum(x.nbytes for x in jax.tree.leaves(one)) // jax.process_count()
        weights = sum(x.size for x in jax.tree.leaves(self._jobs[0].params[0]))
        work = weights * one.valid.size // self._layout.mesh.size
        size = max(min(_CALL_STEPS, _CALL_WORK // work, _CALL_BYTES // sent), 1)
        for end in ends:
            while start < end:
                count = min(size, end - start)
                yield self.load(range(start, start + count), size), count
                start += count

    def load(self, steps: range, size: int) -> Batch:
        """These steps' batches on the devices, followed by empty ones up to `size`."""
        parts = []
        for job in self._jobs:
            examples, seeds = job.plan.slots(steps, self._layout.local_lanes(job.plan.lanes))
            data = job.examples(examples, seeds)
            data = table.look_up(data, job.table) if self._table is None else data
            parts.append(Batch(data, examples >= 0, seeds))

        def join(*each: np.ndarray) -> np.ndarray:
            out = table.zeros((sum(map(len, each)), size, *each[0].shape[2:]), each[0].dtype)
            np.concatenate(each, out=out[:, : len(steps)])
            return out

        return self._layout.put(jax.tree.map(join, *parts), BY_MEMBER_AND_SLOT)


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def initial_state(params: Any) -> State:
    """The host state at step 0, for weights that have a leading axis of members."""
    shapes = jax.eval_shape(jax.vmap(optimiser(Schedule(1, 0, 0)).init), params)
    return State(params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


class _Run:
    """Everything that changes as training goes, which is also what a checkpoint holds."""

    def __init__(self, jobs: Sequence[Job], layout: Layout, saving: Saving | None) -> None:
        self.jobs, self.saving, self.saved_at = jobs, saving, time.monotonic()
        self.best = _stack([params for job in jobs for params in job.params])
        state = initial_state(jax.tree.map(np.copy, self.best))
        self.step = self.stage_start = 0
        self.sums: dict[str, list[float]] = {}
        self.curves: list[list[dict[str, float]]] = [[] for _ in jobs]
        if saving and (found := checkpoints.restore(saving.folder, (state, self.best))):
            (state, best), progress = found
            self.best = jax.tree.map(np.copy, best)
            self.step, self.stage_start = progress["step"], progress["stage_start"]
            self.sums, self.curves = progress["sums"], progress["curves"]
            log.info("Resuming from step %d.", self.step)
        self.state = layout.put(state)

    def _rows(self, job: int) -> slice:
        members = len(self.jobs[0].params)
        return slice(job * members, (job + 1) * members)

    def members(self, stacked: Any, job: int) -> list[Any]:
        rows = self._rows(job)
        return [jax.tree.map(lambda x, m=m: x[m], stacked) for m in range(rows.start, rows.stop)]

    def record(self, sums: dict[str, np.ndarray], count: int) -> None:
        self.step += count
        self._require_finite(sums)
        for term, by_member in sums.items():
            by_job = by_member.astype(float).reshape(len(self.jobs), -1).mean(1)
            self.sums[term] = (by_job + self.sums.get(term, 0)).tolist()

    def end_stage(self) -> None:
        params = fetch(self.state.params)
        self._require_finite(params)
        for j, (job, curves) in enumerate(zip(self.jobs, self.curves, strict=True)):
            terms = {k: sums[j] / (self.step - self.stage_start) for k, sums in self.sums.items()}
            point = {"epoch": self.step / job.plan.steps_per_epoch, "loss": sum(terms.values())}
            score = job.score(self.members(params, j))
            if score is None or all(score >= p.get("validation", score) for p in curves):
                for best, new in zip(*map(jax.tree.leaves, (self.best, params)), strict=True):
                    best[self._rows(j)] = new[self._rows(j)]
            curves.append(point | terms | ({} if score is None else {"validation": score}))
            job.report(self.step, curves[-1])
        self.sums, self.stage_start = {}, self.step

    def checkpoint_due(self) -> bool:
        if self.saving is None:
            return False
        if self.step == self.jobs[0].schedule.steps:
            return self.saving.final
        return time.monotonic() - self.saved_at >= self.saving.seconds

    def save(self) -> None:
        if self.saving is None:
            return
        state = fetch(self.state)
        self._require_finite(state)
        progress: dict[str, Any] = {"step": self.step, "stage_start": self.stage_start}
        progress |= {"sums": self.sums, "curves": self.curves}
        checkpoints.save(self.saving.folder, self.step, (state, self.best), progress)
        self.saved_at = time.monotonic()

    def _require_finite(self, tree: Any) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            raise InputError(
                f"The loss became NaN or infinite by step {self.step}; nothing from then on was "
                "saved. Lower training.learning_rate or the weights under loss."
            )
