"""The `data` section: which cohort, and how it is split."""

from dataclasses import dataclass

from lupi_jax.settings.option import option

SOURCES = ("cohort", "mimic3", "mimic4", "eicu", "meds")


@dataclass(frozen=True)
class DataSettings:
    """Where the stays come from and what is made of them."""

    source: str = option("cohort", "The layout of `root`.", choices=SOURCES)
    root: str = option(
        "", "The data's folder. Empty with `mimic3` means a simulated database.", path=True
    )
    window_hours: int = option(48, "Hours from admission that the model reads.", low=1, high=2016)
    future_hours: int = option(
        0,
        "Hours after the window whose values become concepts, for training only.",
        low=0,
        high=2016,
    )
    test_fold: str = option("", "With a `fold` column, the test fold. Empty means the first.")
    test_fraction: float = option(
        0.2, "With neither `split` nor `fold`, the share of patients tested on.", low=0, high=0.9
    )
    split_seed: int = option(0, "Seeds that split, apart from the training seed.", low=0)
    ignore: tuple[str, ...] = option((), "Columns of `stays` or variables to leave out.")
    min_concept_stays: int = option(
        50,
        "Training stays that a concept needs. A small cohort asks for 1 in 150, and at least 2.",
        low=1,
    )
    min_label_stays: int = option(
        1,
        "Positive training stays that a label needs. Above 1, a small cohort asks for 1 in 1,000, "
        "and at least 2.",
        low=1,
    )
