"""Outputs that appear whole or not at all, and fingerprints of inputs."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lupi_jax.errors import InputError


def remove(path: Path) -> None:
    """Deletes a file or folder if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path at which to write a file or folder, which then becomes `path` in one rename.

    The scratch path keeps the suffixes of `path`. An existing file is replaced; an existing folder
    must be empty. What a killed writer left at the scratch path is cleared, so two processes that
    may write the same `path` must hold a lock.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    remove(scratch)
    try:
        yield scratch
        for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write does not say which file it was.
            error.filename = str(path)
        raise
    finally:
        remove(scratch)


def require_room(folder: Path, size: int) -> None:
    """Raises the OSError that writing `size` bytes there would: a full disk, or a quota."""
    if hasattr(os, "posix_fallocate"):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryFile(dir=folder) as probe:
                os.posix_fallocate(probe.fileno(), 0, size)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise OSError(error.errno, error.strerror, str(folder)) from None


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Writes strict JSON atomically: a NaN is a bug, not a value."""
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """Reads JSON, naming the file if it is damaged."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def fingerprint(files: Iterable[Path], settings: Any = None) -> str:
    """A cache key that changes with the path, size or times of any file, or with `settings`."""
    stats = [(str(file.resolve()), file.stat()) for file in sorted(files)]
    facts = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return hashlib.sha256(repr((facts, settings)).encode()).hexdigest()[:24]


def cache_dir(name: str) -> Path:
    """A folder that only this user can open, under $LUPI_JAX_CACHE or the user's cache folder."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("LUPI_JAX_CACHE") or home / "lupi_jax") / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
