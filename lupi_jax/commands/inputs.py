"""What a config's data settings lead to: a cohort, and a digest that notices any change in it."""

import hashlib
import logging
from pathlib import Path

import jax
import numpy as np

from lupi_jax.data.cohort import Cohort, Tables, read_cohort
from lupi_jax.data.shares import ALONE, Hosts
from lupi_jax.data.splits import by_stay_id
from lupi_jax.errors import InputError
from lupi_jax.model.model import check_hours
from lupi_jax.settings.config import Config

log = logging.getLogger(__name__)


def cohort_folder(config: Config) -> Path:
    """The config's cohort folder; a raw database is prepared into the cache first."""
    if config.data.source != "cohort":
        from lupi_jax.data.sources import cached  # A user's own tables do without the readers.

        return cached(config.data, config.prepare)
    if not config.data.root:
        raise InputError("Name the cohort folder with --config.data.root=DIR.")
    return Path(config.data.root)


def _hosts() -> Hosts:
    if jax.process_count() == 1:
        return ALONE
    from jax.experimental.multihost_utils import process_allgather

    return Hosts(jax.process_index(), jax.process_count(), process_allgather)


def training_cohort(config: Config, tables: Tables | None = None) -> Cohort:
    """Reads every table that training uses, from `tables` if given. Hosts share the series."""
    for name, path in {
        "text.terms": config.text.terms,
        "model.embeddings": config.model.embeddings,
    }.items():
        if path and not Path(path).exists():
            raise InputError(f"{name}: {path} does not exist.")
    data = config.data
    cohort = read_cohort(
        cohort_folder(config) if tables is None else tables,
        window_hours=data.window_hours,
        future_hours=data.future_hours,
        ignore=data.ignore,
        labels=True,
        privileged=True,
        hosts=_hosts(),
    )
    check_hours(cohort)
    log.info(
        "Read %s stays, %d variables and %s labels.",
        f"{len(cohort):,}",
        len(cohort.variables),
        f"{len(cohort.labels):,}",
    )
    if data.source == "cohort":
        for what, count in cohort.account["dropped"].items():
            log.info("Left out: %s: %s.", what, f"{count:,}")
    return cohort


def data_digest(cohort: Cohort, config: Config) -> str:
    """A hash of all that training reads, whatever the order of rows and the files' formats."""
    digest, order = hashlib.sha256(), by_stay_id(cohort, np.arange(len(cohort)))
    names = cohort.variables, cohort.labels, cohort.concept_names, list(cohort.statics)
    digest.update(repr(names).encode())
    columns = [cohort.stay_ids, cohort.patients, cohort.split, cohort.fold, cohort.truth]
    for rows in np.array_split(order, len(order) // 1024 + 1):
        for column in [*columns, *cohort.statics.values(), cohort.hourly]:
            if column is not None:
                part = column[rows]
                digest.update(repr(part.tolist()).encode() if part.dtype == object else part.data)
        if cohort.concepts is not None:
            present = cohort.concepts[rows].sorted_indices()
            digest.update(np.concatenate([present.indptr, present.indices], dtype=np.int64).data)
    notes = zip(cohort.stay_ids[cohort.note_stays], cohort.note_texts, strict=True)
    digest.update(b"".join(sorted(hashlib.sha256(repr(note).encode()).digest() for note in notes)))
    for path in map(Path, filter(None, [config.text.terms, config.model.embeddings])):
        # A UMLS release is tens of GB; the sizes of its files tell one from another.
        if path.is_dir():
            digest.update(
                repr([file.stat().st_size for file in sorted(path.rglob("*.RRF"))]).encode()
            )
        else:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
