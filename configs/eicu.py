"""The eICU Collaborative Research Database."""

from ml_collections import ConfigDict

from lupi_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.source = "eicu"
    config.data.min_label_stays = 20
    return config
