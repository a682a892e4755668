"""A workdir holds one run: one command, one config, one set of data, and one process at a time."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from lupi_jax.errors import InputError
from lupi_jax.files import read_json, remove, write_json
from lupi_jax.settings.config import Config, fill_auto, flatten
from lupi_jax.training.devices import is_primary

_RESULTS = ("model", "metrics.json", "compare.json", "report.html", "checkpoints", "runs", "tables")
_EXECUTION = ("training.devices", "training.at_once", "training.checkpoint_seconds")
_COVERED_BY_DIGEST = ("data.root", "text.terms", "model.embeddings")


def _deciding(config: Any) -> dict[str, Any]:
    """The settings that decide a run's result, in their JSON form."""
    settings = json.loads(json.dumps(flatten(config)))
    return {k: v for k, v in settings.items() if k not in _EXECUTION and not k.startswith("run.")}


def default_workdir(command: str, config: Config) -> Path:
    """A folder under runs/ that is the same for the same config, and another for another."""
    settings = _deciding(config)
    # Runs with the default precision keep the folders that they had when it was float32.
    swapped = {"auto": "float32", "float32": "auto"}
    settings["model.precision"] = swapped.get(config.model.precision, config.model.precision)
    key = hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
    data = Path(config.data.root).name or (
        "cohort" if config.data.source == "cohort" else "simulated"
    )
    return Path("runs") / f"{data}-{config.method if command == 'train' else command}-{key}"


def _stored(folder: Path) -> dict[str, Any] | None:
    """The config and facts of the run that claimed the folder."""
    record = folder / "config.json"
    stored = read_json(record) if record.exists() else None
    return stored if isinstance(stored, dict) and "run" in stored else None


def _has_results(folder: Path) -> bool:
    return any((folder / name).exists() for name in _RESULTS)


def as_begun(folder: Path, config: Config) -> Config:
    """`config`, in which an automatic precision stays float32 if the folder's results are so."""
    began = _has_results(folder) and flatten(_stored(folder) or {}).get("model.precision")
    return fill_auto(config, {"model.precision": began} if began == "float32" else {})


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the folder and keeps other processes out of it. A killed process frees it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"The workdir {folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            if is_primary():
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {folder}. Wait for it, or choose another --workdir."
            ) from None
        yield


@dataclasses.dataclass(frozen=True)
class Claim:
    """A run's claim to a workdir.

    Attributes:
        facts: Options outside the config that also decide the result, such as the command.
    """

    folder: Path
    config: Config
    facts: dict[str, Any]

    def check(self, digest: str | None = None) -> None:
        """Refuses a folder that holds another run or other files. The data count once known."""
        stored = _stored(self.folder)
        if stored is None:
            for name in ("config.json", "tensorboard", *_RESULTS):
                if (self.folder / name).exists():
                    self._refuse(f"already has a {name} that no run of this command wrote")
            return
        if not _has_results(self.folder):
            return  # The run that claimed it stored nothing.
        before = _deciding(stored) | stored["run"]
        now = _deciding(self.config) | self.facts
        changes = [
            f"{name} was {before[name]!r} and is now {value!r}"
            for name, value in now.items()
            if before.get(name, value) != value and name not in _COVERED_BY_DIGEST
        ]
        if changes:
            self._refuse(f"holds a run with another config: {'; '.join(changes)}")
        if digest is not None and digest != before["data_digest"]:
            self._refuse("holds a run on other data: the data have changed since it started")

    def take(self, digest: str) -> None:
        """Checks the folder, data included, and records the run in config.json."""
        self.check(digest)
        if is_primary() and not _has_results(self.folder):
            remove(self.folder / "tensorboard")
            run = self.facts | {"data_digest": digest}
            write_json(self.folder / "config.json", dataclasses.asdict(self.config) | {"run": run})

    def _refuse(self, cause: str) -> None:
        raise InputError(
            f"{self.folder} {cause}. Nothing in it was changed. Choose another --workdir, or "
            "delete this one."
        )
