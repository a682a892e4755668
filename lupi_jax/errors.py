"""The ways in which a run stops short, and helpers that word them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the place and the cause."""


class Interrupted(KeyboardInterrupt):
    """The run was asked to stop, by the signal with this number."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" for the closest of `known`, or "" if none is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{module} is not installed. In the lupi_jax checkout, run: pip install ".[{extra}]"'
        ) from error
