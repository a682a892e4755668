import dataclasses
import json

import numpy as np
import pytest
from scipy.stats import norm

from lupi_jax.evaluation.bootstrap import draw_patients
from lupi_jax.evaluation.comparison import compare, summary
from lupi_jax.evaluation.metrics import BLOCKS, METRICS, metrics
from tests.evaluation.made_up import made_up_runs, sklearn_metrics

pytestmark = pytest.mark.filterwarnings("error")


def four(block):
    return [block[metric] for metric in METRICS]


def test_estimates_and_paired_intervals_are_those_of_a_sklearn_loop():
    runs = made_up_runs({"no_pi": 0.7, "lupi": 1.0}, stays=60, labels=3, seeds=2)
    result = compare(runs, draws=5, seed=4)
    codes = np.unique([run.patients for run in runs])
    weights = np.ones((6, codes.max() + 1))
    weights[1:, codes] = draw_patients(len(codes), 5, 4)
    assert (weights[:, codes].sum(axis=1) == 60).all()

    def expected(method):
        seeds = [[r for r in runs if (r.method, r.seed) == (method, seed)] for seed in (0, 1)]
        return np.array([[sklearn_metrics(folds, [0, 1], w) for w in weights] for folds in seeds])

    lupi, no_pi = expected("lupi"), expected("no_pi")
    (difference,) = result["differences"]
    for entry, values in (result["methods"]["lupi"], lupi), (difference, lupi - no_pi):
        values = values.mean(axis=0)
        np.testing.assert_allclose(four(entry["common"]), values[0], atol=1e-6)
        ends = np.percentile(values[1:], [2.5, 97.5], axis=0).T
        np.testing.assert_allclose(four(entry["intervals"]["common"]), ends, atol=1e-6)
    spread = four(result["methods"]["lupi"]["seed_sd"]["common"])
    np.testing.assert_allclose(spread, lupi[:, 0].std(axis=0, ddof=1), atol=1e-6)


def test_one_run_has_the_blocks_of_metrics_json():
    (run,) = made_up_runs({"lupi": 1.0}, folds=1)
    entry, alone = compare([run], draws=10)["methods"]["lupi"], metrics(run)
    assert {key: entry[key] for key in alone if key != "labels"}.items() <= alone.items()


def test_intervals_cover_the_true_difference_about_as_often_as_they_claim():
    truth, covered = norm.cdf(1.0 / 2**0.5) - norm.cdf(0.7 / 2**0.5), 0
    for cohort in range(100):
        runs = made_up_runs({"lupi": 1.0, "no_pi": 0.7}, labels=2, folds=1, cohort=cohort)
        low, high = compare(runs, draws=128)["differences"][0]["intervals"]["all"]["macro_auc"]
        covered += low < truth < high
    assert 87 <= covered <= 99


def test_repeating_a_patients_stays_does_not_narrow_the_interval():
    (run,) = made_up_runs({"lupi": 1.0}, folds=1, sex=None, age=None)
    rows = {x: getattr(run, x).repeat(4, axis=0) for x in ("patients", "truth", "probabilities")}
    once, repeated = (
        four(compare([x], draws=50)["methods"]["lupi"]["intervals"]["all"])
        for x in (run, dataclasses.replace(run, **rows))
    )
    np.testing.assert_allclose(once, repeated)


def test_methods_are_scored_on_the_labels_they_share_in_each_fold():
    runs = made_up_runs({"lupi": 1.0}, labels=3)
    kept = ["L2", "L0"], ["L0", "L1"]
    twins = [
        dataclasses.replace(run.on_labels(labels), method="no_pi")
        for run, labels in zip(runs, kept, strict=True)
    ]
    result = compare(runs + twins, draws=10)
    assert four(result["differences"][0]["intervals"]["all"]) == [[0, 0]] * 4
    assert result["labels"]["L2"]["auc"]["lupi"] == metrics(runs[0])["labels"]["L2"]["auc"]


def test_common_labels_are_decided_once_from_all_folds():
    runs = made_up_runs({"lupi": 1.0}, labels=2)
    counts = np.array([[12, 11], [8, 8]])
    runs = [dataclasses.replace(r, train_positives=n) for r, n in zip(runs, counts, strict=True)]
    assert [x["group"] for x in compare(runs, draws=0)["labels"].values()] == ["common", "rare"]


@pytest.mark.parametrize(
    ("signals", "words"),
    [
        ({"lupi": 1.5, "no_pi": 0.5}, "Privileged information helps"),
        ({"lupi": 1.0, "no_pi": 1.0}, "does not measurably help"),
        ({"lupi": 0.5, "no_pi": 1.5}, "does not help on this data: it makes predictions worse"),
        ({"lupi": 1.0, "no_pi": 0.5, "lightgbm": 2.0}, "lupi is behind lightgbm"),
        ({"lupi": 1.5, "logistic": 0.5}, "cannot tell"),
        ({"oracle_teacher": 2.0, "no_pi": 0.5}, "oracle_teacher (upper bound) is ahead of no_pi"),
        ({"mtl": 1.0}, "cannot tell"),
    ],
)
def test_the_summary_says_what_was_found(signals, words):
    result = compare(made_up_runs(signals), draws=100)
    assert words in summary(json.loads(json.dumps(result, allow_nan=False)))


@pytest.mark.parametrize("reference", ["logistic", "oracle_teacher", "no_pi"])
def test_only_a_usable_method_with_concepts_can_show_that_they_help(reference):
    runs = made_up_runs({"no_pi": 0.5, "logistic": 2.0, "oracle_teacher": 2.0})
    assert "cannot tell" in summary(compare(runs, reference=reference, draws=20))


def test_each_pair_appears_once():
    runs = made_up_runs({"mtl": 1.0, "no_pi": 1.0, "lupi": 1.0})
    pairs = [(x["method"], x["against"]) for x in compare(runs, draws=0)["differences"]]
    assert pairs == [("lupi", "no_pi"), ("lupi", "mtl"), ("mtl", "no_pi")]


@pytest.mark.parametrize(("stays", "words"), [(0, "nothing to evaluate"), (6, "too few cases")])
def test_too_few_patients_get_no_interval(stays, words):
    result = compare(made_up_runs({"lupi": 3.0, "no_pi": 0.1}, stays=stays, fractions=(0.5, 1)))
    assert {x for b in BLOCKS for x in four(result["differences"][0]["intervals"][b])} == {None}
    assert words in summary(json.loads(json.dumps(result, allow_nan=False)))


def test_runs_that_cannot_be_paired_are_refused():
    runs = made_up_runs({"lupi": 1.0, "no_pi": 1.0})
    with pytest.raises(ValueError, match=r"no_pi.*needs one for each"):
        compare(runs[:-1])
    with pytest.raises(ValueError, match="different test stays"):
        compare([*runs[:-1], dataclasses.replace(runs[-1], patients=runs[-1].patients + 1)])
