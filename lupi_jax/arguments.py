"""The command line's commands and options. Nothing heavy is imported, so `--help` is instant."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from lupi_jax import __version__
from lupi_jax.errors import InputError, suggest
from lupi_jax.settings.config import COMPARED, METHODS, options

_TRAINS = ("config", "workdir", "cluster", "coordinator", "num-processes", "process-id")
COMMANDS: dict[str, tuple[str, Sequence[str], Sequence[str]]] = {
    "train": ("prepare if needed, train or resume, evaluate, report (the default)", (), _TRAINS),
    "prepare": ("turn a raw database into a cohort folder", ("config", "out"), ("workdir",)),
    "predict": (
        "write each label's probability for each stay",
        ("workdir", "data", "out"),
        ("explain", "trust", "config"),
    ),
    "evaluate": (
        "score a trained model on another cohort",
        ("workdir", "data"),
        ("out", "trust", "config"),
    ),
    "compare": (
        "run several methods on the same splits, with intervals",
        (),
        (*_TRAINS, "methods", "seeds", "fractions", "folds", "draws"),
    ),
    "adapt": (
        "add new labels to a trained model from a few cases",
        ("workdir", "data", "out"),
        ("trust", "config"),
    ),
    "embed": ("learn concept vectors from any corpus", ("data", "out"), ("config",)),
    "export": ("write a trained model as a jax.export artefact", ("workdir", "out"), ()),
    "settings": ("list every setting with its default", (), ()),
}
"""Each command's purpose, required options and other options."""


def _list_of(kind: Callable[[str], Any]) -> Callable[[str], list]:
    def comma_separated_list(text: str) -> list:
        return [kind(item.strip()) for item in text.split(",") if item.strip()]

    return comma_separated_list


_OPTIONS: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "config": ("FILE", str, "a config file, or the name of a packaged one, such as mimic"),
    "workdir": ("DIR", Path, "the folder of the run and its model"),
    "data": ("DIR", Path, "a cohort folder, or the raw database that --config describes"),
    "out": ("PATH", Path, "where to write"),
    "explain": ("N", int, "add each stay's N top retrieved concepts"),
    "trust": ("A,B", _list_of(str), "accept these variables although their scale seems off"),
    "methods": (
        "A,B",
        _list_of(str),
        f"default {','.join(COMPARED)}; or all: {', '.join(METHODS)}",
    ),
    "seeds": ("N|A,B", str, "how many seeds, counting from the config's, or a list of seeds"),
    "fractions": ("A,B", _list_of(float), "shares of the training patients, for learning curves"),
    "folds": ("K", int, "cross-validate a cohort that has no split or fold column"),
    "draws": ("N", int, "bootstrap resamples (default 1000)"),
    "cluster": ("slurm|tpu|gke", str, "run on several hosts, as this cluster manager lists them"),
    "coordinator": ("HOST:PORT", str, "run on several hosts: the address of host 0"),
    "num-processes": ("N", int, "with --coordinator, the number of hosts"),
    "process-id": ("I", int, "with --coordinator, this host's number, from 0"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The `command`, its options (None where not given), and `overrides` of the config by name."""
    words, overrides = _take_overrides(argv)
    command = _take_command(words)
    purpose, required, optional = COMMANDS[command or "train"]
    listing = "\n".join(f"  {name:<10}{about[0]}" for name, about in COMMANDS.items())
    parser = _Parser(
        prog=f"lupi-jax {command or '[COMMAND]'}",
        description=purpose if command else f"Train with notes, predict without.\n\n{listing}",
        epilog="Change any setting with --config.NAME=VALUE, as in --config.data.root=DIR.\n"
        "`python run.py` is the same program.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"lupi-jax {__version__}")
    known = [f"--{name}" for name in (*required, *optional)]
    for flag in known:
        metavar, kind, about = _OPTIONS[flag[2:]]
        parser.add_argument(flag, metavar=metavar, type=kind, help=about)
    args, stray = parser.parse_known_args(words)
    if stray:
        raise InputError(_explain_stray(stray[0].partition("=")[0], command or "train", known))
    if missing := [f"--{name}" for name in required if getattr(args, name) is None]:
        parser.error(f"{command} needs {' and '.join(missing)}")
    if overrides and "--config" not in known:
        raise InputError(f"{command} takes no --config settings.")
    args.command, args.overrides = command or "train", overrides
    return args


def _take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.NAME=VALUE` and `--config.NAME VALUE` from the other words."""
    words, overrides, rest = [], {}, iter(argv)
    for word in rest:
        if not word.startswith("--config."):
            words.append(word)
            continue
        name, equals, value = word.removeprefix("--config.").partition("=")
        if not equals and (value := next(rest, "--")).startswith("--"):
            raise InputError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[name] = value
    return words, overrides


def _take_command(words: list[str]) -> str | None:
    """Removes and returns the first word that is neither an option nor an option's value."""
    for place, word in enumerate(words):
        is_value = place > 0 and words[place - 1].startswith("-") and "=" not in words[place - 1]
        if not word.startswith("-") and not is_value:
            if word not in COMMANDS:
                hint = suggest(word, COMMANDS)
                hint = f" Did you mean --config {word}?" if word.endswith(".py") else hint
                raise InputError(
                    f"{word!r} is not a command.{hint} The commands are: {', '.join(COMMANDS)}."
                )
            return words.pop(place)
    return None


def _explain_stray(word: str, command: str, known: list[str]) -> str:
    if word == "--flagfile":
        return "Flag files are not supported. Type the options, or put them in a config file."
    settings = [f"--config.{name}" for name, _ in options()]
    same_name = [
        flag for flag in settings if flag.endswith("." + word.lstrip("-").replace("-", "_"))
    ]
    hint = f" Did you mean {same_name[0]}?" if same_name else suggest(word, known + settings)
    return f"{command} does not take {word}.{hint} See: lupi-jax {command} --help"
