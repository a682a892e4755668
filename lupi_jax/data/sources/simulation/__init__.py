"""A simulated database in the layout of MIMIC-III. No part of it comes from a real patient."""

from lupi_jax.data.sources.simulation.tables import MARKER, simulated_database

__all__ = ["MARKER", "simulated_database"]
