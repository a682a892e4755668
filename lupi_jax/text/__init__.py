"""Notes to concepts: term matching, negation, sections and mined phrases. Runs offline."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lupi_jax.text.concepts import note_concepts
    from lupi_jax.text.matcher import Matcher, Mention

__all__ = ["Matcher", "Mention", "note_concepts"]
_HOMES = {"Matcher": "matcher", "Mention": "matcher", "note_concepts": "concepts"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
