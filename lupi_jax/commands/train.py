"""`train`: prepares if needed, trains or resumes, evaluates, and writes the report."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lupi_jax.commands import seen
from lupi_jax.commands.inputs import data_digest, training_cohort
from lupi_jax.commands.workdir import Claim, as_begun, default_workdir, locked
from lupi_jax.data.cohort import Tables
from lupi_jax.data.splits import split_cohort
from lupi_jax.evaluation.metrics import metrics
from lupi_jax.evaluation.scored import Scored
from lupi_jax.files import read_json, write_json
from lupi_jax.fitting.dataset import Dataset
from lupi_jax.fitting.runs import Curves, Fitted, fit, plan_run
from lupi_jax.model import folder as model_folder
from lupi_jax.settings.config import freeze
from lupi_jax.training.devices import is_primary, use_cpu_cores
from lupi_jax.training.loop import Saving

log = logging.getLogger(__name__)


def train(
    config: Any, workdir: str | os.PathLike[str] | None = None, cohort: Tables | None = None
) -> dict[str, Any]:
    """Trains the config's method. Run again, it resumes.

    If JAX has not started yet, each CPU core is made a device.

    Args:
        config: From `lupi_jax.default_config()` or a config file, or nested dictionaries.
        workdir: Where the run is kept; by default under runs/.
        cohort: A folder, or data frames by table name, in place of `config.data.root`.

    Returns:
        What metrics.json holds.
    """
    config = freeze(config)
    use_cpu_cores(config.training.devices)
    folder = default_workdir("train", config) if workdir is None else Path(workdir)
    config = as_begun(folder, config)
    claim = Claim(folder, config, {"command": "train"})
    claim.check()
    stays = training_cohort(config, cohort)
    with locked(folder):
        digest = data_digest(stays, config)
        claim.check(digest)
        trained = model_folder.load(folder) if (folder / "model").exists() else None
        if trained and (folder / "report.html").exists() and (folder / "metrics.json").exists():
            log.info("%s holds this run, finished.", folder)
            return read_json(folder / "metrics.json")

        dataset = Dataset(stays, split_cohort(stays, config.data), config)
        sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in dataset.split._asdict().items())
        log.info("Stays: %s. Labels modelled: %d.", sizes, len(dataset.labels))
        log.info("Static features: %s.", ", ".join(dataset.features.statics) or "none")
        run = plan_run(dataset, config, folder / "tensorboard")
        claim.take(digest)
        saving = Saving(folder / "checkpoints", config.training.checkpoint_seconds)
        [fitted] = fit([run], saving)
        if trained:
            fitted = Fitted(trained, fitted.curves, dataset)
        else:
            hashes = seen.hashes(dataset.features, stays, dataset.rows)  # Needs every host.
            if is_primary():
                seen.write(folder, hashes)
                model_folder.save(fitted.model, folder / "model")
        curves = {config.method: fitted.curves} if fitted.curves else {}
        scored, statics = fitted.scored(seed=config.seed), dataset.features.statics
        return write_results(folder, scored, stays.account, statics, curves, fitted.tied_concepts())


def write_results(
    folder: Path,
    scored: Scored,
    account: Mapping[str, Any],
    statics: Sequence[str],
    curves: Mapping[str, Curves] | None = None,
    concepts: Mapping[str, list[str]] | None = None,
) -> dict[str, Any]:
    """Writes one run's metrics.json and report.html, and returns the metrics."""
    from lupi_jax.evaluation.report import write_report  # Slow to import.

    result = metrics(scored)
    if is_primary():
        write_json(folder / "metrics.json", result)
        write_report(
            folder / "report.html",
            runs=[scored],
            result=result,
            account=account,
            curves=curves or {},
            concepts=concepts or {},
            statics=statics,
        )
        log.info("The report is %s", folder / "report.html")
    return result
