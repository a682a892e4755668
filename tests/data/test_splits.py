import numpy as np
import pytest

from lupi_jax.data import splits
from lupi_jax.data.cohort import read_cohort
from lupi_jax.errors import InputError
from lupi_jax.settings.data import DataSettings

PATIENT = np.arange(60) // 3


def make(order=slice(None), **columns):
    """Case C6: 20 patients of three stays each."""
    stays = {"stay_id": np.arange(1, 61), "patient_id": [f"p{n + 1:02}" for n in PATIENT]}
    stays = {name: np.array(values)[order] for name, values in (stays | columns).items()}
    series = {"stay_id": range(1, 61), "hour": [0] * 60, "hr": [1] * 60}
    frames = {"stays": stays, "series": series}
    return read_cohort(frames, window_hours=1, labels=False, privileged=False)


def test_c6_a_drawn_split_keeps_patients_whole_whatever_the_row_order():
    cohort, shuffled = make(), make(np.random.default_rng(0).permutation(60))
    drawn = set()
    for seed in range(5):
        data = DataSettings(split_seed=seed)
        split = splits.split_cohort(cohort, data)
        assert [len(part) for part in split] == [48, 0, 12]
        assert set(cohort.patients[split.train]).isdisjoint(cohort.patients[split.test])
        for ours, theirs in zip(split, splits.split_cohort(shuffled, data), strict=True):
            assert cohort.stay_ids[ours].tolist() == shuffled.stay_ids[theirs].tolist()
        drawn.add(tuple(split.test))
    assert len(drawn) == 5


@pytest.mark.parametrize(("column", "parts"), [("split", ["train", "test"]), ("fold", ["0", "1"])])
def test_c6_a_given_overlap_is_named(column, parts):
    cohort = make(**{column: np.where(np.arange(60) == 2, parts[1], parts[0])})
    with pytest.raises(InputError, match=r"patient p01 is in both .*stay 1\) and .*stay 3\)"):
        splits.split_cohort(cohort, DataSettings())


def test_a_given_split_is_kept():
    cohort = make(split=np.array(["train", "validation", "test", "train"])[PATIENT % 4])
    split = splits.split_cohort(cohort, DataSettings())
    for name, rows in split._asdict().items():
        assert set(rows) == set(np.flatnonzero(cohort.split == name))
    assert not len(splits.split_cohort(make(split=["train"] * 60), DataSettings()).test)


def test_folds():
    cohort = make(fold=np.array([10.0, 2.0, 3.0])[PATIENT % 3])
    assert splits.test_folds(cohort) == ["2", "3", "10"]
    for asked, fold in ("", "2"), ("10", "10"):
        split = splits.split_cohort(cohort, DataSettings(test_fold=asked))
        assert set(split.test) == set(np.flatnonzero(cohort.fold == fold))
        assert len(split.train) + len(split.test) == 60
    with pytest.raises(InputError, match="are 2, 3, 10"):
        splits.split_cohort(cohort, DataSettings(test_fold="4"))
    with pytest.raises(InputError, match="no fold column"):
        splits.split_cohort(make(), DataSettings(test_fold="4"))
    with pytest.raises(InputError, match="left to train on"):
        splits.split_cohort(make(fold=[1] * 60), DataSettings())


def test_patient_folds_are_whole_even_and_free_of_row_order():
    rng = np.random.default_rng(0)
    patients = rng.integers(0, 300, 503).astype(str).astype(object)
    folds, order = splits.patient_folds(patients, 5, 1), rng.permutation(503)
    assert len(set(zip(patients, folds, strict=True))) == len(set(patients))
    assert sorted(np.bincount(folds)) == [100, 100, 101, 101, 101]
    assert (splits.patient_folds(patients[order], 5, 1) == folds[order]).all()
    assert (splits.patient_folds(patients, 5, 2) != folds).any()


def test_subsamples_are_nested_and_by_patient():
    cohort, rows = make(), np.arange(30, 60)
    kept = [set(splits.subsample(cohort, rows, share, 3)) for share in (0.01, 0.2, 0.5, 1)]
    assert [len(part) for part in kept] == [3, 6, 15, 30]
    assert kept[0] < kept[1] < kept[2] < kept[3] == set(rows)
    assert len(set(PATIENT[list(kept[2])])) == 5
