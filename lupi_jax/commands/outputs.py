"""Keeps a file that a command writes from taking the place of one that it reads."""

from collections.abc import Iterable
from pathlib import Path

from lupi_jax.commands.seen import FILE as SEEN
from lupi_jax.data.folder.source import TABLES
from lupi_jax.errors import InputError

_OF_MODEL = ("model", "model.json", "weights.npz", SEEN)
_OF_RUN = (*_OF_MODEL, "checkpoints", "config.json", "metrics.json", "report.html")


def check_output(
    out: Path,
    *,
    workdir: Path | None = None,
    cohort: Path | None = None,
    sources: Iterable[Path] = (),
) -> None:
    """Refuses an output file that is a folder, or that would overwrite or hide an input.

    Args:
        out: The file to write.
        workdir: A run or a model folder, whose own names are refused, in use or not.
        cohort: A cohort folder, in which any name of a table is refused, in use or not.
        sources: Other files, and folders in which only a new file may be written.
    """
    if out.is_dir():
        raise InputError(f"The output {out} is a folder. Name a file.")
    kept = {source: [source] for source in sources if out.exists()}
    if workdir:
        kept.setdefault(workdir, []).extend(workdir / name for name in _OF_RUN)
    if cohort:
        beside = [out] if out.parent.resolve() == cohort.resolve() else []
        paths = [path for path in [*cohort.glob("*"), *beside] if _is_table(path)]
        kept.setdefault(cohort, []).extend(paths if cohort.is_dir() else [cohort])
    for owner, paths in kept.items():
        if any(out.resolve().is_relative_to(path.resolve()) for path in paths):
            raise InputError(
                f"The output {out} would overwrite or hide an input, {owner}. Choose another --out."
            )


def _is_table(path: Path) -> bool:
    return path.name.lower().partition(".")[0] in TABLES
