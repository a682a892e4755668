"""The labels of each task. A stay whose labels are not known is left out, never a negative."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from lupi_jax.data.folder import source as folder_source
from lupi_jax.data.folder.labels import UNKNOWN, read_labels
from lupi_jax.data.folder.stays import Stays, stay_id
from lupi_jax.data.sources.account import Account
from lupi_jax.data.sources.icd import diagnosis_labels
from lupi_jax.data.sources.source import Source
from lupi_jax.data.sources.stays import narrow
from lupi_jax.errors import InputError
from lupi_jax.tables import Table, read_batches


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


class _LabelFile(folder_source.Source):
    """Shows one file to the cohort reader as a folder's `labels`, and keeps the ids in it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.parent)
        self.name, self._path = str(path), path
        self.listed: set[str] = set()

    def batches(self, table: str, required: Sequence[str]) -> Iterator[Table]:
        for batch in read_batches(self._path, required):
            self.listed.update(batch.codes("stay_id", stay_id)[0])
            yield batch


def _from_table(path: Path, stays: pd.DataFrame, account: Account) -> tuple[pd.DataFrame, pa.Table]:
    """The user's labels, long or wide, for the stays that the table lists."""
    file, ids = _LabelFile(path), stays.stay_id.to_numpy(object)
    names, truth = read_labels(Stays(file, ids))
    listed = stays.stay_id.isin(file.listed).to_numpy()
    account.add("dropped", "labelled stays outside the cohort", len(file.listed) - listed.sum())
    if not (truth[listed] == 0).any():
        raise InputError(
            f"{path} lists only positive stays, and a stay that it does not list has no known "
            "label. Add a column `value`, with a row of value 0 for each negative stay."
        )
    stay, label = np.nonzero(truth)
    labels = {
        "stay_id": pa.array(ids).take(stay),
        "label": pa.array(names).take(label),
        "value": pa.array(truth[stay, label], mask=truth[stay, label] == UNKNOWN),
    }
    return narrow(stays, listed, "in the table of labels", account), pa.table(labels)
