"""The parts of the network as pure functions; `lupi_jax.nn.modules` wraps them for Flax."""
