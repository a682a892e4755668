"""The `prepare` section: how a raw database becomes a cohort folder."""

from dataclasses import dataclass

from lupi_jax.settings.option import option

LABELS = ("groups", "codes", "ccs", "mortality", "long_stay", "table", "none")
CONCEPTS = ("notes", "drugs", "procedures", "treatments", "care_plans", "history", "admission")
STAYS = ("auto", "all", "first_of_admission", "first_of_patient")


@dataclass(frozen=True)
class PrepareSettings:
    """Which stays, labels, variables and concepts are taken from MIMIC, eICU or MEDS."""

    labels: str = option(
        "groups",
        "Three-digit ICD-9 groups, full ICD-9 codes, CCS categories, death in hospital, a long "
        "ICU stay, the labels of `label_table`, or none (a cohort only to predict on).",
        choices=LABELS,
    )
    label_table: str = option(
        "", "With `labels=table`, a table laid out as a cohort folder's `labels`.", path=True
    )
    long_stay_days: float = option(7.0, "A long ICU stay lasts more than this.", low=0, high=365)
    concepts: tuple[str, ...] = option(
        (), "Kinds of privileged information. Empty means every kind there is.", choices=CONCEPTS
    )
    stays: str = option(
        "auto",
        "Which ICU stays to keep. `auto` is `all` for eICU, which records diagnoses by stay, and "
        "`first_of_admission` elsewhere.",
        choices=STAYS,
    )
    min_age: int = option(18, "The youngest age kept, in years at ICU admission.", low=0, high=90)
    min_stay_hours: int = option(0, "The shortest ICU stay kept.", low=0)
    variables: str = option(
        "", "A table of items, units and ranges that extends the packaged one.", path=True
    )
    split: str = option(
        "auto",
        "`hospital` makes five folds of whole eICU hospitals. `auto` takes a MEDS dataset's own "
        "splits, and is otherwise `patient`.",
        choices=("auto", "patient", "hospital"),
    )
    notes_root: str = option(
        "", "The folder of MIMIC-IV-Note, if it is not inside `data.root`.", path=True
    )
    meds_labels: str = option(
        "",
        "A MEDS label file, or a folder of one task's files, in place of `labels`. Each row "
        "becomes a stay whose window ends at its prediction time.",
        path=True,
    )
    meds_admission: str = option(
        "^ICU_ADMISSION",
        "Pattern of the MEDS codes that start a stay. Empty means each subject's first event.",
    )
    meds_discharge: str = option("^ICU_DISCHARGE", "Pattern of the MEDS codes that end a stay.")
    meds_hospital_discharge: str = option(
        "^HOSPITAL_DISCHARGE", "Pattern of the MEDS codes that end a hospital admission."
    )
    meds_diagnoses: str = option(
        "^(?:DIAGNOSIS//)?ICD/*(9|10)(?:CM)?/+(.+)",
        "Pattern of MEDS diagnosis codes, with one group for the ICD version and one for the code.",
    )
    meds_variables: str = option(
        "",
        "Pattern of further numeric MEDS codes to read under their own names. Empty means none, "
        "or all if no code is a known item.",
    )
    meds_drugs: str = option(
        "(?i)^(medication|infusion|drug|rxnorm)", "Pattern of the MEDS codes that are drugs."
    )
    meds_procedures: str = option(
        "(?i)^(procedure|treatment|hcpcs|cpt|icd9proc|icd10pcs)",
        "Pattern of the MEDS codes that are procedures.",
    )
    meds_notes: str = option(
        "(?i)^(note|discharge_(note|summary))", "Pattern of the MEDS codes whose text is a note."
    )
