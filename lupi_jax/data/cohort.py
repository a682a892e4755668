"""A cohort in memory, read from a cohort folder or from data frames."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float32, Int, Int8

from lupi_jax import limits
from lupi_jax.data.folder.labels import read_labels
from lupi_jax.data.folder.series import SeriesReader
from lupi_jax.data.folder.source import Source
from lupi_jax.data.folder.statics import CATEGORY, NUMBER, read_statics, static_columns
from lupi_jax.data.folder.stays import Stays, read_ids, read_patients, read_split, stay_id
from lupi_jax.data.shares import ALONE, Hosts, SharedRows
from lupi_jax.errors import InputError, suggest
from lupi_jax.tables import Table
from lupi_jax.tables.cells import canonical, squashed

if TYPE_CHECKING:
    import scipy.sparse

Tables = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Schema:
    """The inputs that a trained model expects. `Schema(**asdict(schema))` survives JSON.

    Attributes:
        variables: The canonical names of the series' variables.
        statics: "number" or "category", by the canonical name of each static column.
    """

    variables: Sequence[str]
    statics: Mapping[str, str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "variables", tuple(self.variables))


@dataclass(frozen=True, repr=False)
class Cohort:
    """Stays in the order of the stays table. Arrays of text are object arrays of str.

    Attributes:
        name: The folder, for messages.
        stay_ids: Each stay's id.
        patients: Each stay's patient, or its own id where the table has no `patient_id`.
        split: "train", "validation" or "test", if given.
        fold: Each stay's fold, if given.
        statics: By sorted name, float64 with NaN, or text with "", where a value is missing.
        variables: The sorted names of the last axis of `hourly`.
        hourly: Hourly means over the window and the future hours; NaN means not measured.
            Where hosts share them, all must index them alike, by an array of rows.
        labels: The sorted names of the columns of `truth`.
        truth: 1, 0, or -1 for unknown.
        concept_names: The sorted names of the columns of `concepts`.
        concepts: A float32 0/1 matrix of stays by concepts, if that table was read.
        note_stays: Each note's stay.
        note_texts: Each note's text.
        account: The folder's account.json, with what the reader left out added to "dropped".
    """

    name: str
    stay_ids: np.ndarray
    patients: np.ndarray
    split: np.ndarray | None
    fold: np.ndarray | None
    statics: dict[str, np.ndarray]
    variables: tuple[str, ...]
    hourly: Float32[np.ndarray, "stays hours variables"] | SharedRows
    labels: tuple[str, ...]
    truth: Int8[np.ndarray, "stays labels"]
    concept_names: tuple[str, ...] = ()
    concepts: scipy.sparse.csr_array | None = None
    note_stays: Int[np.ndarray, " notes"] = field(default_factory=lambda: np.arange(0))
    note_texts: Sequence[str] = ()
    account: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.stay_ids)

    def __repr__(self) -> str:
        return f"<Cohort of {len(self):,} stays from {self.name}>"

    @property
    def schema(self) -> Schema:
        """What `read_cohort` takes as `like`, to read other stays as these were read."""
        kinds = {n: CATEGORY if v.dtype == object else NUMBER for n, v in self.statics.items()}
        return Schema(self.variables, kinds)


def read_cohort(
    source: Tables,
    *,
    window_hours: int,
    future_hours: int = 0,
    ignore: Iterable[str] = (),
    labels: bool,
    privileged: bool,
    like: Schema | None = None,
    hosts: Hosts = ALONE,
) -> Cohort:
    """Reads a cohort, opening only the tables that are asked for.

    Args:
        source: A cohort folder, or pandas, Polars or Arrow frames by table name.
        window_hours: Hours from admission that a model reads.
        future_hours: Further hours to keep in `hourly`.
        ignore: Columns of `stays`, and variables, to leave out.
        labels: Whether to read the labels table, which must then be there.
        privileged: Whether to read the concepts and notes tables, where they exist.
        like: A model's inputs. The result then has exactly these, and its account lists those
            that the tables lack as "absent" and the tables' others as "extra". Without `labels`,
            patients and splits are not read either.
        hosts: Those that share the hourly means. Each holds the other tables whole.
    """
    tables = Source(source)
    ignored = {squashed(name): name for name in ignore}
    whole = _stays_table(tables)
    table = whole.only([c for c in whole.columns if squashed(c) not in ignored.keys() - {"stayid"}])
    stays = Stays(tables, read_ids(table))
    predicting = like is not None and not labels
    patients = stays.ids if predicting else read_patients(table, stays.ids)
    split, fold = (None, None) if predicting else read_split(table)
    statics = read_statics(table, like.statics if like else None)
    label_names, truth = read_labels(stays) if labels else ((), np.empty((len(table), 0), np.int8))
    hours = window_hours + future_hours
    series = SeriesReader(stays, whole, hours, ignored, like.variables if like else None, hosts)
    held = series.read()
    hourly = held if hosts.number == 1 else SharedRows(held, len(stays.ids), hosts)

    differences = {}
    if like:
        unused = set(static_columns(table)).difference(map(table.find, statics))
        differences = {
            "absent": sorted(set(like.variables) - series.named),
            "extra": sorted(series.named.difference(like.variables) | unused),
        }
    else:
        _check_ignored(ignored, [*whole.columns, *series.named], tables.name)
        tables.drop("empty columns of stays", len(static_columns(table)) - len(statics))
    cohort = Cohort(
        tables.name, stays.ids, patients, split, fold, statics, series.variables, hourly,
        label_names, truth,
    )  # fmt: skip
    extras = _privileged(stays) if privileged else {}
    return dataclasses.replace(cohort, **extras, account=tables.account() | differences)


def read_privileged(source: Tables) -> Cohort:
    """Reads only concepts and notes, as of a corpus that has no other table.

    Stays, patients and splits come from the stays table if there is one. Otherwise the stays are
    the ids in the two tables, sorted.
    """
    tables = Source(source)
    present = [name for name in ("concepts", "notes") if name in tables]
    if not present:
        raise InputError(f"{tables.name}: there is neither a concepts nor a notes table.")
    if "stays" in tables:
        table = _stays_table(tables)
        ids = read_ids(table)
        patients, (split, fold) = read_patients(table, ids), read_split(table)
    else:
        found: set[str] = set()
        for name in present:
            for batch in tables.batches(name, ["stay_id"]):
                found.update(batch.codes("stay_id", stay_id)[0])
        ids = patients = np.array(sorted(found), dtype=object)
        split = fold = None
    hourly, truth = np.empty((len(ids), 0, 0), np.float32), np.empty((len(ids), 0), np.int8)
    extras = _privileged(Stays(tables, ids))
    cohort = Cohort(tables.name, ids, patients, split, fold, {}, (), hourly, (), truth)
    return dataclasses.replace(cohort, **extras, account=tables.account())


def _stays_table(tables: Source) -> Table:
    batches, stays = [], 0
    for batch in tables.batches("stays", ["stay_id"]):
        batches.append(batch)
        stays += len(batch)
        limits.check(stays, limits.MAX_STAYS, f"stays in {batch.path}", "Use a part at a time.")
    return Table.join(batches)


def _privileged(stays: Stays) -> dict[str, Any]:
    """The fields of a Cohort that come from the concepts and notes tables."""
    # Imported here because it loads SciPy, which prediction does not need.
    from lupi_jax.data.folder.privileged import read_concepts, read_notes

    fields: dict[str, Any] = {}
    if "concepts" in stays.source:
        fields["concept_names"], fields["concepts"] = read_concepts(stays)
    if "notes" in stays.source:
        fields["note_stays"], fields["note_texts"] = read_notes(stays)
    return fields


def _check_ignored(ignored: Mapping[str, str], known: Sequence[str], name: str) -> None:
    """A misspelt name would leave in what the user meant to leave out."""
    for key in sorted(set(ignored).difference(map(squashed, known))):
        raise InputError(
            f"data.ignore names {ignored[key]}, which is neither a column of stays nor a variable "
            f"in {name}.{suggest(canonical(ignored[key]), known)}"
        )
