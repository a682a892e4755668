"""Predictors that read the window's summaries and the statics, and no sequence."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Float32

from lupi_jax.methods.base import Stays


@dataclass(frozen=True)
class Linear:
    """A linear score for each label."""

    kernel: Float32[np.ndarray, "features labels"]
    bias: Float32[np.ndarray, "labels"]

    def __call__(self, x: Float[Any, "stays features"]) -> Float[Any, "stays labels"]:
        # Row by row: one large product would round a row differently among other rows.
        return (x[:, None] @ self.kernel)[:, 0] + self.bias

    def logits(self, stays: Stays) -> Float32[np.ndarray, "stays labels"]:
        """The scores of the stays' summaries."""
        return self(stays.inputs.table())


@dataclass(frozen=True)
class Trees:
    """A LightGBM model for each label, as the bytes of LightGBM's text format."""

    models: list[np.ndarray]

    @functools.cached_property
    def _boosters(self) -> list[Any]:
        import lightgbm  # Slow to import.

        return [lightgbm.Booster(model_str=text.tobytes().decode()) for text in self.models]

    def logits(self, stays: Stays) -> Float32[np.ndarray, "stays labels"]:
        """The trees' summed scores."""
        table = stays.inputs.table()
        columns = [booster.predict(table, raw_score=True) for booster in self._boosters]
        return np.stack(columns, 1).astype(np.float32)
