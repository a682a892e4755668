"""A dataset in the Medical Event Data Standard."""

from ml_collections import ConfigDict

from lupi_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.source = "meds"
    config.data.min_label_stays = 20
    return config
