"""MIMIC-III as in the paper: its equations as printed, and concepts from notes alone."""

from ml_collections import ConfigDict

from lupi_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "paper"
    config.data.source = "mimic3"
    config.data.min_label_stays = 20
    config.prepare.concepts = ("notes",)
    return config
