"""The one reader and writer of tables that users type or export: CSV, Parquet and data frames."""

from lupi_jax.tables.cells import canonical
from lupi_jax.tables.read import find_table, frame_batches, read_batches, read_table
from lupi_jax.tables.table import Table
from lupi_jax.tables.write import check_suffix, write_table

__all__ = [
    "Table",
    "canonical",
    "check_suffix",
    "find_table",
    "frame_batches",
    "read_batches",
    "read_table",
    "write_table",
]
