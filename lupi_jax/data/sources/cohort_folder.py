"""Writes the tables of a cohort folder from any source, reading its large tables side by side."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lupi_jax import limits
from lupi_jax.data.sources.hourly import Events, Grid, Totals
from lupi_jax.data.sources.labels import labelled
from lupi_jax.data.sources.scanning import ahead
from lupi_jax.data.sources.source import Source
from lupi_jax.data.sources.stays import choose, fold_by_hospital
from lupi_jax.data.sources.tags import Tags
from lupi_jax.data.sources.variables import Catalogue, load_catalogue
from lupi_jax.errors import InputError
from lupi_jax.threads import cores

MAX_THREADS = 4
STAY_COLUMNS = ("stay_id", "patient_id", "split", "fold", "age", "sex")
PREFIXES = {
    "drugs": "drug",
    "procedures": "procedure",
    "treatments": "treatment",
    "care_plans": "care plan",
    "history": "history",
    "admission": "admission",
}


def write_cohort(source: Source, folder: Path) -> None:
    """Writes `stays`, `series`, and those of `labels`, `concepts` and `notes` that exist."""
    catalogue = load_catalogue(source.settings.variables)
    kinds = _concept_kinds(source)
    stays, labels = _choose_stays(source)
    ids = pa.array(stays.stay_id, pa.string())
    table = pa.table({name: _stay_column(stays, name) for name in STAY_COLUMNS if name in stays})
    _write(folder / "stays.parquet", [table])
    if labels is not None:
        _write(folder / "labels.parquet", [labels.filter(pc.is_in(labels["stay_id"], ids))])

    jobs = [partial(_write_concepts, source, stays, [k for k in kinds if k != "notes"], folder)]
    if "notes" in kinds:
        jobs.append(partial(_write_notes, source, stays, folder))
    _write_series(source, stays, catalogue, folder, jobs)


def _concept_kinds(source: Source) -> list[str]:
    """The kinds asked for, which must exist, or else all that the source has."""
    for kind in source.settings.concepts:
        if kind not in source.CONCEPTS:
            known = ", ".join(source.CONCEPTS)
            raise InputError(f"prepare.concepts: {source.NAME} has no {kind}. It has {known}.")
        source.database.require(source.CONCEPTS[kind])
    return sorted(set(source.settings.concepts or source.CONCEPTS))


def _choose_stays(source: Source) -> tuple[pd.DataFrame, pa.Table | None]:
    settings, account = source.settings, source.account
    rule = source.STAYS if settings.stays == "auto" else settings.stays
    stays, labels = labelled(source, choose(source.stays(), settings, rule, account))
    if settings.split == "hospital":
        stays = fold_by_hospital(stays, source.data.split_seed, account)
    return stays, labels


def _stay_column(stays: pd.DataFrame, name: str) -> pa.Array:
    column = pa.array(stays[name], from_pandas=True)
    return column if name == "age" else column.cast(pa.string())


def _write_series(
    source: Source,
    stays: pd.DataFrame,
    catalogue: Catalogue,
    folder: Path,
    other_jobs: Sequence[Callable[[], None]],
) -> None:
    streams = source.events(stays, catalogue)
    limits.check(len(catalogue.variables), limits.MAX_VARIABLES, "variables to prepare")
    hours = source.data.window_hours + source.data.future_hours
    cells, advice = len(stays) * hours * len(catalogue.variables), "Shorten the window."
    limits.check(cells, limits.MAX_HOURLY_CELLS, "stays times hours times variables", advice)
    grid = Grid(len(stays), hours, catalogue.variables, source.account)

    def add_all(totals: Totals, stream: Iterator[Events]) -> None:
        for events in stream:
            totals.add(events)

    with contextlib.ExitStack() as stack:
        *tables, ratios = (
            stack.enter_context(contextlib.closing(Totals(grid, folder)))
            for _ in range(len(streams) + 1)
        )
        jobs = [partial(add_all, *pair) for pair in zip(tables, streams.values(), strict=True)]
        _run_together([*jobs, *other_jobs], source.database.cancelled.set)
        ratios.add(grid.ratios(tables))
        if not source.account.counts("values"):
            raise InputError(
                f"{source.data.root} has no value of any variable in the first {hours} hours of a "
                f"stay. Values are read from {', '.join(streams)}."
            )
        with ahead(grid.series([*tables, ratios], pa.array(stays.stay_id, pa.string()))) as blocks:
            _write(folder / "series.parquet", blocks, use_dictionary=["stay_id", "hour"])


def _write_concepts(source: Source, stays: pd.DataFrame, kinds: list[str], folder: Path) -> None:
    def readable(kind: str, name: str) -> list[str]:
        return [f"{PREFIXES[kind]}: {' '.join(name.lower().split())}"]

    parts = [source.concepts(kind, stays).renamed(partial(readable, kind)) for kind in kinds]
    for kind, part in zip(kinds, parts, strict=True):
        source.account.add("concepts", kind, len(part.stay))
    if (concepts := Tags.join(parts)).names:
        _write(folder / "concepts.parquet", [concepts.table(stays.stay_id, "concept")])


def _write_notes(source: Source, stays: pd.DataFrame, folder: Path) -> None:
    def chunks() -> Iterator[pa.Table]:
        ids = pa.array(stays.stay_id, pa.string())
        for stay, text in source.notes(stays):
            if len(notes := pa.table({"stay_id": ids.take(stay), "text": text}).drop_null()):
                source.account.add("concepts", "notes", len(notes))
                yield notes

    _write(folder / "notes.parquet", chunks(), use_dictionary=False, write_statistics=False)


def _write(path: Path, tables: Iterable[pa.Table], **options: Any) -> None:
    """Writes the tables as one Parquet file, or no file if there are none."""
    with contextlib.ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(
                pq.ParquetWriter(
                    path, table.schema, store_schema=False, write_page_checksum=True, **options
                )
            )
            writer.write_table(table)


def _run_together(jobs: Sequence[Callable[[], None]], cancel: Callable[[], None]) -> None:
    """Runs jobs in threads. The first error, or an interrupt, cancels the others."""
    with ThreadPoolExecutor(min(MAX_THREADS, cores())) as pool:
        try:
            futures = [pool.submit(job) for job in jobs]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        except BaseException:
            cancel()
            raise
