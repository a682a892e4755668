"""`lupi`, `paper` and each baseline. `lupi_jax.methods.neural.NEURAL` lists the networks."""
