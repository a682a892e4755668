"""The account of what a preparation kept, converted and dropped: counts, never a record."""

import collections
import logging
import threading
from typing import Any, SupportsInt

logger = logging.getLogger(__name__)

SECTIONS = ("values", "converted", "dropped", "concepts")


class Account:
    """Counts that several threads add to.

    Attributes:
        flow: Each step of the choice of stays, with the stays left after it.
        rows: The number of rows of each table that was read.
        missing: Each absent or empty table, with what is lost.
    """

    def __init__(self) -> None:
        self.flow: list[tuple[str, int]] = []
        self.rows: dict[str, int] = {}
        self.missing: dict[str, str] = {}
        self._counts = {section: collections.Counter[str]() for section in SECTIONS}
        self._lock = threading.Lock()

    def add(self, section: str, what: str, count: SupportsInt) -> None:
        """Adds `count` to one entry of one of `SECTIONS`. Zeros are left out."""
        if count:
            with self._lock:
                self._counts[section][what] += int(count)

    def counts(self, section: str) -> dict[str, int]:
        """A section's entries, in the order of their names."""
        return dict(sorted(self._counts[section].items()))

    def as_dict(self) -> dict[str, Any]:
        """The account as it is stored in account.json."""
        return {
            "flow": [list(step) for step in self.flow],
            "rows": dict(sorted(self.rows.items())),
            **{section: self.counts(section) for section in SECTIONS},
            "missing": dict(sorted(self.missing.items())),
        }


def log_account(account: dict[str, Any]) -> None:
    """Says in a few lines what account.json holds."""
    name = f"SIMULATED {account['source']}" if account["simulated"] else account["source"]
    logger.info("%s: %s", name, " > ".join(f"{n:,} {step}" for step, n in account["flow"]))
    logger.info(
        "Kept %s values of %d variables; converted %s; dropped %s as impossible. "
        "Privileged information: %s.",
        f"{sum(account['values'].values()):,}",
        len(account["values"]),
        f"{sum(n for what, n in account['converted'].items() if ': ' in what):,}",
        f"{sum(n for what, n in account['dropped'].items() if ': outside ' in what):,}",
        ", ".join(f"{kind} ({n:,})" for kind, n in account["concepts"].items()) or "none",
    )
    for what, count in account["dropped"].items():
        name, is_range, bounds = what.partition(": outside ")
        if is_range and count > account["values"].get(name, 0):
            logger.warning("Most values of %s are outside %s. Is its unit right?", name, bounds)
    for table, lost in account["missing"].items():
        logger.warning("Table %s is missing or empty, so there are no %s.", table, lost)
