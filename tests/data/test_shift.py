import numpy as np
import pytest

from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.features import Features
from lupi_jax.data.shift import check_scales
from lupi_jax.errors import InputError
from tests.support import simulate


def read(tables):
    return read_cohort(tables, window_hours=6, labels=False, privileged=False)


FEATURES = Features.fit(read(simulate()), np.arange(240), 6)


@pytest.mark.parametrize(
    ("stays", "table", "name", "convert"),
    [
        (50, "series", "temperature", lambda c: c * 1.8 + 32),
        (1, "series", "temperature", lambda c: c * 1.8 + 32),
        (50, "series", "sbp", lambda mmhg: mmhg / 7.5),
        (50, "stays", "age", lambda years: years * 365),
    ],
)
def test_another_unit_stops_the_run_by_name(stays, table, name, convert):
    tables = simulate(stays, seed=1)
    tables[table][name] = convert(tables[table][name])
    with pytest.raises(InputError, match=f"another unit for {name},"):
        check_scales(FEATURES, read(tables))
    check_scales(FEATURES, read(tables), trusted=[name])


@pytest.mark.parametrize("stays", [1, 50])
def test_sicker_patients_are_not_another_unit(stays):
    tables = simulate(stays, seed=1)
    tables["series"]["temperature"] += 4
    tables["series"]["pulse"] += 25 if stays > 1 else 150
    assert check_scales(FEATURES, read(tables)) is None
