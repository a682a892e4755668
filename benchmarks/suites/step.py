"""A whole training step of the default method: noise, four loss terms, clipping and AdamW.

Each side's data is already on its device; ours also looks up each batch's rows. Data is simulated.
"""

import contextlib
import functools
import itertools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from benchmarks.harness import Row, interleaved, seconds
from benchmarks.simulated import simulated_cohort
from benchmarks.suites import step_flax
from lupi_jax.commands.inputs import training_cohort
from lupi_jax.data.splits import split_cohort
from lupi_jax.errors import import_extra
from lupi_jax.fitting.dataset import Dataset
from lupi_jax.fitting.networks import LONG_RUN, NetworkRun, jobs
from lupi_jax.methods.base import Objective
from lupi_jax.nn import products
from lupi_jax.settings.config import Config, replace
from lupi_jax.threads import cores
from lupi_jax.training import loop
from lupi_jax.training.batches import Batch
from lupi_jax.training.devices import Layout
from lupi_jax.training.table import look_up
from lupi_jax.xla import compiler_options, product_library

SIZES = {"default": {}, "paper": {"model.units": 128, "model.hours_per_step": 1}}
SIZES["float32, paper"] = SIZES["paper"] | {"model.precision": "float32"}
CASE_BYTES = 7 << 30  # An estimate of a case's GPU memory, with all its peers.
QUIET = {"model.dropout": 0, "model.variable_dropout": 0, "model.mixup": False}
QUIET |= {"loss.concept_dropout": 0}


@functools.lru_cache(1)
def load(folder):
    config = replace(Config(), {"data.root": folder, "data.min_concept_stays": 1})
    cohort = training_cohort(config)
    return Dataset(cohort, split_cohort(cohort, config.data), config)


