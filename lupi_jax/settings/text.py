"""The `text` section: how notes become concepts."""

from dataclasses import dataclass

from lupi_jax.limits import MAX_VOCABULARY
from lupi_jax.settings.option import option

CLINICAL_TYPES = (
    "T019",  # Congenital Abnormality
    "T020",  # Acquired Abnormality
    "T033",  # Finding
    "T037",  # Injury or Poisoning
    "T046",  # Pathologic Function
    "T047",  # Disease or Syndrome
    "T048",  # Mental or Behavioral Dysfunction
    "T060",  # Diagnostic Procedure
    "T061",  # Therapeutic or Preventive Procedure
    "T121",  # Pharmacologic Substance
    "T184",  # Sign or Symptom
    "T190",  # Anatomical Abnormality
    "T191",  # Neoplastic Process
    "T195",  # Antibiotic
)


@dataclass(frozen=True)
class TextSettings:
    """Which terms are looked for in notes, and where."""

    terms: str = option(
        "",
        "A `concept,term` table, or UMLS's MRCONSO.RRF or its folder. "
        "Empty means frequent phrases of the training notes.",
        path=True,
    )
    semantic_types: tuple[str, ...] = option(
        CLINICAL_TYPES,
        "The UMLS semantic types to keep, by identifier or name. Empty means all, "
        "and then MRSTY.RRF is not needed.",
    )
    skip_sections: tuple[str, ...] = option((), "Headings of note sections to leave out.")
    skip_diagnosis_sections: bool = option(
        False, "Leaves out the discharge-diagnosis sections, which spell out the labels."
    )
    min_phrase_patients: int = option(10, "Training patients that a mined phrase needs.", low=5)
    max_phrase_share: float = option(
        0.8,
        "With 200 training patients or more, a phrase in a larger share of them is boilerplate.",
        low=0.01,
        high=1,
    )
    max_phrase_words: int = option(4, "Words in the longest mined phrase.", low=1, high=6)
    max_phrases: int = option(5000, "Mined phrases to keep.", low=1, high=MAX_VOCABULARY)
