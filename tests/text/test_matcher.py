"""Finding terms: boundaries, spelling, offsets, sections, limits and threads."""

import random
import re
import subprocess
import sys

import pytest

from lupi_jax import limits
from lupi_jax.errors import InputError
from lupi_jax.text import Matcher, Mention, tokens
from lupi_jax.text.cues import CUES, phrases
from lupi_jax.text.scopes import STATUSES
from lupi_jax.text.words import singular


def spans(terms, text, **options):
    matcher = Matcher({term: term for term in terms}, **options)
    return [text[m.start : m.end] for m in matcher.find(text)]


def test_a_mention_has_concept_offsets_and_status():
    found = Matcher({"heart failure": "HF", "cough": "C"}).find("Heart failure. No cough.")
    assert found == [Mention("HF", 0, 13, "present"), Mention("C", 18, 23, "negated")]


def test_the_longest_term_wins_and_only_whole_words_match():
    terms = ["heart", "heart failure", "congestive heart failure", "failure to thrive", "ear"]
    text = "congestive heart failure; heart failure to thrive; heartburn; heart failures2"
    assert spans(terms, text) == ["congestive heart failure", "heart failure", "heart"]


@pytest.mark.parametrize(
    ("term", "text"),
    [
        ("heart failure", "HEART   FAILURE"),
        ("heart failure", "heart\nfailure"),
        ("heart failure", "heart \r\n  failure"),
        ("heart failure", "heart\u00a0failure"),
        ("congestive heart failure", "Congestive Heart\nFailure"),
        ("pleural effusion", "pleural effusions"),
        ("kidney stones", "kidney stone"),
        ("UTI", "UTIs"),
        ("COPD", "copd"),
        ("FEVER", "fever"),
        ("non-small cell cancer", "non small\u2010cell cancer"),
        ("Crohn's disease", "Crohn disease"),
        ("Crohn disease", "Crohn’s disease"),
        ("Graves' disease", "Graves disease"),
        ("E. coli", "E coli"),
        ("E coli", "E. Coli"),
        ("Sjogren syndrome", "Sjögren syndrome"),
        ("Sjögren syndrome", "Sjo\u0308gren syndrome"),
        ("β-thalassemia", "Β thalassemia"),
        ("fibrosis", "ﬁbrosis"),
        ("leukemia, acute (relapsed)", "leukemia, acute (relapsed)"),
    ],
)
def test_spellings_of_one_term(term, text):
    assert spans([term], f"He has {text}.") == [text]


@pytest.mark.parametrize(
    "text", ["heart. Failure", "heart, failure", "heart\n\nfailure", "heart\n- failure",
             "normal heart\nFailure to thrive", "heart [**Name**] failure", "heart ___ failure"],
)  # fmt: skip
def test_a_term_does_not_cross_a_break(text):
    assert spans(["heart failure"], text) == []


PLURALS = """
    allergies:allergy abscesses:abscess rashes:rash headaches:headache stenoses:stenosis
    metastases:metastasis emboli:embolus varices:varix viruses:virus doses:dose causes:cause
    diseases:disease vertebrae:vertebra diabetes:diabetes sepsis:sepsis reflexes:reflex
"""


@pytest.mark.parametrize("pair", PLURALS.split())
def test_singular(pair):
    plural, expected = pair.split(":")
    assert singular(plural) == singular(expected) == expected


def test_an_abbreviation_is_not_the_word_that_it_spells():
    terms = ["ALL", "COLD", "MG", "AIDS"]
    assert spans(terms, "All is well; all cold, 5 mg, hearing aids. TAKE ALL PILLS.") == []
    assert spans(terms, "Relapsed ALL, COLD, MG and AIDS.") == terms
    matcher = Matcher({"cold": "word", "COLD": "lung", "B-cell ALL": "long", "ALL": "short"})
    found = matcher.find("Cold, COLD, B-cell ALL, ALL")
    assert [m.concept for m in found] == ["word", "lung", "long", "short"]


