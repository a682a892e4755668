"""Your own tables, in the cohort folder that --config.data.root names."""

from ml_collections import ConfigDict

from lupi_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    return config
