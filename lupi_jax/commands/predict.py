"""`predict`: a probability for each stay and label, written to a table."""

import logging
from collections.abc import Collection
from pathlib import Path

from lupi_jax.data.folder.source import TABLES
from lupi_jax.errors import InputError
from lupi_jax.model.folder import load
from lupi_jax.tables import check_suffix, write_table

log = logging.getLogger(__name__)


def predict(
    workdir: Path, data: Path, out: Path, explain: int = 0, trust: Collection[str] = ()
) -> None:
    """Writes `stay_id`, a column per label, and any retrieved concepts to a CSV or Parquet file."""
    check_suffix(out)
    check_output(out, data)
    model = load(workdir)
    ids, probabilities, concepts = model.predict_arrays(data, explain, trust)
    labels = dict(zip(model.labels, probabilities.T.copy(), strict=True))
    write_table(out, {"stay_id": ids} | labels | concepts)
    if model.simulated:
        log.warning("This model was trained on SIMULATED data. Its predictions mean nothing.")
    log.info("Wrote %s stays and %d labels to %s", f"{len(ids):,}", len(labels), out)


def check_output(out: Path, data: Path) -> None:
    """Refuses a file that is, or would be taken for, one of the tables of a cohort folder."""
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file.")
    tables = [path for path in data.glob("*") if _is_table(path)]
    beside = _is_table(out) and out.parent.resolve() == data.resolve()
    if beside or out.resolve() in {path.resolve() for path in [data, *tables]}:
        raise InputError(f"--out {out} would overwrite or hide an input of {data}. Choose another.")


def _is_table(path: Path) -> bool:
    return path.name.lower().partition(".")[0] in TABLES
