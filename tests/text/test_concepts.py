"""The notes x concepts matrix, from a terminology and from mined phrases."""

import collections
import csv
import gzip
import random

import numpy as np
import pytest

from lupi_jax.settings.text import TextSettings
from lupi_jax.text import concepts, note_concepts, phrases, tokens


def run(texts, patients=None, fit=None, **settings):
    patients = np.arange(len(texts)) if patients is None else np.array(patients)
    fit = np.ones(len(texts), bool) if fit is None else np.array(fit)
    matrix, names = note_concepts(texts, patients, fit, TextSettings(**settings))
    assert matrix.shape == (len(texts), len(names))
    assert names == sorted(set(names)) and set(matrix.data) <= {1}
    return [{names[i] for i in row.nonzero()[0]} for row in matrix.toarray()], names


@pytest.fixture
def terms(tmp_path):
    path = tmp_path / "terms.csv"
    path.write_text("concept,term\n" + "".join(f"{x},{x}\n" for x in ["sepsis", "gout", "anemia"]))
    return str(path)


def test_only_present_mentions_of_training_concepts_count(terms):
    texts = ["Sepsis, sepsis. No gout.", "Mother had gout. Return if anemia.", "", "Gout. Sepsis."]
    rows, _ = run(texts, fit=[1, 1, 1, 0], terms=terms)
    assert rows == [{"sepsis"}, set(), set(), {"sepsis"}]


@pytest.mark.parametrize(
    "section",
    [
        "Discharge Diagnosis:\nsepsis\n\nDischarge Condition:\n",
        "DISCHARGE DIAGNOSES:  1. Sepsis.  DISCHARGE MEDICATIONS:  For ",
        "Discharge Diagnosis:\nPrimary:\nsepsis\n\nSecondary:\nsepsis\n\nSomething Else:\n",
        "FINAL DIAGNOSIS\n\nSEPSIS\n\nPLAN\n",
        "Primary diagnosis: sepsis\nSecondary Diagnoses: sepsis\nAddendum: ",
        "**Discharge Diagnosis(es):**\r\n- Sepsis: treated\r\nFollow-up: ",
        "Final diagnosis - sepsis\nDisposition: ",
    ],
)
def test_one_setting_leaves_out_the_diagnosis_sections(terms, section):
    note = f"The final diagnosis was clear. Working diagnosis: anemia.\n{section}gout"
    assert run([note], terms=terms)[1] == ["anemia", "gout", "sepsis"]
    assert run([note], terms=terms, skip_diagnosis_sections=True)[1] == ["anemia", "gout"]
    assert run([note] * 10, skip_diagnosis_sections=True)[1].count("sepsis") == 0


def test_the_aci_notes_yield_sensible_concepts_with_or_without_pruning(real_data, monkeypatch):
    with gzip.open(real_data / "text" / "aci-notes.csv.gz", "rt", encoding="utf-8") as file:
        notes = [row["text"] for row in csv.DictReader(file)]
    table = str(real_data / "text" / "disease-terms.csv.gz")
    rows, names = run(notes, terms=table)
    assert rows[3] == {"congestive heart failure [DOID:6000]", "diabetes mellitus [DOID:9351]",
                       "type 2 diabetes mellitus [DOID:9352]"}  # fmt: skip
    counts = collections.Counter(name for row in rows for name in row)
    assert counts.most_common(1)[0][0] == "hypertension [DOID:10763]"
    assert not any("leukemia" in name for name in names)
    monkeypatch.setattr(concepts, "_LARGE_TERMINOLOGY", 0)
    assert run(notes, terms=table) == (rows, names)
    mined = set(run(notes)[1])
    assert {"congestive heart failure", "shortness of breath", "metformin", "x ray"} <= mined
    assert not {"patient", "chief complaint", "the", "of", "right"} & mined


def test_mining_keeps_findings_and_drops_the_rest():
    note = (
        "Admission Date: [**2150-3-1**] MRN 1234567 AB12345. Seen by Dr. Jane Q. Smith-Lee.\n"
        "The patient had acute kidney injury and pleural effusions, h/o gout. No fever.\n"
        "Mother had lymphoma. Return if chest pain. Take 2 tablets PO q6h."
    )
    assert run([note] * 10)[1] == ["acute kidney injury", "gout", "pleural effusion"]


def test_a_phrase_needs_enough_training_patients(monkeypatch):
    monkeypatch.setattr(phrases, "_BLOCK_WORDS", 4)
    monkeypatch.setattr(tokens, "BATCH_CHARS", 32)
    texts = ["Zebulon. Sepsis."] * 90 + ["Sepsis."] + ["Gout. Zebulon. Sepsis."] * 20
    patients = [*range(9)] * 10 + [9] + [*range(10, 30)]
    rows, names = run(texts, patients, fit=[1] * 91 + [0] * 20)
    assert names == ["sepsis"] and rows == [{"sepsis"}] * 111


def test_boilerplate_is_dropped_and_the_vocabulary_capped():
    texts = [f"Portal login. {'Sepsis.' * (i < 90)} {'Gout.' * (i < 30)}" for i in range(200)]
    assert run(texts)[1] == ["gout", "sepsis"]
    assert run(texts, max_phrases=1)[1] == ["sepsis"]


@pytest.mark.parametrize("texts", [[], [""], ["Sepsis."] * 3, ["No sepsis."] * 20])
def test_too_little_text_gives_no_concepts(texts):
    assert run(texts)[1] == []


def test_mining_equals_plain_counting_and_ignores_order_and_other_notes(monkeypatch):
    monkeypatch.setattr(phrases, "_BLOCK_WORDS", 300)
    monkeypatch.setattr(phrases, "_COVERED", 2)
    monkeypatch.setattr(phrases, "_COHESIVE", 0)
    rng = random.Random(0)
    words = ["renal", "cyst", "liver", "tumor", "bone", "ulcer"]
    notes = [[rng.choices(words, k=rng.randint(1, 6)) for _ in range(4)] for _ in range(240)]
    texts = [". ".join(map(" ".join, note)) for note in notes]
    patients = [rng.randrange(120) for _ in notes]
    fit = [patient % 4 > 0 for patient in patients]
    held = [
        {" ".join(s[i : i + n]) for s in note for n in range(1, 5) for i in range(len(s))}
        for note in notes
    ]
    pairs = {(x, p) for xs, p, used in zip(held, patients, fit, strict=True) if used for x in xs}
    frequent = {x for x, n in collections.Counter(x for x, _ in pairs).items() if n >= 5}
    rows, names = run(texts, patients, fit, min_phrase_patients=5)
    assert rows == [xs & frequent for xs in held]
    assert max(name.count(" ") for name in names) >= 2

    training = [i for i in range(240) if fit[i]][::-1]
    alone = run([texts[i] for i in training], [patients[i] for i in training], max_phrases=50)
    assert alone[1] == run(texts, patients, fit, max_phrases=50)[1]
