import pytest

from lupi_jax.evaluation.comparison import compare, summary
from lupi_jax.evaluation.learning_curves import stays_to_match
from lupi_jax.evaluation.metrics import macro_auc
from tests.evaluation.made_up import made_up_runs


@pytest.mark.parametrize(
    ("scores", "target", "status", "stays"),
    [
        ([0.6, 0.7, 0.8], 0.75, "reached", 800),
        ([0.6, 0.7, 0.8], 0.8, "reached", 1600),
        ([0.6, 0.7, 0.8], 0.55, "at most", 100),
        ([0.6, 0.7, 0.8], 0.81, "not reached", None),
        ([0.76, 0.7, 0.8], 0.75, "reached", 800),
        ([0.6, 0.8, 0.7], 0.75, "not reached", None),
        ([None] * 3, None, "undefined", None),
    ],
)
def test_stays_to_match(scores, target, status, stays):
    assert stays_to_match([100, 400, 1600], scores, target) == {"status": status, "stays": stays}


def test_every_point_is_scored_on_the_labels_of_the_smallest_run():
    small, lupi, _, logistic, _, lightgbm = made_up_runs(
        {"lupi": 1.2, "logistic": 0.9, "lightgbm": 3.0}, stays=900, folds=1, fractions=(0.1, 1.0)
    )
    result = compare([small.on_labels(["L0", "L1"]), lupi, logistic, lightgbm], draws=0)
    curves = result["learning_curves"]
    expected = [macro_auc(run.truth[:, :2], run.probabilities[:, :2]) for run in (small, lupi)]
    assert curves["methods"]["lupi"]["all"] == pytest.approx(expected)
    assert curves["labels_scored"] == {"all": 2, "common": 2, "rare": 0}
    assert result["methods"]["lupi"]["all"]["labels_scored"] == 6
    assert 100 < curves["stays_to_match"]["logistic"]["lupi"]["all"]["stays"] < 1000
    assert "lightgbm trained on 1,000 stays is not reached by lupi" in summary(result)
