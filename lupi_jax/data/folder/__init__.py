"""The tables of a cohort folder, one module each. `lupi_jax.data.cohort` puts them together."""
