import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lupi_jax.data.cohort import read_cohort
from lupi_jax.data.features import Features, Quantiles, padded
from tests.support import simulate


def read(tables, hours=6):
    return read_cohort(tables, window_hours=hours, labels=False, privileged=False)


def test_quantiles_give_normal_scores_and_ties_their_middle_rank():
    values = np.random.default_rng(0).lognormal(size=20_000)
    probe = np.exp(np.linspace(-2, 2, 9))
    np.testing.assert_allclose(Quantiles.fit(values)(probe), np.log(probe), atol=0.05)
    tied = Quantiles.fit(np.array([3.0] * 20 + [15.0] * 80))
    np.testing.assert_allclose(
        tied(np.array([0, 15, 99])), stats.norm.ppf([0.1, 0.6, 0.6]), rtol=1e-6
    )
    assert np.isnan(Quantiles.fit(np.ones(5))(np.array([np.nan, 1]))).tolist() == [True, False]


def test_inputs_against_pandas():
    cohort, rows = read(simulate(300)), np.arange(300)
    features = Features.fit(cohort, rows, 6)
    inputs = features.encode(cohort, rows)
    for v, quantiles in enumerate(features.variables.values()):
        z = pd.DataFrame(quantiles(cohort.hourly[..., v]))
        high, low, mean = z.max(axis=1), z.min(axis=1), z.mean(axis=1)
        last, first = z.ffill(axis=1)[5], z.bfill(axis=1)[0]
        ever, start = z.notna().any(axis=1), z.notna().idxmax(axis=1)
        expected = [mean, low, high, last, z.std(axis=1, ddof=0), 0.7 * np.log1p(z.count(axis=1))]
        expected += [1.5 * (high - 1).clip(0), 1.5 * (-low - 1).clip(0), mean.abs(), ever * 1.0]
        expected += [0.7 * (last - first), ever * np.exp(-start / 4)]
        np.testing.assert_allclose(inputs.summaries[..., v], np.nan_to_num(expected).T, atol=1e-5)
        np.testing.assert_allclose(inputs.sequence[..., v], z.ffill(axis=1).fillna(0), atol=2e-3)
        np.testing.assert_array_equal(inputs.sequence[..., 4 + v], z.notna())


def test_one_stays_history_never_runs_into_the_next():
    series = pd.DataFrame({"stay_id": [1, 1, 1, 2, 2, 2], "hour": [0, 1, 2] * 2})
    series["heart_rate"] = [150, None, None, None, None, 60]
    cohort = read({"stays": pd.DataFrame({"stay_id": [1, 2]}), "series": series}, 3)
    features = Features.fit(cohort, np.arange(2), 3)
    both, alone = features.encode(cohort, np.arange(2)), features.encode(cohort, np.array([1]))
    assert not both.sequence[1, :2].any()
    assert both.lengths.tolist() == [1, 3]
    for a, b in zip(both, alone, strict=True):
        np.testing.assert_array_equal(a[1:], b)


def test_a_category_of_few_patients_stays_out_of_the_model():
    tables = simulate()
    tables["stays"].loc[:7, "sex"] = "eight stays of four patients"
    assert Features.fit(read(tables), np.arange(240), 6).categories == {"sex": ["female", "male"]}


@pytest.mark.parametrize("size", [0, 1, 16, 17, 928, 14_256, 100_000])
def test_padding_is_small(size):
    assert size <= padded(size) <= max(size + 16, 1.25 * size)
