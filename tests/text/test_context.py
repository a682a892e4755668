"""Negated, family and hypothetical mentions."""

import collections
import csv
import re
from pathlib import Path

import pytest

from lupi_jax.text import Matcher
from lupi_jax.text.cues import CUES, phrases
from lupi_jax.text.search import to_sequences

STATUS = {"p": "present", "n": "negated", "f": "family", "h": "hypothetical"}
MARK = re.compile(r"\[([pnfh])\|([^\]]+)\]")
LINES = (Path(__file__).parent / "sentences.txt").read_text(encoding="utf-8").splitlines()
CASES = [x.replace("\\n", "\n").replace("\\r", "\r") for x in LINES if x and x[0] != "#"]


def found_and_expected(case):
    text = MARK.sub(r"\2", case)
    expected = [(term, STATUS[letter]) for letter, term in MARK.findall(case)]
    matcher = Matcher({" ".join(term.split()): term for term, _ in expected})
    return [(text[m.start : m.end], m.status) for m in matcher.find(text)], expected


@pytest.mark.parametrize("case", CASES)
def test_model_labelled_sentence(case):
    found, expected = found_and_expected(case)
    assert found == expected


@pytest.mark.parametrize("verb", ["", "is", "was", "were", "remains", "has been", "came back"])
@pytest.mark.parametrize(
    "cue", ["negative for", "neg for", "ruled out for", "free of", "not seen to have"]
)
def test_a_cue_that_looks_back_never_hides_one_that_looks_forward(verb, cue):
    found, expected = found_and_expected(f"[p|Anemia] aside, she {verb} {cue} [n|pneumonia].")
    assert found == expected


def test_a_cue_inside_a_term_negates_nothing():
    matcher = Matcher({"migraine without aura": "a", "asthma": "b", "no appetite": "c"})
    assert [m.status for m in matcher.find("Migraine without aura and asthma.")] == ["present"] * 2
    assert [m.status for m in matcher.find("No appetite or asthma.")] == ["present", "negated"]


def test_no_cue_has_two_roles():
    roles = collections.defaultdict(set)
    for role, text in CUES.items():
        cues = to_sequences(phrases(text))
        words = (cues.words[number - 1] for number in cues.numbers)
        for length in cues.lengths:
            roles[" ".join(next(words) for _ in range(length))].add(role)
    assert {cue: found for cue, found in roles.items() if len(found) > 1} == {}


def test_negation_f1_on_the_negex_sentences(real_data):
    with (real_data / "text" / "negex.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    counts = collections.Counter()
    for row in rows:
        mentions = Matcher({row["concept"].lower(): "x"}).find(row["sentence"].lower())
        counts[row["status"] == "negated", any(m.status == "negated" for m in mentions)] += 1
    hits, errors = counts[True, True], counts[True, False] + counts[False, True]
    assert len(rows) == 758
    assert 2 * hits / (2 * hits + errors) >= 0.95
