"""MIMIC-III: diagnoses from the first 48 hours. With no data.root, a simulated database."""

from ml_collections import ConfigDict

from lupi_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.source = "mimic3"
    config.data.min_label_stays = 20
    return config
