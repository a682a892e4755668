"""One trained model's predictions on its test stays: the input of all evaluation."""

import dataclasses
import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float32, Int, Int8

from lupi_jax.errors import InputError
from lupi_jax.files import atomic

UNKNOWN = -1


@dataclass(frozen=True)
class Scored:
    """Predictions and truth for the test stays of one run. There may be no stays.

    Attributes:
        upper_bound: The method is a teacher that reads concepts at test time.
        fraction: The share of the training stays that the run was given.
        stays: How many stays were in `train`, `validation` and `test`.
        labels: The modelled labels, which may differ between folds and fractions.
        patients: Codes that agree across all runs on one cohort.
        truth: 1, 0, or -1 for unknown.
        thresholds: A label is predicted where its probability is at least this.
        sex: Text per stay, if the cohort has it.
        age: Years per stay, NaN where unknown, if the cohort has it.
    """

    method: str
    upper_bound: bool
    fold: str
    seed: int
    fraction: float
    stays: dict[str, int]
    simulated: bool
    labels: tuple[str, ...]
    train_positives: Int[np.ndarray, "labels"]
    patients: Int[np.ndarray, "stays"]
    truth: Int8[np.ndarray, "stays labels"]
    probabilities: Float32[np.ndarray, "stays labels"]
    thresholds: Float32[np.ndarray, "labels"]
    sex: np.ndarray | None = None
    age: np.ndarray | None = None

    def __post_init__(self) -> None:
        stays, labels = len(self.patients), len(self.labels)
        shapes = {
            "train_positives": (labels,),
            "thresholds": (labels,),
            "truth": (stays, labels),
            "probabilities": (stays, labels),
            "sex": (stays,),
            "age": (stays,),
        }
        for name, shape in shapes.items():
            array = getattr(self, name)
            if array is not None and array.shape != shape:
                raise ValueError(f"{name} has shape {array.shape}, expected {shape}.")
        if not np.isfinite(self.probabilities).all():
            raise ValueError(f"{self.method} gave probabilities that are not finite.")

    def on_labels(self, labels: Sequence[str]) -> Self:
        """The run with exactly these labels. One that it did not model is unknown in every stay."""
        if tuple(labels) == self.labels:
            return self
        places = {label: place for place, label in enumerate(self.labels)}
        columns = np.array([places.get(label, -1) for label in labels], dtype=np.intp)

        def pick(array: np.ndarray, absent: int) -> np.ndarray:
            padding = np.full((*array.shape[:-1], 1), absent, array.dtype)
            return np.concatenate([array, padding], axis=-1)[..., columns]

        return dataclasses.replace(
            self,
            labels=tuple(labels),
            train_positives=pick(self.train_positives, 0),
            truth=pick(self.truth, UNKNOWN),
            probabilities=pick(self.probabilities, 0),
            thresholds=pick(self.thresholds, 1),
        )

    def save(self, path: Path) -> None:
        """Writes an npz file atomically. It has a row per stay, so only its owner may read it."""
        fields = vars(self) | {"sex": None if self.sex is None else np.asarray(self.sex, str)}
        arrays: dict[str, Any] = {k: v for k, v in fields.items() if isinstance(v, np.ndarray)}
        facts = {name: value for name, value in fields.items() if name not in arrays}
        with atomic(path) as scratch:
            scratch.touch(mode=0o600)
            with scratch.open("wb") as file:
                np.savez(file, facts=json.dumps(facts, default=lambda x: x.item()), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads what `save` wrote."""
        try:
            with path.open("rb") as handle, np.load(handle, allow_pickle=False) as file:
                arrays = dict(file)
            facts = json.loads(arrays.pop("facts").item())
            return cls(**facts | {"labels": tuple(facts["labels"])}, **arrays)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged. Delete it to repeat that run.") from error
