"""The files of one raw database: which tables exist, and reading them with progress."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from pathlib import Path

import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from lupi_jax.data.sources.account import Account
from lupi_jax.data.sources.scanning import NUMBER, TIME, Columns, Where, scan
from lupi_jax.errors import InputError
from lupi_jax.tables import find_table


def find_tables(folders: Sequence[Path], names: Sequence[str]) -> dict[str, list[Path]]:
    """The file of each named table, from the first of `folders` that has it."""
    folders = [folder for folder in folders if folder.is_dir()]
    found = {name: filter(None, [find_table(folder, name) for folder in folders]) for name in names}
    return {name: list(paths)[:1] for name, paths in found.items()}


class Database:
    """Reads tables by name, from any number of threads.

    Attributes:
        files: The files of each table; none if it is absent.
        account: Receives the rows read and the tables that are missing.
        cancelled: Once set, every read stops at its next block.
    """

    def __init__(
        self, root: Path, files: Mapping[str, list[Path]], contents: Mapping[str, str]
    ) -> None:
        """`contents` says in a few words what each table gives."""
        self.root = root
        self.files = files
        self.account = Account()
        self.cancelled = threading.Event()
        self._contents = contents

    def require(self, table: str) -> None:
        """Refuses to go on without `table`."""
        if not self.files[table]:
            raise InputError(
                f"{self.root} has no table {table} (.csv, .csv.gz or .parquet), which holds the "
                f"{self._contents[table]}. Check data.root and data.source."
            )

    def scan(
        self,
        table: str,
        columns: Columns,
        where: Where | None = None,
        optional: Sequence[str] = (),
    ) -> Iterator[pa.Table]:
        """As `scanning.scan`. A table that is absent or has no rows is noted as missing."""
        paths, total = self.files[table], 0
        size = sum(path.stat().st_size for path in paths)

        def progress(rows: int, read: int) -> None:
            nonlocal total
            if self.cancelled.is_set():
                raise CancelledError
            total += rows
            bar.update(read)

        with tqdm(
            desc=table, total=size, unit="B", unit_scale=True, delay=2, leave=False, disable=None
        ) as bar:
            for path in paths:
                yield from scan(path, columns, where, optional, progress)
        if total:
            self.account.rows[table] = total
        else:
            self.account.missing[table] = self._contents[table]

    def read(
        self,
        table: str,
        columns: Columns,
        where: Where | None = None,
        optional: Sequence[str] = (),
    ) -> pd.DataFrame:
        """The whole of a small table that is needed. Ids keep every digit, even beside gaps."""
        self.require(table)
        kinds = {name: NUMBER if kind == TIME else kind for name, kind in columns.items()}
        chunks = [pa.schema(kinds).empty_table(), *self.scan(table, columns, where, optional)]
        return pa.concat_tables(chunks).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
