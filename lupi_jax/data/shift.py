"""Stops a model from reading values that are plainly in another unit than it was trained on."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from lupi_jax.data.cohort import Cohort
from lupi_jax.data.features import Features, Quantiles
from lupi_jax.errors import InputError

_ENOUGH_STAYS = 10
_FACTOR = 1.5
_SAMPLED_STAYS = 2_000


def check_scales(features: Features, cohort: Cohort, trusted: Collection[str] = ()) -> None:
    """Refuses a cohort in which a variable or a static number is on another scale, by name."""
    hourly = cohort.hourly[:: -(-len(cohort) // _SAMPLED_STAYS), : features.hours]
    found = dict(zip(cohort.variables, np.fmax.reduce(hourly, 1).T, strict=True))
    pairs = [(name, known, found[name]) for name, known in features.variables.items()]
    pairs += [(name, known, cohort.statics[name]) for name, known in features.numbers.items()]
    wrong = {
        name: known
        for name, known, values in pairs
        if name not in trusted and _is_off(known, values)
    }
    if wrong:
        ranges = "; ".join(
            f"{name}, which ran from {known.values[0]:.4g} to {known.values[-1]:.4g} in training"
            for name, known in wrong.items()
        )
        raise InputError(
            f"{cohort.name} seems to use another unit for {ranges}. Convert it to the unit of the "
            f"training data or, if the values are right, pass --trust {','.join(wrong)}"
        )


def _is_off(known: Quantiles, by_stay: Float[np.ndarray, "stays"]) -> bool:
    """Whether nearly all stays lie on one side of the training values, and by a large factor.

    One stay's value can be extreme and right, so a few stays are judged only on a variable that is
    kept within narrow bounds, such as temperature, sodium or height.
    """
    smallest, largest = known.values[0], known.values[-1]
    narrow = smallest < largest < 2 * smallest
    if len(known.values) < 5 or (len(by_stay) < _ENOUGH_STAYS and not narrow):
        return False
    values = by_stay[~np.isnan(by_stay)]
    if len(values) < _ENOUGH_STAYS:
        outside = (values > _FACTOR * largest) | (values < smallest / _FACTOR)
        return bool(narrow and len(values) and outside.all())
    low, middle, high = np.interp([-2.3, 0, 2.3], known.normal, known.values)
    one_sided = max(np.mean(values > high), np.mean(values < low)) >= 0.9
    size, usual = abs(np.median(values)), abs(middle)
    return bool(one_sided and max(size, usual) > _FACTOR * min(size, usual))
