"""MIMIC-IV, with MIMIC-IV-Note where it is there."""

from ml_collections import ConfigDict

from lupi_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.source = "mimic4"
    config.data.min_label_stays = 20
    return config
