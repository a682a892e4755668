"""Hourly means and static columns to the arrays that models read, fitted on training stays only."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float16, Float32, Int, Int32

from lupi_jax.data.cohort import Cohort
from lupi_jax.errors import InputError

SUMMARIES = 10
_FITTED_STAYS = 20_000  # Quantiles gain nothing from more.
_CATEGORY_PATIENTS = 5  # A rarer category teaches nothing, and could identify someone.
_BLOCK = 256  # Stays encoded together: their arrays stay in the cache.


class Inputs(NamedTuple):
    """All that a model may read at prediction. `variables` and `statics` are padded with zeros."""

    sequence: Float16[np.ndarray, "stays hours 2*variables"]  # carried values, then the mask
    lengths: Int32[np.ndarray, "stays"]  # hours up to the last measurement
    summaries: Float32[np.ndarray, "stays summaries variables"]
    statics: Float32[np.ndarray, "stays statics"]

    def take(self, rows: Int[np.ndarray, "..."] | slice) -> "Inputs":
        """These stays alone."""
        return Inputs(*(array[rows] for array in self))

    def table(self) -> Float32[np.ndarray, "stays features"]:
        """Summaries and statics side by side, for models that read no sequence."""
        stays, summaries, variables = self.summaries.shape
        return np.hstack([self.summaries.reshape(stays, summaries * variables), self.statics])


class Quantiles(NamedTuple):
    """A map from a variable's values, through their training ranks, to a standard normal."""

    values: Float[np.ndarray, "knots"]
    normal: Float[np.ndarray, "knots"]

    @classmethod
    def fit(cls, measured: Float[np.ndarray, "values"]) -> "Quantiles":
        """Fits knots that are evenly spaced on the normal scale. Ties share their middle rank."""
        normal, ordered = NormalDist(), np.sort(measured)
        shares = np.array([normal.cdf(z) for z in np.linspace(-3, 3, 121)])
        knots = np.unique(ordered[(shares * len(ordered)).astype(int)])
        ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
        scores = [normal.inv_cdf(rank / len(ordered)) for rank in ranks]
        return cls(knots.astype(float), np.array(scores))

    def __call__(self, values: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        return np.interp(values, self.values, self.normal)


def padded(size: int, multiple: int = 16) -> int:
    """Rounds a size up, by a quarter at most, so that similar cohorts share compiled code."""
    step = max(multiple, 1 << max(size.bit_length() - 3, 0))
    return max(-(-size // step), 1) * step


@dataclass(frozen=True)
class Features:
    """What was learned about the inputs from the training stays."""

    hours: int
    variables: dict[str, Quantiles]
    numbers: dict[str, Quantiles]
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, cohort: Cohort, rows: Int[np.ndarray, "train"], hours: int) -> "Features":
        """Fits on `rows` alone; a variable or column that they never fill is left out."""
        sample = cohort.hourly[rows[:: -(-len(rows) // _FITTED_STAYS)], :hours]
        variables = _fit_each({name: sample[..., v] for v, name in enumerate(cohort.variables)})
        if not variables:
            raise InputError(
                f"{cohort.name}: no training stay has a value in series in its first {hours} hours."
            )
        columns = {name: values[rows] for name, values in cohort.statics.items()}
        numbers = _fit_each({name: x for name, x in columns.items() if x.dtype != object})
        categories = {}
        for name, values in columns.items():
            if values.dtype == object:
                seen = [value for value, _ in set(zip(values, cohort.patients[rows], strict=True))]
                names, counts = np.unique(np.array(seen, object), return_counts=True)
                if kept := [value for value in names[counts >= _CATEGORY_PATIENTS] if value]:
                    categories[name] = kept
        return cls(hours, variables, numbers, categories)

    @property
    def statics(self) -> list[str]:
        """The names of the static columns in use."""
        return sorted([*self.numbers, *self.categories])

    def encode(self, cohort: Cohort, rows: Int[np.ndarray, "stays"]) -> Inputs:
        """The inputs of these stays. Each depends on its own window and nothing else."""
        count, width = len(rows), padded(len(self.variables), 4)
        columns = [cohort.variables.index(name) for name in self.variables]
        out = Inputs(
            np.empty((count, self.hours, 2 * width), np.float16),
            np.empty(count, np.int32),
            np.empty((count, SUMMARIES, width), np.float32),
            self._encode_statics(cohort, rows),
        )

        def fill(start: int) -> None:
            block = slice(start, start + _BLOCK)
            raw = cohort.hourly[rows[block], : self.hours].transpose(2, 0, 1)[columns]
            values, measured = self._normalise(raw, width)
            out.sequence[block, :, :width] = carried = _carry_forward(values, measured)
            out.sequence[block, :, width:] = measured
            out.lengths[block] = (measured.any(2) * np.arange(1, self.hours + 1)).max(1)
            out.summaries[block] = _summarise(values, measured, carried)

        if count <= _BLOCK:
            fill(0)
        else:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(fill, range(0, count, _BLOCK)))
        return out

    def _normalise(
        self, raw: Float32[np.ndarray, "variables stays hours"], width: int
    ) -> tuple[Float32[np.ndarray, "stays hours width"], np.ndarray]:
        """Normal scores, 0 where nothing was measured, and where something was."""
        measured = np.zeros((width, *raw.shape[1:]), bool)
        measured[: len(raw)] = ~np.isnan(raw)
        values = np.zeros(measured.shape, np.float32)
        for v, quantiles in enumerate(self.variables.values()):
            values[v][measured[v]] = quantiles(raw[v][measured[v]])
        return values.transpose(1, 2, 0).copy(), measured.transpose(1, 2, 0).copy()

    def _encode_statics(
        self, cohort: Cohort, rows: Int[np.ndarray, "stays"]
    ) -> Float32[np.ndarray, "stays statics"]:
        columns = []
        for name, quantiles in self.numbers.items():
            values = cohort.statics[name][rows]
            columns += [np.where(np.isnan(values), 0, quantiles(values)), np.isnan(values)]
        for name, known in self.categories.items():
            values = cohort.statics[name][rows]
            columns += [values == category for category in known]
        out = np.zeros((len(rows), padded(len(columns))), np.float32)
        for position, column in enumerate(columns):
            out[:, position] = column
        return out

    def to_json(self) -> dict:
        """Plain lists and dictionaries, which `from_json` reads back exactly."""
        tables = {"variables": self.variables, "numbers": self.numbers}
        plain = {
            kind: {name: [part.tolist() for part in knots] for name, knots in table.items()}
            for kind, table in tables.items()
        }
        return {"hours": self.hours, "categories": self.categories, **plain}

    @classmethod
    def from_json(cls, plain: dict) -> "Features":
        """The inverse of `to_json`."""
        variables, numbers = (
            {name: Quantiles(*map(np.array, knots)) for name, knots in plain[kind].items()}
            for kind in ("variables", "numbers")
        )
        return cls(plain["hours"], variables, numbers, plain["categories"])


def _fit_each(columns: dict[str, np.ndarray]) -> dict[str, Quantiles]:
    measured = {name: values[~np.isnan(values)] for name, values in columns.items()}
    return {name: Quantiles.fit(values) for name, values in measured.items() if len(values)}


def _carry_forward(
    values: Float32[np.ndarray, "stays hours variables"], measured: np.ndarray
) -> Float32[np.ndarray, "stays hours variables"]:
    """Each hour's latest value; 0 before the first."""
    carried, missing = values.copy(), ~measured
    for hour in range(1, values.shape[1]):
        carried[:, hour] += carried[:, hour - 1] * missing[:, hour]
    return carried


def _summarise(
    values: Float32[np.ndarray, "stays hours variables"],
    measured: np.ndarray,
    carried: Float32[np.ndarray, "stays hours variables"],
) -> Float32[np.ndarray, "stays summaries variables"]:
    """Summaries of each variable's measured values; all 0 where it was never measured."""
    count = measured.sum(1, dtype=np.float32)
    ever, divisor = count > 0, np.maximum(count, 1)
    mean = values.sum(1) / divisor
    spread = np.sqrt((np.square(values - mean[:, None]) * measured).sum(1) / divisor)
    # An hour without a measurement stands in as the mean, which moves neither extreme.
    filled = values + mean[:, None] * ~measured
    low, high = filled.min(1), filled.max(1)
    tails = 1.5 * np.maximum(high - 1, 0), 1.5 * np.maximum(-low - 1, 0)
    often = 0.7 * np.log1p(count)
    return np.stack([mean, low, high, carried[:, -1], spread, often, *tails, abs(mean), ever], 1)
