"""The `training` section: the optimiser, the ensemble and the devices."""

from dataclasses import dataclass

from lupi_jax.settings.option import AUTO, option


@dataclass(frozen=True)
class TrainingSettings:
    """How a method is fitted. -1 leaves the choice to the method and the cohort's size."""

    epochs: int = option(AUTO, "Passes over the training stays.", low=1, high=100_000)
    batch_size: int = option(AUTO, "Stays per step, over all devices.", low=1, high=65_536)
    learning_rate: float = option(AUTO, "AdamW's peak learning rate.", low=0)
    weight_decay: float = option(
        AUTO, "AdamW's decay of every matrix is this over √(steps · labels).", low=0
    )
    members: int = option(AUTO, "Networks in the ensemble.", low=1, high=64)
    folds: int = option(
        8,
        "Without validation stays, each member holds out one of this many folds of the training "
        "patients, for stopping, calibration and thresholds.",
        low=2,
        high=64,
    )
    devices: int = option(AUTO, "Devices to use on each host; -1 means all.", low=1, high=1024)
    at_once: int = option(AUTO, "Runs of `compare` that share the devices.", low=1, high=256)
    checkpoint_seconds: float = option(30.0, "The time between checkpoints.", low=0)