class Ours:
    """The train loop's steps: of one member with its batch split over every device, unless told."""

    def __init__(self, dataset, changes, steps=None):
        # As in any long run, the precision is then the faster one for this machine.
        defaults = {"training.members": 1, "training.epochs": LONG_RUN}
        self.run = NetworkRun(dataset, replace(Config(), defaults | changes))
        self.config = self.run.config
        # The train loop takes 64 small steps in a call. Fewer large ones keep the suite short.
        self.steps = steps or max(16, 4096 // self.config.training.batch_size)
        self.layout = Layout.of(self.config.training.members)
        [self.job] = jobs([self.run], self.layout)
        objective = Objective(self.run.method, self.config.model, self.config.loss)
        self.stepper = loop.Stepper(objective, [self.job], self.layout)
        self.batches = self.stepper.load(range(self.steps), self.steps)
        stacked = jax.tree.map(lambda *members: np.stack(members), *self.job.params)
        self.state = self.layout.put(loop.initial_state(stacked))

    def __call__(self):
        self.state, terms = self.stepper(self.state, self.batches, self.steps)
        jax.block_until_ready(terms)

    def for_peers(self):
        """The weights, the priors and one full batch, without the padding that only we need."""
        labels, concepts = (np.count_nonzero(shares) for shares in self.run.priors)
        p, size = self.job.params[0], self.config.training.batch_size
        p = p | {
            "embedding": p["embedding"][:concepts],
            "concept_bias": p["concept_bias"][:concepts],
        }
        p["head"] = {name: x[..., :labels] for name, x in p["head"].items()}
        stays = self.full_batch(size).data
        batch = stays.inputs._asdict() | {"sequence": stays.inputs.sequence.astype(np.float32)}
        batch |= {"concepts": stays.concepts[:, :concepts], "labels": stays.truth[:, :labels]}
        batch = {k: v if k == "lengths" else v.astype(np.float32) for k, v in batch.items()}
        return p, self.run.priors.concepts[:concepts], batch

    def full_batch(self, size):
        seeds = np.random.default_rng(0).integers(2**32, size=size, dtype=np.uint32)
        stays = look_up(self.job.examples(np.arange(size), seeds), self.job.table)
        return Batch(stays, np.ones(size, bool), seeds)

    def quiet_loss_and_gradient_norm(self):
        quiet = replace(self.config, QUIET)
        objective = Objective(self.run.method, quiet.model, quiet.loss)

        def loss(params, priors, batch):
            return sum(objective(params, priors, batch, lambda x: x).values()).mean()

        batch = self.full_batch(quiet.training.batch_size)
        return step_flax.value_and_norm(loss, self.job.params[0], self.run.priors, batch)

    def flops(self):
        """The matrix products of a step, without padding or the gradient of the data."""
        (p, _, batch), model = self.for_peers(), self.config.model
        cell, mix = p["encoder"]["cell"], p["encoder"]["mix"]
        steps = batch["sequence"].shape[1] // model.hours_per_step
        weights = steps * (2 * cell["input"].size + 3 * cell["hidden"].size)
        weights += 3 * sum(x.size for x in jax.tree.leaves((mix, p["projection"])) if x.ndim == 2)
        weights -= (len(mix["direct"]) - 2 * model.units) * (model.width + model.hidden)
        return (
            2
            * len(batch["lengths"])
            * (weights + 8 * p["embedding"].size + 6 * p["head"]["kernel"].size)
        )


class Peak:
    """Products that keep every device busy. They are timed beside each case: hosts drift."""

    def __init__(self, dtype):
        size, repeats = (512, 50) if jax.default_backend() == "cpu" else (8192, 20)
        layout = Layout.of(jax.local_device_count())
        x = layout.put(np.stack([np.eye(size, dtype=np.float32)] * jax.local_device_count()))

        def chain(x):
            return jax.lax.fori_loop(0, repeats, lambda _, y: products.dot(y, x[0], dtype), x[0])

        spec = x.sharding.spec
        sharded = jax.shard_map(chain, mesh=layout.mesh, in_specs=spec, out_specs=spec)
        run = jax.jit(sharded, compiler_options=compiler_options(cpu=product_library(dtype)))
        self.run = lambda: run(x).block_until_ready()
        self.dtype, self.flops, self.rate = dtype, 2 * size**3 * repeats * len(x), 0

    def __call__(self):
        self.rate = max(self.rate, self.flops / seconds(self.run))

    def share(self, rate):
        """How `rate` compares with the FLOP/s of the fastest call."""
        peak = f"the {self.dtype} matmul peak, {self.rate / 1e9:,.0f} GFLOP/s"
        return f"{rate / self.rate:.0%} of {peak}"


class Case(NamedTuple):
    cell: str
    size: str
    batch: int
    members: int = 1

    def __str__(self):
        each = f", each of {self.members} members" * (self.members > 1)
        return f"{self.cell}, {self.size} size, batch {self.batch}{each}"


def cases(quick):
    batches = (64, 256) if jax.default_backend() == "cpu" else (64, 256, 4096)
    single = list(itertools.product(("gru", "lstm"), ("default", "paper"), batches))
    if 4096 in batches:  # In float32, this LSTM's weights are too large for the Hopper kernel.
        single += [("lstm", "float32, paper", batch) for batch in (64, 4096)]
    if quick:
        single = [("gru", "default", 64), ("gru", "paper", 256), ("lstm", "paper", 256)]
    return [*itertools.starmap(Case, single), Case("gru", "default", 64, 4)]


@functools.lru_cache(1)
def contenders(folder, case, quick):
    """Our steps and each peer's, compiled, once all are seen to give one loss and gradient."""
    from benchmarks.suites import step_torch

    dataset, changes = load(folder), SIZES[case.size] | {"model.cell": case.cell}
    changes |= {"training.batch_size": case.batch, "training.members": case.members}
    ours = Ours(dataset, changes)
    arrays, quiet = ours.for_peers(), replace(ours.config, QUIET)
    expected = ours.quiet_loss_and_gradient_norm()
    for peer in (step_flax, step_torch):
        found = peer.Trainer(quiet, *arrays).loss_and_gradient_norm()
        np.testing.assert_allclose(found, expected, rtol=5e-3, err_msg=peer.__name__)

    peers = {"flax": step_flax.Trainer(ours.config, *arrays)}
    halves = (False, True) if step_torch.HAS_BFLOAT16 else (False,)
    for mode, half in itertools.product(step_torch.MODES[: 1 if quick else None], halves):
        name = f"{mode} {'bf16' if half else 'fp32'}"
        peers[name] = step_torch.Trainer(ours.config, *arrays, mode=mode, half=half)
    runs = {"ours": ours} | {k: functools.partial(v.take, ours.steps) for k, v in peers.items()}
    runs["peak"] = Peak(ours.config.model.operands)
    if products.bfloat16_pays():
        runs["ours in float32"] = Ours(dataset, changes | {"model.precision": "float32"})
        runs["peak in float32"] = Peak("float32")
    interleaved(runs, 2)
    return runs


def compile_case(folder, case, quick):
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Other cases have the other cores.
    contenders(folder, case, quick)


def time_case(folder, case, quick):
    """Each side's seconds for a step, and a note on our share of the peak."""
    runs = contenders(folder, case, quick)
    # The pause lets one side's idle threads stop spinning. An accelerator's times vary less.
    rounds, pause = (15, 0.05) if jax.default_backend() == "cpu" else (7, 0)
    times = interleaved(runs, 2 if quick else rounds, between=lambda: time.sleep(pause))
    ours = runs["ours"]
    each = {name: total / ours.steps for name, total in times.items()}
    flops = case.members * ours.flops()
    note = runs["peak"].share(flops / each["ours"])
    if wide := each.get("ours in float32"):
        share = runs["peak in float32"].share(flops / wide)
        note += f"; in float32 {1e3 * wide / case.members:.2f} ms, {share}"
    return each, note


def time_on_gpu(folder, chosen, quick):
    """A case compiles for minutes, so several do that at once. They are timed one at a time."""
    memory = jax.local_devices()[0].memory_stats()["bytes_limit"]
    for group in itertools.batched(chosen, max(min(cores(), memory // CASE_BYTES), 1)):
        with contextlib.ExitStack() as stack:
            spawn = multiprocessing.get_context("spawn")
            workers = {case: stack.enter_context(ProcessPoolExecutor(1, spawn)) for case in group}
            for compiling in [w.submit(compile_case, folder, c, quick) for c, w in workers.items()]:
                compiling.result()
            for case, worker in workers.items():
                yield worker.submit(time_case, folder, case, quick).result()


def rows(case, each, note, quick):
    mine = each["ours"] / case.members
    yield Row("step", str(case), "torch-fp32", mine, each["eager fp32"], note)
    for peer, modes in ("torch-best", ("eager", "compiled")), ("torch-captured", ("captured",)):
        if best := min((x for x in each if x.startswith(modes)), key=each.get, default=None):
            yield Row("step", str(case), peer, mine, each[best], best + "; none compiled" * quick)
    yield Row("step", str(case), "flax", mine, each["flax"])


def run(quick):
    import_extra("torch", "benchmark")
    chosen = cases(quick)
    folder = simulated_cohort(2 * max(case.batch for case in chosen) + 2000)
    timed = (time_case(folder, case, quick) for case in chosen)
    if jax.default_backend() == "gpu":
        timed = time_on_gpu(folder, chosen, quick)
    for case, result in zip(chosen, timed, strict=True):
        yield from rows(case, *result, quick)
