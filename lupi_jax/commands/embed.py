"""`embed`: concept vectors by Eq. 2, from any corpus of concept sets or notes."""

import logging
from pathlib import Path

import numpy as np

from lupi_jax.data import concepts
from lupi_jax.data.cohort import read_privileged
from lupi_jax.data.splits import by_stay_id, split_cohort
from lupi_jax.data.vectors import write_vectors
from lupi_jax.errors import InputError
from lupi_jax.fitting.embedding import cooccurrence_vectors
from lupi_jax.settings.config import Config
from lupi_jax.tables import find_table
from lupi_jax.training.devices import use_cpu_cores

log = logging.getLogger(__name__)


def embed(config: Config, data: Path, out: Path) -> None:
    """Writes a vector for each frequent concept of a folder's `concepts` and `notes` tables.

    A folder with a `stays` table may be the very cohort that is later tested on, so its test
    stays are left out, as `train` would split it with this config.
    """
    use_cpu_cores(config.training.devices)
    corpus = read_privileged(data)
    rows = by_stay_id(corpus, np.arange(len(corpus)))
    if find_table(data, "stays"):
        rows = split_cohort(corpus, config.data).train
        log.info("Using the %s training stays of %s.", f"{len(rows):,}", f"{len(corpus):,}")
    found = concepts.frequent(concepts.all_concepts(corpus, rows, config), rows, config)
    if len(found.names) < 2:
        raise InputError(
            f"{data} has fewer than two frequent concepts. Lower data.min_concept_stays."
        )
    write_vectors(
        out, found.names, cooccurrence_vectors(found.present[rows], config.model.width, config)
    )
    log.info("Wrote %s vectors of width %d to %s", f"{len(found.names):,}", config.model.width, out)
