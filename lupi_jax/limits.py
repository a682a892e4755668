"""The product's stated limits. Each is checked before the allocation that it bounds.

The window's limit is the range of `data.window_hours`, in `lupi_jax.settings.data`.
"""

from lupi_jax.errors import InputError

MAX_STAYS = 5_000_000
MAX_COLUMNS = 20_000
MAX_VARIABLES = 2_000
MAX_STATICS = 2_000
MAX_HOURLY_CELLS = 4_000_000_000
MAX_LABELS = 10_000
MAX_LABEL_CELLS = 2_000_000_000
MAX_VOCABULARY = 1_000_000
MAX_NOTE_CHARS = 2_000_000
MAX_ROW_BYTES = 2**23


def check(count: int, limit: int, what: str, advice: str = "") -> None:
    """Refuses a `count` above `limit`.

    Args:
        count: How many there are.
        limit: One of this module's constants.
        what: What was counted and where, such as "variables in series.csv".
        advice: A sentence on how to get below the limit.
    """
    if count > limit:
        raise InputError(
            f"Too many {what}: {count:,}, and the limit is {limit:,}. {advice}".strip()
        )
