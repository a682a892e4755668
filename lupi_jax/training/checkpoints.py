"""Orbax checkpoints that open on any number of devices, and prove that they are whole."""

import json
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lupi_jax.errors import InputError
from lupi_jax.files import require_room

FORMAT = 3


def save(folder: Path, step: int, arrays: Any, progress: dict[str, Any]) -> None:
    """Writes the host arrays and the progress of `step`, keeping the two newest checkpoints."""
    import orbax.checkpoint as ocp  # Slow to import, and short runs of `compare` never save.

    leaves = jax.tree.leaves(arrays)
    # Orbax reports a full disk in pages of tracebacks from its threads.
    require_room(folder, sum(leaf.nbytes for leaf in leaves) + 2**16)
    notes = {"format": FORMAT, "checksum": _checksum(leaves, progress), "progress": progress}
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    items = ocp.args.Composite(
        arrays=ocp.args.PyTreeSave(_named(arrays)), notes=ocp.args.JsonSave(notes)
    )
    # Copying and compressing the arrays would take 2.5 times their size in memory.
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
        (jax.Array, ocp.type_handlers.ArrayHandler()),
    )
    writer = ocp.PyTreeCheckpointHandler(type_handler_registry=types, use_compression=False)
    handlers = {"arrays": writer, "notes": ocp.JsonCheckpointHandler()}
    try:
        with ocp.CheckpointManager(
            folder.resolve(), options=options, item_handlers=handlers
        ) as manager:
            manager.save(step, args=items, force=True)
    except ValueError as error:  # TensorStore reports a failed write in this way.
        raise OSError(f"Could not write a checkpoint in {folder}: {_brief(error)}") from error


def restore(folder: Path, like: Any) -> tuple[Any, dict[str, Any]] | None:
    """The newest checkpoint's arrays, in the structure of `like`, and progress; None if none."""
    steps = [int(path.name) for path in folder.glob("*") if path.name.isdigit()]
    if not steps:
        return None
    import orbax.checkpoint as ocp

    path = folder.resolve() / str(max(steps))
    try:
        notes = json.loads((path / "notes" / "metadata").read_text())
        if notes["format"] > FORMAT:
            raise InputError(
                f"{path} has checkpoint format {notes['format']}, and this lupi_jax reads up to "
                f"{FORMAT}. Upgrade lupi_jax."
            )
        with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as reader:
            found = reader.restore(path / "arrays", args=ocp.args.StandardRestore(_named(like)))
        leaves = [np.asarray(found[name]) for name in _named(like)]
        if _checksum(leaves, notes["progress"]) != notes["checksum"]:
            raise ValueError("its checksum does not match")
        if notes["format"] < 3:
            leaves = list(map(_repadded, leaves, jax.tree.leaves(like)))
    except InputError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, bare Exception too.
        raise InputError(
            f"The checkpoint {path} is damaged ({_brief(error)}). Delete that folder and run "
            "again: training resumes from the checkpoint before it, or from the start."
        ) from error
    return jax.tree.unflatten(jax.tree.structure(like), leaves), notes["progress"]


def _repadded(stored: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Formats 1 and 2 padded a vocabulary to other sizes. The weights of padding are never read."""
    kept = stored[tuple(map(slice, like.shape))]
    return np.pad(kept, [(0, extra) for extra in np.subtract(like.shape, kept.shape)])


def _named(tree: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in leaves}


def _checksum(leaves: list[np.ndarray], progress: dict[str, Any]) -> int:
    total = zlib.crc32(json.dumps(progress, sort_keys=True).encode())
    for leaf in leaves:
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


def _brief(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:300]
