"""The `lupi-jax` program. Each command imports what it needs only when it runs."""

import argparse
import errno
import gc
import io
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lupi_jax.arguments import parse
from lupi_jax.errors import InputError, Interrupted
from lupi_jax.settings.config import METHODS, Config, replace
from lupi_jax.settings.files import configure

if TYPE_CHECKING:
    from lupi_jax.model.model import Model

log = logging.getLogger("lupi_jax")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command. The status is 2 for bad input, 1 for a failed read or write, else 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a label's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports and tracing make lasting objects. Scanning them all takes a tenth of a short command.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it also raises.
    before = signal.signal(signal.SIGTERM, _stop)
    try:
        args = parse(sys.argv[1:] if argv is None else argv)
        _RUN[args.command](args)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        advice = " Free some space and run again." if error.errno == errno.ENOSPC else ""
        print(f"Error: {error}.{advice} What was saved before is intact.", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("\nStopped. Run the same command again to go on.", file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, Interrupted) else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True
    return 0


def _stop(number: int, _frame: object) -> None:
    raise Interrupted(number)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _start_jax() -> None:
    from lupi_jax.training.devices import cache_compilations

    cache_compilations()


def _start_training(args: argparse.Namespace) -> Config:
    """The config, once any other hosts have been joined."""
    config = configure(args.config, args.overrides)
    if not (args.config or args.overrides):
        raise InputError("Name a config, as in: --config mimic. For the options, see --help.")
    if args.cluster not in (None, "slurm", "tpu", "gke"):
        raise InputError(f"--cluster takes slurm, tpu or gke, not {args.cluster!r}.")
    explicit = _given(args, "coordinator", "num_processes", "process_id")
    if explicit and not args.cluster and len(explicit) < 3:
        raise InputError("--coordinator, --num-processes and --process-id go together.")
    _start_jax()
    from lupi_jax.training import devices, tensorboard

    tensorboard.import_writer_alone()
    if args.cluster or explicit:
        devices.use_cpu_cores(config.training.devices)
        devices.join_cluster(args.cluster, args.coordinator, args.num_processes, args.process_id)
        if not devices.is_primary():
            log.setLevel(logging.ERROR)
    return config


def _show(summary: str, config: Config | None = None, command: str = "") -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    print(f"\n{summary}")
    if config and config.data.source == "mimic3" and not config.data.root:
        program = "python run.py" if sys.argv[0].endswith("run.py") else "lupi-jax"
        print(
            "\nThis run used a SIMULATED database. For real data:\n"
            f"  {program} {command} --config.data.root=/path/to/mimic-iii"
        )


def _model_and_cohort(args: argparse.Namespace, config: Config) -> tuple["Model", Path]:
    """The model, and the folder of --data. A raw database is prepared as the model needs it."""
    for name in args.overrides:
        if name != "data.source" and not name.startswith(("prepare.", "text.")):
            raise InputError(f"{args.command} follows the trained model, so {name} cannot be set.")
    _start_jax()
    from lupi_jax.model.folder import load
    from lupi_jax.tables import find_table

    model = load(args.workdir)
    if config.data.source == "cohort" or (args.data.is_dir() and find_table(args.data, "stays")):
        return model, args.data
    from lupi_jax.commands.inputs import cohort_folder

    changes = {"data.root": args.data, "data.window_hours": model.features.hours}
    if args.command == "predict" and not config.prepare.meds_labels:
        changes |= {"prepare.labels": "none", "prepare.label_table": ""}
    return model, cohort_folder(replace(config, changes))


def _sources(args: argparse.Namespace, config: Config, cohort: Path) -> list[Path]:
    """The files and folders that the options name as inputs, other than a cohort folder."""
    prepare = config.prepare
    named = [config.text.terms, prepare.label_table, prepare.variables, prepare.notes_root]
    return [Path(name) for name in named if name] + [args.data] * (args.data != cohort)


def _train(args: argparse.Namespace) -> None:
    config = _start_training(args)
    from lupi_jax.commands.train import train
    from lupi_jax.evaluation.metrics import format_metrics

    _show(format_metrics(train(config, args.workdir)), config, f"--config {args.config or 'mimic'}")


def _compare(args: argparse.Namespace) -> None:
    config = _start_training(args)
    from lupi_jax.commands.compare import compare
    from lupi_jax.evaluation.findings import summary

    options = _given(args, "methods", "fractions", "folds", "draws")
    if args.methods == ["all"]:
        options["methods"] = METHODS
    if args.seeds is not None:
        try:
            seeds = [int(seed) for seed in args.seeds.split(",") if seed]
        except ValueError:
            raise InputError(f"--seeds takes a count or a list, not {args.seeds!r}.") from None
        is_count = seeds and "," not in args.seeds and seeds[0] > 0
        options["seeds"] = range(config.seed, config.seed + seeds[0]) if is_count else seeds
    result = compare(config, args.workdir, **options)
    _show(summary(result), config, f"compare --config {args.config or 'mimic'}")


def _prepare(args: argparse.Namespace) -> None:
    config = configure(args.config, args.overrides)
    from lupi_jax.data.sources import prepare

    prepare(config.data, config.prepare, args.out)
    _show(f"The cohort is in {args.out}", config, f"prepare --config {args.config} --out DIR")


def _predict(args: argparse.Namespace) -> None:
    config = configure(args.config, args.overrides)
    model, data = _model_and_cohort(args, config)
    from lupi_jax.commands.outputs import check_output
    from lupi_jax.commands.predict import predict

    check_output(args.out, workdir=args.workdir, cohort=data, sources=_sources(args, config, data))
    predict(model, data, args.out, **_given(args, "explain", "trust"))


def _evaluate(args: argparse.Namespace) -> None:
    model, data = _model_and_cohort(args, configure(args.config, args.overrides))
    from lupi_jax.commands.evaluate import evaluate
    from lupi_jax.evaluation.metrics import format_metrics

    result = evaluate(args.workdir, data, args.out, model=model, **_given(args, "trust"))
    _show(format_metrics(result))


def _adapt(args: argparse.Namespace) -> None:
    config = configure(args.config, args.overrides)
    model, data = _model_and_cohort(args, config)
    from lupi_jax.commands.adapt import adapt
    from lupi_jax.evaluation.metrics import format_metrics

    result = adapt(args.workdir, data, args.out, config, model=model, **_given(args, "trust"))
    _show(format_metrics(result))


def _embed(args: argparse.Namespace) -> None:
    config = configure(args.config, args.overrides)
    _start_jax()
    from lupi_jax.commands.embed import embed
    from lupi_jax.commands.inputs import cohort_folder
    from lupi_jax.commands.outputs import check_output

    data = cohort_folder(replace(config, {"data.root": args.data}))
    check_output(args.out, cohort=data, sources=_sources(args, config, data))
    embed(config, data, args.out)


def _export(args: argparse.Namespace) -> None:
    from lupi_jax.commands.outputs import check_output
    from lupi_jax.model.export import description_of, export
    from lupi_jax.model.folder import load

    model = load(args.workdir)
    check_output(args.out, workdir=args.workdir)
    check_output(description_of(args.out), workdir=args.workdir)
    _show(f"Wrote {args.out}, and the names of its inputs and outputs to {export(model, args.out)}")


def _settings(_: argparse.Namespace) -> None:
    from lupi_jax.settings.reference import reference

    print(reference(), end="")


_RUN = {
    "train": _train,
    "compare": _compare,
    "prepare": _prepare,
    "predict": _predict,
    "evaluate": _evaluate,
    "adapt": _adapt,
    "embed": _embed,
    "export": _export,
    "settings": _settings,
}
