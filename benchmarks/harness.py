"""What every suite shares: the result row and interleaved timing."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Row:
    """One case against one peer. A case that has no peer leaves `peer` and `peer_s` as None."""

    suite: str
    case: str
    peer: str | None
    ours_s: float
    peer_s: float | None
    note: str = ""


def seconds(run: Callable[[], object]) -> float:
    """The wall time of one call."""
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def interleaved(
    runs: Mapping[str, Callable[[], object]],
    rounds: int,
    between: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """The median seconds of each callable, called in turn so that drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            between()
            times[name].append(seconds(run))
    return {name: statistics.median(each) for name, each in times.items()}


def command(*argv: object, cache: Path) -> tuple[float, float]:
    """Runs run.py with this cache folder. Returns the wall seconds and the peak memory in GB."""
    program = [sys.executable, str(Path(__file__).resolve().parents[1] / "run.py"), *map(str, argv)]
    with tempfile.TemporaryFile("w+") as log:
        # A child's peak starts at its parent's size, so a small process starts and measures it.
        measured = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE, *program],
            env=os.environ | {"LUPI_JAX_CACHE": str(cache)},
            stdout=subprocess.PIPE,
            stderr=log,
        )
        if measured.returncode:
            log.seek(0)
            raise RuntimeError(f"{program} failed:\n{log.read()}")
    wall, peak = map(float, measured.stdout.split())
    return wall, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
