"""Hourly means and static columns to the arrays that models read, fitted on training stays only."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float16, Float32, Int, Int32

from lupi_jax.data.cohort import Cohort, Schema
from lupi_jax.data.folder.statics import CATEGORY, NUMBER
from lupi_jax.errors import InputError
from lupi_jax.threads import cores, map_ahead

_FITTED_STAYS = 20_000  # Quantiles gain nothing from more.
_CATEGORY_PATIENTS = 5  # A rarer category teaches nothing, and could identify someone.
_BLOCK = 256  # Stays encoded together: their arrays stay in the cache.


class Inputs(NamedTuple):
    """All that a model may read at prediction. `variables` and `statics` are padded with zeros."""

    sequence: Float16[Any, "stays hours 2*variables"]  # carried values, then the mask
    lengths: Int32[Any, "stays"]  # hours up to the last measurement
    summaries: Float32[Any, "stays summaries variables"]
    statics: Float32[Any, "stays statics"]

    def take(self, rows: Int[np.ndarray, "..."] | slice) -> "Inputs":
        """These stays alone."""
        return Inputs(*(array[rows] for array in self))

    def table(self) -> Float32[np.ndarray, "stays features"]:
        """Summaries and statics side by side, for models that read no sequence."""
        stays, summaries, variables = self.summaries.shape
        flat = self.summaries.reshape(stays, summaries * variables)
        return flat.__array_namespace__().hstack([flat, self.statics])


class Quantiles(NamedTuple):
    """A map from a variable's values, through their training ranks, to a standard normal."""

    values: Float[np.ndarray, "knots"]
    normal: Float[np.ndarray, "knots"]

    @classmethod
    def fit(cls, measured: Float[np.ndarray, "values"]) -> "Quantiles":
        """Fits knots that are evenly spaced on the normal scale. Ties share their middle rank."""
        normal, ordered = NormalDist(), np.sort(measured.astype(np.float32))
        shares = np.array([normal.cdf(z) for z in np.linspace(-3, 3, 121)])
        knots = np.unique(ordered[(shares * len(ordered)).astype(int)])
        ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
        scores = [normal.inv_cdf(rank / len(ordered)) for rank in ranks]
        return cls(knots.astype(float), np.array(scores))

    def __call__(self, values: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        xp = values.__array_namespace__()
        scores = xp.interp(values, self.values, self.normal).astype(np.float32)
        # With one knot, `interp` would give its score even for a missing value.
        return scores + 0 * values if len(self.values) == 1 else scores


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

    @property
    def schema(self) -> Schema:
        """The columns to read of another cohort."""
        kinds = {name: NUMBER if name in self.numbers else CATEGORY for name in self.statics}
        return Schema(tuple(self.variables), kinds)

    def raw(
        self, cohort: Cohort, rows: Int[np.ndarray, "stays"]
    ) -> tuple[Float32[np.ndarray, "stays hours variables"], Float[np.ndarray, "stays statics"]]:
        """What `transform` takes: NaN is missing, and a category is its place in `categories`."""
        columns = [cohort.variables.index(name) for name in self.variables]
        statics = np.empty((len(rows), len(self.statics)), np.float32)
        for position, name in enumerate(self.statics):
            values = cohort.statics[name][rows]
            if name in self.categories:
                places = {value: place for place, value in enumerate(self.categories[name])}
                values = [places.get(value, np.nan) for value in values]
            statics[:, position] = values
        return cohort.hourly[rows, : self.hours][..., columns], statics

    def transform(
        self, hourly: Float[Any, "stays hours variables"], statics: Float[Any, "stays statics"]
    ) -> Inputs:
        """The inputs of raw stays, in NumPy or in JAX. Each depends on its own window alone."""
        xp = hourly.__array_namespace__()
        scores = [q(hourly[..., v]) for v, q in enumerate(self.variables.values())]
        scores += [xp.full_like(scores[0], xp.nan)] * (padded(len(scores), 4) - len(scores))
        values = xp.stack(scores, -1)
        measured = ~xp.isnan(values)
        values = xp.where(measured, values, 0)
        carried = _carry_forward(values, measured)

        lengths = (measured.any(2) * xp.arange(1, self.hours + 1, dtype=np.int32)).max(1)
        columns = [lengths.astype(np.float32) / self.hours, lengths == self.hours]
        for position, name in enumerate(self.statics):
            column = statics[:, position]
            if name in self.numbers:
                missing = xp.isnan(column)
                columns += [xp.where(missing, 0, self.numbers[name](column)), missing]
            else:
                columns += [column == place for place in range(len(self.categories[name]))]
        columns += [xp.zeros_like(values[:, 0, 0])] * (padded(len(columns)) - len(columns))
        return Inputs(
            xp.concatenate([carried, measured], -1).astype(np.float16),
            lengths,
            _summarise(values, measured, carried),
            xp.stack(columns, -1),
        )

    def encode(
        self,
        cohort: Cohort,
        rows: Int[np.ndarray, "stays"],
        keep: Bool[np.ndarray, "stays"] | None = None,
        out: Inputs | None = None,
    ) -> Inputs:
        """The inputs of these stays of a cohort, written to `out` if it is given.

        Hosts that share a cohort all give the same `rows`, and each may `keep` only some.
        """
        keep = np.ones(len(rows), bool) if keep is None else keep

        def raw(start: int) -> list[np.ndarray]:
            block = slice(start, start + _BLOCK)
            arrays = self.raw(cohort, rows[block])
            return [x if keep[block].all() else x[keep[block]] for x in arrays]

        first = self.transform(*raw(0))
        if out is None:
            if len(rows) <= _BLOCK:
                return first
            out = Inputs(*(np.empty((keep.sum(), *x.shape[1:]), x.dtype) for x in first))
        before = np.cumsum(keep) - keep

        def fill(block: tuple[int, list[np.ndarray]]) -> None:
            start, arrays = block
            parts = self.transform(*arrays) if start else first
            for whole, part in zip(out, parts, strict=True):
                whole[before[start] :][: len(part)] = part

        # This thread reads, because hosts must ask one another for blocks in the same order.
        blocks = ((start, raw(start) if start else []) for start in range(0, len(rows), _BLOCK))
        threads = min(cores(), 8)
        list(map_ahead(fill, blocks, threads, 2 * threads + 1))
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
    carried, missing = [values[:, 0]], ~measured
    for hour in range(1, values.shape[1]):
        carried.append(values[:, hour] + carried[-1] * missing[:, hour])
    return values.__array_namespace__().stack(carried, 1)


def _summarise(
    values: Float32[np.ndarray, "stays hours variables"],
    measured: np.ndarray,
    carried: Float32[np.ndarray, "stays hours variables"],
) -> Float32[np.ndarray, "stays summaries variables"]:
    """Summaries of each variable's measured values; all 0 where it was never measured."""
    xp = values.__array_namespace__()
    count = measured.sum(1, dtype=np.float32)
    ever, divisor = count > 0, xp.maximum(count, 1)
    mean = values.sum(1) / divisor
    # An hour without a measurement stands in as the mean, which moves no extreme and no sum.
    filled = values + mean[:, None] * ~measured
    spread = xp.sqrt(xp.square(filled - mean[:, None]).sum(1) / divisor)
    low, high = filled.min(1), filled.max(1)
    tails = 1.5 * xp.maximum(high - 1, 0), 1.5 * xp.maximum(-low - 1, 0)
    often = 0.7 * xp.log1p(count)
    start, last = measured.argmax(1), carried[:, -1]
    change = 0.7 * (last - xp.take_along_axis(values, start[:, None], 1)[:, 0])
    early = ever * xp.exp(start.astype(np.float32) / -4)
    return xp.stack(
        [mean, low, high, last, spread, often, *tails, abs(mean), ever, change, early], 1
    )
