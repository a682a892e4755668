"""What every suite shares: the result row and interleaved timing."""

import statistics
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
