"""How time and memory grow with the vocabulary, on simulated cohorts. It has no peer."""

import tempfile
from pathlib import Path

from benchmarks.harness import Row, command, interleaved, seconds
from benchmarks.simulated import simulated_cohort
from benchmarks.suites.step import Ours, load
from lupi_jax.fitting.embedding import cooccurrence_vectors

SIZES = (928, 14_256, 100_000)


def run(quick):
    for size in SIZES[:2] if quick else SIZES:
        dataset = load(simulated_cohort(3000 if quick else 12_000, concepts=size))
        ours = Ours(dataset, {"model.embedding_start": "random"}, steps=4)
        count = len(dataset.concepts.names)
        ours()
        step = interleaved({"ours": ours}, 5)["ours"] / ours.steps
        note = f"{1e6 * step / count:.2f} µs a concept"
        yield Row("vocabulary", f"training step, {size:,} concepts", None, step, None, note)

        def embed(present=dataset.concepts.present[:2560], config=ours.config):
            cooccurrence_vectors(present, 128, config)

        whole = seconds(embed)
        note = f"{1e3 * whole / count:.2f} ms a concept, compiling included"
        yield Row("vocabulary", f"Eq. 2, 400 steps, {size:,} concepts", None, whole, None, note)

    if not quick:
        with tempfile.TemporaryDirectory() as scratch:
            wall, peak = command(
                f"--config.data.root={simulated_cohort(50_000, concepts=100_000)}",
                "--config.data.min_concept_stays=1",
                "--config.training.epochs=1",
                f"--config.model.precision={ours.config.model.precision}",  # That of a whole run.
                f"--workdir={scratch}/run",
                cache=Path(scratch),
            )
        case = "train, 1 epoch, 100,000 concepts, 50,000 stays"
        yield Row("vocabulary", case, None, wall, None, f"peak {peak:.2f} GB")
