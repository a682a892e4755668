"""The labels of each task. A stay whose labels are not known is left out, never a negative."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from lupi_jax.data.sources.account import Account
from lupi_jax.data.sources.icd import diagnosis_labels
from lupi_jax.data.sources.source import Source
from lupi_jax.data.sources.stays import narrow
from lupi_jax.errors import InputError
from lupi_jax.tables import Table, read_table
from lupi_jax.tables.cells import identifier


def labelled(source: Source, stays: pd.DataFrame) -> tuple[pd.DataFrame, pa.Table | None]:
    """The stays that have labels, and the cohort's `labels` table."""
    settings, account, window = source.settings, source.account, source.data.window_hours
    if (given := source.given_labels(stays)) is not None:
        return stays, given
    if settings.labels == "none":
        return stays, None
    if settings.labels == "table":
        return _from_table(Path(settings.label_table), stays, account)
    if settings.labels == "mortality":
        return _outcome("mortality", stays, stays.died, stays.hospital_hours, window, account)
    if settings.labels == "long_stay":
        is_long = (stays.icu_hours > 24 * settings.long_stay_days).where(stays.icu_hours.notna())
        return _outcome("long_stay", stays, is_long, stays.icu_hours, window, account)
    labels = diagnosis_labels(source.diagnoses(stays), settings.labels, account)
    coded = np.bincount(labels.stay, minlength=len(stays)) > 0
    return narrow(stays, coded, "with a diagnosis", account), labels.table(stays.stay_id, "label")


def _outcome(
    name: str,
    stays: pd.DataFrame,
    value: pd.Series,
    hours: pd.Series,
    window: int,
    account: Account,
) -> tuple[pd.DataFrame, pa.Table]:
    """One label that is settled `hours` after the start.

    Where that is inside the window, the series shows the answer and nothing is left to predict.
    """
    stays = stays.assign(value=value.astype(float), undecided=hours >= window)
    stays = narrow(stays, stays.value.notna(), "with a known outcome", account)
    stays = narrow(stays, stays.undecided, f"whose outcome is still open at hour {window}", account)
    return stays, pa.table({"stay_id": stays.stay_id, name: stays.value.astype(np.int8)})


def _from_table(path: Path, stays: pd.DataFrame, account: Account) -> tuple[pd.DataFrame, pa.Table]:
    """The user's labels, long or wide, for the stays that the table lists."""
    table = read_table(path, ["stay_id"])
    ids = table.strings("stay_id", identifier)
    if "label" in table:
        values = _binary(table, "value") if "value" in table else np.ones(len(table), np.float32)
        labels = pd.DataFrame({"stay_id": ids, "label": table.strings("label"), "value": values})
        if (nameless := labels.label == "").any():
            raise table.fail(int(nameless.argmax()), "label", "It is empty.")
        keys = ["stay_id", "label"]
    else:
        names = [name for name in table.columns if name != table.find("stay_id")]
        if not names:
            raise InputError(f"{path} needs a column `label`, or a column for each label.")
        labels = pd.DataFrame(
            {"stay_id": ids} | {table.headers[n]: _binary(table, n) for n in names}
        )
        keys = ["stay_id"]
    labels = labels.drop_duplicates()
    if (twice := labels.duplicated(keys)).any():
        raise table.reject(int(twice.idxmax()), "stay_id", "has another value in an earlier row.")
    matched = labels.stay_id.isin(stays.stay_id)
    account.add("dropped", "label rows of stays outside the cohort", (~matched).sum())
    if not matched.any():
        raise InputError(
            f"{path}: no stay_id is an ICU stay of the cohort, like {stays.stay_id[0]}."
        )
    labels = labels[matched].sort_values(keys)
    if "label" in table and labels.label.nunique() == 1 and not (labels.value == 0).any():
        raise InputError(
            f"{path} lists only positive stays, and a stay that it does not list has no known "
            "label. Add a column `value`, with a row of value 0 for each negative stay."
        )
    stays = narrow(stays, stays.stay_id.isin(labels.stay_id), f"listed in {path.name}", account)
    return stays, pa.Table.from_pandas(labels, preserve_index=False)


def _binary(table: Table, column: str) -> np.ndarray:
    values = table.numbers(column)
    if (wrong := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        raise table.reject(int(wrong.argmax()), column, "is not 0, 1 or empty.")
    return values.astype(np.float32)
