"""The whole config, typed and checked, and its editable `ml_collections` form."""

import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lupi_jax.errors import InputError, suggest
from lupi_jax.settings.data import DataSettings
from lupi_jax.settings.model import LossSettings, ModelSettings
from lupi_jax.settings.option import AUTO, option
from lupi_jax.settings.prepare import PrepareSettings
from lupi_jax.settings.text import TextSettings
from lupi_jax.settings.training import TrainingSettings

if TYPE_CHECKING:
    from ml_collections import ConfigDict

METHODS = (
    "lupi",
    "paper",
    "no_pi",
    "shuffled_pi",
    "rnn_student",
    "mlp_student",
    "mlp_teacher",
    "oracle_teacher",
    "mtl",
    "data_fusion",
    "distillation",
    "generalised_distillation",
    "heteroscedastic_dropout",
    "logistic",
    "lightgbm",
    "multitask_shared_mean",
    "multitask_nuclear",
    "multitask_group_lasso",
)
COMPARED = ("lupi", "no_pi", "shuffled_pi", "logistic")
"""What `compare` runs unless told."""


@dataclass(frozen=True)
class Config:
    """Everything that decides a run."""

    method: str = option("lupi", "What to train.", choices=METHODS)
    seed: int = option(0, "Seeds the weights, the batches and the noise.", low=0, high=2**31)
    data: DataSettings = DataSettings()
    prepare: PrepareSettings = PrepareSettings()
    text: TextSettings = TextSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    training: TrainingSettings = TrainingSettings()


def options(section: type = Config, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field]]:
    """Every setting's dotted name and declaration."""
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.default):
            yield from options(type(field.default), f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


def flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    """A `Config`, a `ConfigDict` or nested dictionaries, by dotted name."""
    if isinstance(nested, Config):
        nested = dataclasses.asdict(nested)
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        is_section = hasattr(value, "items")
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat


def declaration(name: str) -> dataclasses.Field:
    """The declaration of a dotted name, or an error that suggests the nearest."""
    known = dict(options())
    if name not in known:
        same_ending = [key for key in known if key.split(".")[-1] == name.split(".")[-1]]
        hint = f" Did you mean {same_ending[0]}?" if same_ending else suggest(name, known)
        raise InputError(f"There is no setting {name}.{hint}")
    return known[name]


def replace(config: Config, changes: Mapping[str, Any]) -> Config:
    """`config` with the settings of these dotted names checked and changed."""
    for name, value in changes.items():
        value = _checked(name, value)
        section, _, key = name.partition(".")
        if key:
            value = dataclasses.replace(getattr(config, section), **{key: value})
        config = dataclasses.replace(config, **{section: value})
    return config


def freeze(config: Any) -> Config:
    """Checks a `ConfigDict` or nested dictionaries; what they leave out keeps its default."""
    return replace(Config(), flatten(config))


def fill_auto(config: Config, choices: Mapping[str, Any]) -> Config:
    """Gives the settings that are still on automatic these values."""
    flat = flatten(config)
    return replace(config, {k: v for k, v in choices.items() if flat[k] in (AUTO, "auto")})


def default_config() -> "ConfigDict":
    """The defaults as a locked `ConfigDict`, for a config file to change and return."""
    from ml_collections import ConfigDict  # Slow to import, and `predict` does without it.

    # Types are checked by `freeze`, which also takes a Path for a str and a list for a tuple.
    return ConfigDict(dataclasses.asdict(Config()), type_safe=False).lock()


def _checked(name: str, value: Any) -> Any:
    field = declaration(name)
    kind: Any = typing.get_origin(field.type) or field.type
    rules, given = field.metadata, value
    if kind is str and isinstance(value, Path | int) and not isinstance(value, bool):
        value = str(value)
    elif (kind is float and type(value) is int) or (kind is tuple and isinstance(value, list)):
        value = float(value) if isinstance(value, int) else tuple(value)
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{name} must be of type {kind.__name__}, not {given!r}.")
    is_number = kind in (int, float) and not value == field.default == AUTO
    if is_number and not (math.isfinite(value) and rules["low"] <= value <= rules["high"]):
        raise InputError(f"{name} must be from {rules['low']} to {rules['high']}, not {given}.")
    for item in value if kind is tuple else [value]:
        if rules["choices"] and item not in rules["choices"]:
            known = ", ".join(rules["choices"])
            hint = suggest(str(item), rules["choices"])
            raise InputError(f"{name} cannot be {item!r}.{hint} The choices are: {known}.")
    return str(Path(value).expanduser().resolve()) if rules["path"] and value else value
