"""What each command does, callable from Python. `lupi_jax.cli` parses their options."""
