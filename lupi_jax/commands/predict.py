"""`predict`: a probability for each stay and label, written to a table."""

import logging
from collections.abc import Collection
from pathlib import Path

from lupi_jax.model.model import Model
from lupi_jax.tables import check_suffix, write_table

log = logging.getLogger(__name__)


def predict(
    model: Model, data: Path, out: Path, explain: int = 0, trust: Collection[str] = ()
) -> None:
    """Writes `stay_id`, a column per label, and any retrieved concepts to a CSV or Parquet file."""
    check_suffix(out)
    ids, probabilities, concepts = model.predict_arrays(data, explain, trust)
    labels = dict(zip(model.labels, probabilities.T.copy(), strict=True))
    write_table(out, {"stay_id": ids} | labels | concepts)
    if model.simulated:
        log.warning("This model was trained on SIMULATED data. Its predictions mean nothing.")
    log.info("Wrote %s stays and %d labels to %s", f"{len(ids):,}", len(labels), out)
