import dataclasses

import numpy as np
import pytest

from lupi_jax.errors import InputError
from lupi_jax.evaluation.scored import Scored
from tests.evaluation.made_up import scored


@pytest.mark.parametrize("stays", [0, 2])
@pytest.mark.parametrize("people", [False, True])
def test_round_trip(tmp_path, stays, people):
    run = scored(np.eye(2)[:stays], np.eye(2)[:stays], labels=("038", "é\n"), seed=np.int64(3))
    if people:
        sex, age = np.array(["F", ""], object), np.array([50, np.nan])
        run = dataclasses.replace(run, sex=sex[:stays], age=age[:stays])
    run.save(tmp_path / "run")
    np.testing.assert_equal(vars(Scored.load(tmp_path / "run")), vars(run))
    assert (tmp_path / "run").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("kept", [0, 3, 500])
def test_a_cut_file_is_named(tmp_path, kept):
    path = tmp_path / "run.npz"
    scored([[1]], [[0.5]]).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"run\.npz is damaged"):
        Scored.load(path)


def test_wrong_shapes_and_nan_are_refused():
    with pytest.raises(ValueError, match="probabilities has shape"):
        scored([[1, 0]], [[0.5]])
    with pytest.raises(ValueError, match="not finite"):
        scored([[1]], [[np.nan]])


def test_a_label_that_was_not_modelled_is_unknown():
    run = scored([[1, 0]], [[0.75, 0.25]]).on_labels(["L1", "new", "L0"])
    assert run.truth.tolist() == [[0, -1, 1]]
    assert run.probabilities.tolist() == [[0.25, 0, 0.75]]
    assert run.train_positives.tolist() == [100, 0, 100]
