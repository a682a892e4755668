"""Learning using privileged information: train with it, predict without it.

The entry points load on first use, so `import lupi_jax.losses` loads JAX and nothing heavier.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lupi_jax.commands.adapt import adapt
    from lupi_jax.commands.compare import compare
    from lupi_jax.commands.evaluate import evaluate
    from lupi_jax.commands.train import train
    from lupi_jax.errors import InputError
    from lupi_jax.model.folder import load
    from lupi_jax.settings.config import default_config
    from lupi_jax.settings.files import load_config

__version__ = "0.5.6"
__all__ = [
    "InputError",
    "adapt",
    "compare",
    "default_config",
    "evaluate",
    "load",
    "load_config",
    "train",
]

_HOMES = {
    "InputError": "errors",
    "adapt": "commands.adapt",
    "compare": "commands.compare",
    "default_config": "settings.config",
    "evaluate": "commands.evaluate",
    "load": "model.folder",
    "load_config": "settings.files",
    "train": "commands.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lupi_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"lupi_jax.{_HOMES[name]}"), name)
