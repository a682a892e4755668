"""The neural methods by name, and the settings that they leave to the cohort's size."""

from typing import Any

from lupi_jax.methods import lupi, paper, students, teachers, transfer
from lupi_jax.settings.config import Config, fill_auto

NEURAL = {
    "lupi": lupi.LUPI,
    "paper": paper.PAPER,
    "no_pi": students.NO_PI,
    "shuffled_pi": lupi.LUPI,  # It differs in its data.
    "rnn_student": students.RNN_STUDENT,
    "mlp_student": students.MLP_STUDENT,
    "mlp_teacher": teachers.MLP_TEACHER,
    "oracle_teacher": teachers.ORACLE_TEACHER,
    "mtl": transfer.MTL,
    "data_fusion": transfer.DATA_FUSION,
    "distillation": transfer.DISTILLATION,
    "generalised_distillation": transfer.GENERALISED_DISTILLATION,
    "heteroscedastic_dropout": transfer.HETEROSCEDASTIC_DROPOUT,
}


def resolve(config: Config, network: str, stays: int, concepts: int, labels: int) -> Config:
    """Fills in the automatic settings of a network, given the sizes of its training data."""
    vast = concepts > 50_000  # Memory then goes to the embedding and to arrays of batch by concept.
    shared = {
        "model.cell": "gru",
        "model.hours_per_step": 4,
        "model.embedding_start": "pmi",
        "model.dropout": 0.3,
        "model.variable_dropout": 0.2,
        "training.epochs": min(30, max(10, round(30 * (50_000 / stays) ** 0.5))),
        "training.batch_size": 64 if stays < 16_000 or vast else 256,
        "training.members": 2 if vast else 4,
        "training.learning_rate": 3e-3,
        "training.weight_decay": 400.0,
    }
    choices: dict[str, Any] = shared | dict(NEURAL[network].defaults)
    # The decay is later divided by the root of the labels, which is too much for very few.
    choices["training.weight_decay"] = min(choices["training.weight_decay"], 150 * labels**0.5)
    return fill_auto(config, choices)
