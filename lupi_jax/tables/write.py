"""Writes a table whole or not at all."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from lupi_jax.errors import InputError
from lupi_jax.files import atomic
from lupi_jax.tables.arrays import to_arrow
from lupi_jax.tables.read import SUFFIXES


def check_suffix(path: Path) -> None:
    """Refuses a path that `write_table` could not write, before the work that fills it."""
    if not path.name.lower().endswith(SUFFIXES):
        raise InputError(f"The name of {path} must end in .csv, .csv.gz or .parquet.")


def write_table(path: Path, table: pa.Table | Mapping[str, np.ndarray | Sequence[str]]) -> None:
    """Writes an Arrow table, or columns of numbers and strings, in the format of path's suffix.

    In a CSV file, text that a spreadsheet would run as a formula gains a leading apostrophe.
    """
    check_suffix(path)
    if isinstance(table, Mapping):
        table = pa.Table.from_arrays([to_arrow(column) for column in table.values()], list(table))
    with atomic(path) as scratch:
        if path.suffix.lower() == ".parquet":
            pq.write_table(table, scratch, write_page_checksum=True)
            return
        names = _inert(to_arrow(table.column_names)).to_pylist()
        table = pa.Table.from_arrays([_inert(column) for column in table.columns], names)
        compression = "gzip" if path.suffix.lower() == ".gz" else None
        with pa.output_stream(scratch, compression=compression) as stream:
            arrow_csv.write_csv(table, stream)


def _inert(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    column = column.cast(pa.large_string())
    marked = pc.replace_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(column, r"^-[0-9]+(\.[0-9]+)?$"), column, marked)
