import numpy as np
import pandas as pd
import pytest

from lupi_jax.data.cohort import Cohort, read_cohort
from lupi_jax.data.leaks import check_statics
from lupi_jax.errors import InputError

N = 400
rng = np.random.default_rng(0)
TRUTH = (rng.random((N, 30)) < np.geomspace(0.25, 0.005, 30)).astype(np.int8)
Y, NOISE = TRUTH[:, 0] == 1, rng.random(N)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 90, N), "D")


def check(statics, truth=TRUTH, patients=None, rows=None, series=()):
    ids = np.arange(len(truth)).astype(str).astype(object)
    statics = {
        name: values.astype(object if values.dtype.kind in "OU" else float)
        for name, values in ((name, np.asarray(column)) for name, column in statics.items())
    }
    labels = tuple(f"L{n}" for n in range(truth.shape[1]))
    patients = ids if patients is None else patients
    hourly = np.dstack([np.empty((len(ids), 2, 0)), *dict(series).values()])
    cohort = Cohort("c", ids, patients, None, None, statics, tuple(series), hourly, labels, truth)
    check_statics(cohort, np.arange(len(ids)) if rows is None else rows)


LEAKS = {
    "copy": (Y, "label L0"),
    "negated copy": (~Y, "label L0"),
    "copy of a rare label": (TRUTH[:, 18], "label L18"),
    "copy with slips": (Y ^ (NOISE < 0.03), "label L0"),
    "copy with gaps": (np.where(NOISE < 0.5, np.nan, Y), "label L0"),
    "length past a threshold": (7 * Y + 7 * NOISE, "label L0"),
    "length below a threshold": (-7 * Y + 7 * NOISE, "label L0"),
    "filled only for positives": (np.where(Y, NOISE, np.nan), "label L0"),
    "destination": (np.where(Y, "morgue", np.where(NOISE < 0.5, "home", "ward")), "label L0"),
    "destination code": (np.where(Y, 20, np.where(NOISE < 0.5, 1, 62)), "label L0"),
    "main diagnosis": (np.where(Y & (NOISE < 0.5), "sepsis", "other"), "label L0"),
    "deaths": (np.where(NOISE < 0.1, "expired", "alive"), "deaths"),
    "iso dates": (DAYS.strftime("%Y-%m-%d %H:%M:%S"), "dates"),
    "typed dates": (DAYS.strftime("%d/%m/%y"), "dates"),
    "compact dates": (DAYS.strftime("%Y%m%d").astype(int), "dates"),
    "row numbers": (np.arange(N), "an id"),
    "long numbers": (rng.integers(10**7, 10**8, N), "an id"),
    "patients of two stays": ([f"p{n * 2 // 3}" for n in range(N)], "an id"),
    "text ids": ([f"h{n}" for n in range(N)], "an id"),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_leak_stops_the_run_by_name(case):
    values, cause = LEAKS[case]
    with pytest.raises(InputError, match=rf"\n  x .*{cause}(.*)\n.*--config.data.ignore=x$"):
        check({"age": NOISE, "x": values})


def test_names_that_tell():
    names = ["dod", "hospital_expire_flag", "icu_los_days", "subject_id", "unitdischargeoffset"]
    with pytest.raises(InputError, match=f"ignore=hadm_id,{','.join(names)}$"):
        check(dict.fromkeys(names, NOISE), series={"hadm_id": np.ones((N, 2))})
    honest = ["pre_icu_los", "predicted_mortality", "blood_loss", "lactic_acid", "hospital_id"]
    check(dict.fromkeys(honest, (30 * NOISE).round()))


def test_a_label_joined_to_the_series_is_a_leak_and_a_strong_signal_is_not():
    check({}, series={"hr": np.c_[80 + 40 * Y, 80 + 40 * Y], "vent": np.c_[0 * Y, Y]})
    with pytest.raises(InputError, match="septic gives away the label L0"):
        check({}, series={"septic": np.c_[Y, np.where(NOISE < 0.5, np.nan, Y)]})


def test_only_training_stays_with_a_known_label_count():
    half = np.arange(N) < N // 2
    column = {"x": np.where(half, NOISE < 0.5, Y)}
    check(column, rows=np.flatnonzero(half))
    with pytest.raises(InputError, match="label L0"):
        check(column, np.where(half[:, None], -1, TRUTH))


def test_a_patients_many_stays_are_not_a_leak():
    patient = np.maximum(np.arange(N), 11)
    truth = (patient == 11)[:, None].astype(np.int8)
    check({"height": np.where(patient == 11, 2, NOISE)}, truth, patient.astype(str))


@pytest.mark.parametrize(("stays", "repeats"), [(40, 30), (150, 15), (1500, 3), (30_000, 1)])
def test_honest_columns_pass(stays, repeats):
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        age, male = rng.uniform(18, 90, stays), rng.random(stays) < 0.55
        unit = rng.choice(["cardiac", "medical", "neuro", "surgical", ""], stays)
        statics = {
            "age": age.round(),
            "age_days": (365 * age).round(),
            "sex": np.where(male, "m", "f"),
            "unit": unit,
            "hospital_id": rng.integers(0, 5 + stays // 20, stays),
            "site": rng.integers(0, 5 + stays // 20, stays).astype(str),
            "weight": np.where(rng.random(stays) < 0.1, np.nan, rng.normal(80, 15, stays)),
            "platelets": 1000 * rng.integers(100, 600, stays),
            "transplant": rng.random(stays) < 0.02,
        }
        risks = np.column_stack(
            [
                np.tile(np.geomspace(0.3, 0.5 / stays, 300), (stays, 1)),
                0.05 * male,
                np.where(unit == "cardiac", 0.5, 0.01),
                0.3 * (~male & (age < 25)),
                1 / (1 + np.exp((70 - age) / 10)),
            ]
        )
        check(statics, (rng.random(risks.shape) < risks).astype(np.int8))


@pytest.mark.parametrize("name", ["eicu", "physionet2012"])
def test_real_cohorts_pass_at_every_size(real_data, name):
    cohort = read_cohort(
        real_data / f"{name}-cohort", window_hours=1, labels=True, privileged=False
    )
    order = np.random.default_rng(0).permutation(len(cohort))
    for size in 50, 200, 1000, len(cohort):
        check_statics(cohort, order[:size])
    cohort.statics["x"] = cohort.truth[:, 0].astype(float)
    with pytest.raises(InputError, match=f"x gives away the label {cohort.labels[0]}"):
        check_statics(cohort, order)
