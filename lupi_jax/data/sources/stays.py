"""The choice of stays, and matching the rows of other tables to them."""

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Int

from lupi_jax.data.sources.account import Account
from lupi_jax.data.splits import patient_folds
from lupi_jax.errors import InputError
from lupi_jax.settings.prepare import PrepareSettings

HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365.25 * DAY
OLDEST = 90
SEXES = {"f": "Female", "female": "Female", "m": "Male", "male": "Male"}
HOSPITAL_FOLDS = 5

Pairs = tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]


class Lookup:
    """Finds the places of keys in a column in which a key may occur several times."""

    def __init__(self, column: pd.Series | pa.Array) -> None:
        codes, keys = pd.factorize(self._plain(column), use_na_sentinel=False)
        self._keys = pd.Index(keys)
        self._keys.get_indexer(keys[:1])  # Builds the hash table before threads share it.
        self._places = np.argsort(codes, kind="stable")
        self._counts = np.append(np.bincount(codes), 0)
        self._starts = np.cumsum(self._counts) - self._counts

    def match(self, keys: pd.Series | pa.ChunkedArray | np.ndarray) -> Pairs:
        """Every (place in `keys`, place in the column) that agree, in the order of `keys`."""
        codes = self._keys.get_indexer(self._plain(keys))
        rows = np.flatnonzero(codes >= 0)
        codes = codes[rows]
        if len(self._keys) == len(self._places):
            return rows, self._places[codes]
        counts = self._counts[codes]
        shifts = np.repeat(self._starts[codes] - (np.cumsum(counts) - counts), counts)
        return np.repeat(rows, counts), self._places[shifts + np.arange(len(shifts))]

    @staticmethod
    def _plain(keys: pd.Series | pa.ChunkedArray | np.ndarray) -> np.ndarray:
        """Whole numbers, with an empty cell as one that no id has."""
        keys = keys if isinstance(keys, pa.ChunkedArray) else pa.chunked_array([pa.array(keys)])
        return keys.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()


def narrow(
    stays: pd.DataFrame, keep: pd.Series | Bool[np.ndarray, " stays"], step: str, account: Account
) -> pd.DataFrame:
    """The stays to `keep`, numbered afresh. `step` describes them in the account's flow."""
    stays = stays[np.asarray(keep, bool)].reset_index(drop=True)
    account.flow.append((step, len(stays)))
    if stays.empty:
        flow = " > ".join(f"{left:,} {what}" for what, left in account.flow)
        raise InputError(f"No stay is left: {flow}.")
    return stays


def choose(
    stays: pd.DataFrame, settings: PrepareSettings, rule: str, account: Account
) -> pd.DataFrame:
    """Applies the settings on age, length and repeated stays.

    Args:
        stays: As `Source.stays` gives them.
        settings: The limits on age and length.
        rule: `settings.stays`, with `auto` resolved.
        account: Receives the flow.
    """
    stays = narrow(stays, np.ones(len(stays), bool), "ICU stays", account)
    if (twice := stays.stay_id[stays.stay_id.duplicated()]).size:
        raise InputError(f"Stay {twice.iloc[0]} is listed twice in the database's table of stays.")
    stays["age"] = np.floor(stays.age.astype(float)).clip(upper=OLDEST)
    stays["sex"] = stays.sex.astype("string").str.strip().str.lower().map(SEXES)
    known = stays[["stay_id", "patient_id", "admission_id", "start"]].notna().all(axis=1)
    if not known.all():
        stays = narrow(stays, known, "with their ids and start", account)
    stays["stay_id"] = stays.stay_id.astype(str)
    if "split" in stays:
        stays = narrow(
            stays, stays.split.notna(), "in the train, tuning or held-out split", account
        )
    if settings.min_age and stays.age.notna().any():
        step = f"aged {settings.min_age} or more"
        stays = narrow(stays, stays.age >= settings.min_age, step, account)
    if rule != "all":
        owner = rule.removeprefix("first_of_")
        stays = narrow(
            stays, ~stays[f"{owner}_id"].duplicated(), f"first of their {owner}", account
        )
    if hours := settings.min_stay_hours:
        stays = narrow(stays, stays.icu_hours >= hours, f"of {hours} hours or more", account)
    return stays


def fold_by_hospital(stays: pd.DataFrame, seed: int, account: Account) -> pd.DataFrame:
    """Adds a `fold` column of whole hospitals, as even in size as they allow.

    A patient seen in hospitals of two folds keeps only the stays in the fold of their first.
    """
    if stays.hospital.nunique() < 2:
        raise InputError("prepare.split=hospital needs stays from at least two hospitals.")
    hospitals = stays.hospital.to_numpy(str)
    stays = stays.assign(fold=patient_folds(hospitals, HOSPITAL_FOLDS, seed))
    keep = stays.fold == stays.groupby("patient_id").fold.transform("first")
    return narrow(stays, keep, "in the fold of their patient's first hospital", account)
