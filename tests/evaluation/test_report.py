import dataclasses
import os
import re
import shutil

import matplotlib.image
import numpy as np
import pytest

from lupi_jax.evaluation.comparison import compare
from lupi_jax.evaluation.metrics import metrics
from lupi_jax.evaluation.plots import save_summary
from lupi_jax.evaluation.report import write_report
from tests.evaluation.made_up import HOSTILE, made_up_runs, scored

pytestmark = pytest.mark.filterwarnings("error")


def report(folder, runs, result=None, **parts):
    parts = {"account": {}, "curves": {}, "concepts": {}, "statics": []} | parts
    write_report(folder / "report.html", runs=runs, result=result or metrics(runs[0]), **parts)
    return (folder / "report.html").read_text(encoding="utf-8")


def sections(html):
    return re.findall(r'<section id="(\w+)"', html)


@pytest.fixture
def browser(tmp_path):
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in [*flags, f"user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_in_a_browser_every_section_shows_and_names_stay_text(browser, tmp_path):
    script, maths, image = HOSTILE[0], HOSTILE[3], HOSTILE[4]
    signals = {"lupi": 1.5, "no_pi": 0.5, "oracle_teacher": 2.0, script: 1.0, maths: 1.0}
    runs = made_up_runs(signals, fractions=(0.3, 1), simulated=True, sex=np.full(200, image))
    runs = [dataclasses.replace(run, labels=HOSTILE) for run in runs]
    report(
        tmp_path,
        runs,
        compare(runs, draws=40),
        account={
            "source": script,
            "flow": [["all stays", 2000], [image, 1400]],
            "dropped": {script: 3},
            "missing": {image: script},
        },
        curves={"lupi": {"epoch": [1, 2], "loss": [2, 1], maths: [1, 1], "肺炎": [1, 0]}},
        concepts=dict.fromkeys(HOSTILE, HOSTILE),
        statics=HOSTILE,
    )
    browser.set_window_size(1200, 900)
    browser.get((tmp_path / "report.html").as_uri())

    def find(selector):
        return browser.find_elements("css selector", selector)

    assert find("h1")[0].text == "Privileged information helps on this data."
    assert "Simulated data" in find(".banner")[0].text
    assert [x.get_attribute("id") for x in find("section")] == [
        "results", "cohort", "training", "prevalence", "learning", "calibration", "subgroups",
        "labels",
    ]  # fmt: skip
    assert [x.size["height"] > 150 for x in find("svg")] == [True] * 5
    assert {x.text for x in find("#labels tbody th")} == set(HOSTILE)
    assert find("#labels td:last-child")[0].text == "; ".join(HOSTILE)
    assert find("#subgroups tbody th")[0].text == f"sex: {image}"
    drawn = find("#results svg")[0].get_attribute("textContent")
    assert all(name in drawn for name in (script, maths, "oracle_teacher (upper bound)"))
    assert not find("script, img, iframe, link, object, [src], [onerror], a:not([href^='#'])")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []

    rare = find("#results details")[2]
    assert "macro AUC" not in rare.text
    rare.find_element("tag name", "summary").click()
    assert "macro AUC" in rare.text
    browser.set_window_size(500, 900)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_a_single_run_holds_no_record_of_a_stay(tmp_path):
    sex, age = np.array(["F"] * 199 + ["one of a kind"]), np.full(200, 63.4567)
    patients = 7_654_000 + np.arange(200)
    (run,) = made_up_runs({"lupi": 1.0}, folds=1, sex=sex, age=age, patients=patients)
    html = report(tmp_path, [run])
    assert f"macro AUC of {metrics(run)['all']['macro_auc']:.3f}" in html
    assert "Simulated" not in html
    assert not re.search(r"one of a kind|\b7,?654,?\d{3}\b", html)
    # Whatever depends on the order of the stays would differ.
    rows = ("patients", "truth", "probabilities", "sex", "age")
    backwards = dataclasses.replace(run, **{name: getattr(run, name)[::-1] for name in rows})
    assert report(tmp_path, [backwards]) == html


@pytest.mark.parametrize("compared", [False, True])
def test_no_test_stays(tmp_path, compared):
    runs = made_up_runs({"lupi": 1.0}, stays=0, folds=1)
    curves = {"lupi": {"epoch": [1], "loss": [0.5]}}
    html = report(tmp_path, runs, compare(runs) if compared else None, curves=curves)
    assert "nothing to evaluate" in html
    assert sections(html) == ["cohort", "training", "labels"]


@pytest.mark.parametrize("truth", [0, -1])
def test_one_label_that_cannot_be_scored(tmp_path, truth):
    runs = [scored(np.full((30, 1), truth), np.zeros((30, 1)), fraction=f) for f in (1.0, 0.5)]
    assert "there is no macro AUC" in report(tmp_path, runs[:1])
    assert "covers 0 of 1 labels" in report(tmp_path, runs, compare(runs))


def test_two_thousand_labels(tmp_path):
    html = report(tmp_path, made_up_runs({"lupi": 1.0}, stays=12, labels=2000, folds=1))
    assert len(re.findall(r">L\d+</th>", html)) == 2000
    assert "calibration" not in sections(html)
    assert "No group has 20 test patients" in html


def test_the_summary_picture_shows_reference_and_baseline(tmp_path):
    save_summary(compare(made_up_runs({"lupi": 1, "no_pi": 0.8}), draws=20), tmp_path / "a.png")
    pixels = (255 * matplotlib.image.imread(tmp_path / "a.png")[..., :3]).round()
    for color in [0x0B, 0x7A, 0x75], [0xB8, 0x56, 0x0F]:
        assert (pixels == color).all(axis=-1).sum() > 500
