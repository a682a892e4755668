"""The `model` and `loss` sections: the network and what it minimises."""

from dataclasses import dataclass

from lupi_jax.settings.option import AUTO, option


@dataclass(frozen=True)
class ModelSettings:
    """The network. `auto` and -1 leave the choice to the method."""

    cell: str = option("auto", "The recurrent cell.", choices=("auto", "gru", "lstm"))
    units: int = option(64, "The cell's units.", low=1, high=4096)
    hours_per_step: int = option(AUTO, "Hours that the cell reads at each step.", low=1, high=2016)
    hidden: int = option(256, "Units of the feed-forward layer.", low=1, high=16384)
    width: int = option(
        128, "The width of g and of concept vectors; `paper` uses `units`.", low=1, high=2048
    )
    embeddings: str = option(
        "", "Concept vectors to start from: the output of `embed`, or a word2vec file.", path=True
    )
    embedding_start: str = option(
        "auto",
        "Otherwise, where they start: eigenvectors of positive PMI, Eq. 2, or noise.",
        choices=("auto", "pmi", "cooccurrence", "random"),
    )
    dropout: float = option(AUTO, "Dropout on the pooled features.", low=0, high=0.95)
    variable_dropout: float = option(
        AUTO, "The chance that a variable is dropped whole from a training stay.", low=0, high=0.95
    )
    mixup: bool = option(True, "Whether to train on blends of two stays.")
    refine: bool = option(
        True, "Whether a ridge model joins the networks, for methods on the default's encoder."
    )
    random_features: int = option(2048, "The ridge model's random features.", low=1, high=16384)
    hierarchy: bool = option(
        True, "Whether, in refining, a rare ICD code borrows from the others of its chapter."
    )
    precision: str = option(
        "auto",
        "Operands of the large matrix products in training. `auto` is bfloat16 for runs of 1,000 "
        "steps or more on a CPU that has instructions for it, and for those of a 128-unit LSTM on "
        "an H100 or H200.",
        choices=("auto", "float32", "bfloat16"),
    )

    @property
    def operands(self) -> str:
        """The dtype of the operands of training's products."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"


@dataclass(frozen=True)
class LossSettings:
    """The weight of each term; 0 removes it. C counts labels and d concepts."""

    labels: float = option(1.0, "The labels' cross-entropy.", low=0)
    matching: float = option(AUTO, "Matching, times C/d in `lupi`; Eq. 7's λ in `paper`.", low=0)
    teacher: float = option(1.0, "The cross-entropy of the head reading true concepts.", low=0)
    contrastive: float = option(AUTO, "Eq. 6, times C in `lupi`.", low=0)
    auxiliary: float = option(AUTO, "A baseline's own extra term.", low=0)
    concept_dropout: float = option(0.3, "Dropout on the teacher's concepts.", low=0, high=0.95)
    near: int = option(8, "The nearest negatives that Eq. 6 uses.", low=0)
    far: int = option(8, "The farthest negatives that Eq. 6 uses.", low=0)
    margin: float = option(1.4, "The margin of Eq. 6.", low=0)
