"""Raw databases (MIMIC-III, MIMIC-IV, eICU, MEDS) to cohort folders."""

from lupi_jax.data.sources.preparation import cached, prepare

__all__ = ["cached", "prepare"]
