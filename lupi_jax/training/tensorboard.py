"""Training curves as TensorBoard event files."""

import importlib
import sys
import time
from pathlib import Path

from lupi_jax.files import atomic

_OPTIONAL = ("boto3", "comet_ml", "google.cloud.storage", "torch")


def import_writer_alone() -> None:
    """Imports tensorboardX without the packages that it would load if they are installed.

    They take over a second. The process then lacks tensorboardX's uses of them, so only the
    command line does this.
    """
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("tensorboardX")
    finally:
        for name in hidden:
            del sys.modules[name]


def write_point(folder: Path, step: int, values: dict[str, float]) -> None:
    """Writes one step's values to a file of their own, so that a resumed run repeats none."""
    from tensorboardX.proto.event_pb2 import Event  # Slow to import.
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import RecordWriter

    summary = Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()])
    with atomic(folder / f"events.out.tfevents.{step:010}.lupi_jax") as scratch:
        writer = RecordWriter(str(scratch))
        writer.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        writer.close()