def test_deidentification_marks_hide_their_content_and_end_no_sentence():
    text = "No word from [**Hospital1 18**] or [**Stroke St. 2**], or stroke."
    found = Matcher({"hospital1": "a", "stroke": "b"}).find(text)
    assert found == [Mention("b", len(text) - 7, len(text) - 1, "negated")]


def test_offsets_count_characters_of_the_original_text():
    texts = ["İß 38°C 😷 \ud800\0 肺炎 — fever", "", "\ufeff• é\r\nfever…", "fever"]
    found = Matcher({"fever": "F"}).find_all(texts)
    expected = [[(m.start(), m.end()) for m in re.finditer("fever", text)] for text in texts]
    assert [[(m.start, m.end) for m in mentions] for mentions in found] == expected


def test_no_terms_and_no_text():
    assert Matcher({}).find("fever") == Matcher({"": "a", "--": "b"}).find("-- fever") == []
    assert Matcher({"fever": "F"}).find_all([]) == []
    with pytest.raises(InputError, match="must be text"):
        Matcher({float("nan"): "F"})


NOTE = """Social History:
smoking

Notes from the ward:
fever and social history of falls
PLAN
cough
"""


@pytest.mark.parametrize(
    ("skipped", "left"),
    [
        ([], ["smoking", "fever", "falls", "cough"]),
        (["social history"], ["fever", "falls", "cough"]),
        (["NOTES FROM THE WARD:"], ["smoking", "cough"]),
        ("Plan", ["smoking", "fever", "falls"]),
    ],
)
def test_sections_can_be_left_out(skipped, left):
    assert spans(["smoking", "fever", "fall", "cough"], NOTE, skip_sections=skipped) == left


def test_a_note_past_the_limit_is_refused_without_its_text():
    with pytest.raises(InputError, match=r"characters in note 2: 2,000,005") as error:
        Matcher({"fever": "F"}).find_all(["", "x" * limits.MAX_NOTE_CHARS + "fever"])
    assert "fever" not in str(error.value)


def test_longest_match_equals_a_plain_search_on_random_words():
    rng = random.Random(0)
    words = [f"w{number}" for number in range(300)]  # More than one byte holds.
    draw = lambda n: tuple(rng.choice(words[: rng.choice([3, 300])]) for _ in range(n))  # noqa: E731
    terms = {draw(rng.randint(1, 4)) for _ in range(400)}
    text, expected, at = draw(3000), [], 0
    while at < len(text):
        length = next((n for n in (4, 3, 2, 1) if text[at : at + n] in terms), 0)
        expected += [" ".join(text[at : at + length])] if length else []
        at += length or 1
    assert spans(map(" ".join, terms), " ".join(text)) == expected


def test_fuzzed_notes_give_valid_mentions_whatever_their_batch(monkeypatch):
    rng = random.Random(0)
    terms = {"fever": "a", "heart failure": "b", "ALL": "c", "no pain": "d", "E. coli": "e"}
    cues = [rng.choice(phrases(text)) for text in CUES.values() for _ in range(3)]
    marks = [*".,:;()-+?/'*#_\n\n\n\r\t\0é•\u0301\xad½😷\ud800", "[**", "**]", "1.", "Plan:", "A"]
    pieces = [[*terms, "heart", "failure"], cues, marks]
    texts = [
        "".join(rng.choice(rng.choice(pieces)) + rng.choice(["", " ", " "]) for _ in range(n % 40))
        for n in range(1200)
    ]
    matcher = Matcher(terms, skip_sections=["plan"])
    monkeypatch.setattr(tokens, "BATCH_CHARS", 4000)
    found = matcher.find_all(texts)
    assert found == [matcher.find(text) for text in texts]
    assert {m.status for mentions in found for m in mentions} == set(STATUSES)
    for text, mentions in zip(texts, found, strict=True):
        edges = [edge for m in mentions for edge in (m.start, m.end)]
        assert edges == sorted(edges)
        for m in mentions:
            assert [x.concept for x in matcher.find(text[m.start : m.end])] == [m.concept]


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from lupi_jax.text import Matcher\n"
        "print(sum(map(len, Matcher({'fever': 'F'}).find_all(['fever. ' * 500] * 100))))\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "50000\n"
