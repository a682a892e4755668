"""Training curves as TensorBoard event files."""

import time
from pathlib import Path

from lupi_jax.files import atomic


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
