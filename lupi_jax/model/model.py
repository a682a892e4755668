"""A trained model: all that prediction needs, and no patient's row."""

import functools
import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float32, Int, Shaped

from lupi_jax.data.cohort import Cohort, Tables, read_cohort
from lupi_jax.data.features import Features
from lupi_jax.data.shift import check_scales
from lupi_jax.errors import InputError
from lupi_jax.evaluation.calibration import Calibration
from lupi_jax.methods.base import Stays
from lupi_jax.model.network import Ensemble
from lupi_jax.model.tabular import Linear, Trees

if TYPE_CHECKING:
    import pandas as pd

    from lupi_jax.data.concepts import Concepts

log = logging.getLogger(__name__)

Predictor = Ensemble | Linear | Trees

_CHUNK = 2048


@dataclass(frozen=True, repr=False)
class Model:
    """What `lupi_jax.load` returns.

    Attributes:
        method: The method's name.
        simulated: Whether it was trained on simulated data.
        features: The preprocessing, with the names of the variables and static columns.
        predictor: The weights.
        added: Heads on the predictor's representation, for the labels that `adapt` added.
        labels: The predictor's labels, then the added ones.
        concepts: The vocabulary.
        calibration: From logits to probabilities, and each label's threshold.
        training: `stays` by split, training `positives` by label, and the `test_fold`.
    """

    method: str
    simulated: bool
    features: Features
    predictor: Predictor
    added: list[Linear]
    labels: list[str]
    concepts: list[str]
    calibration: Calibration
    training: dict[str, Any]

    def __repr__(self) -> str:
        origin = ", trained on simulated data" if self.simulated else ""
        return f"<{self.method} model of {len(self.labels)} labels{origin}>"

    @property
    def upper_bound(self) -> bool:
        """Whether it is a teacher, which reads concepts at test time."""
        return isinstance(self.predictor, Ensemble) and self.predictor.method.upper_bound

    @property
    def thresholds(self) -> dict[str, float]:
        """The probability from which each label is predicted, chosen for micro F1."""
        return dict(zip(self.labels, self.calibration.thresholds.tolist(), strict=True))

    def predict(
        self, cohort: Tables, *, explain: int = 0, trust: Collection[str] = ()
    ) -> "pd.DataFrame":
        """Each label's probability for each stay, from the `stays` and `series` tables alone.

        Args:
            cohort: A cohort folder, or {"stays": frame, "series": frame}.
            explain: How many of each stay's top retrieved concepts to add as further columns.
            trust: Variables to accept although they seem to be in another unit.

        Returns:
            `stay_id` and a column per label, with a row per stay in the order of `stays`.
        """
        import pandas as pd  # Slow to import, and the command line does without it.

        ids, probabilities, explanation = self.predict_arrays(cohort, explain, trust)
        # Naming the columns last spares pandas two passes over their text.
        frame = pd.DataFrame(probabilities, copy=False)
        frame.insert(0, -1, ids)
        frame.columns = self._columns.view()
        return pd.concat([frame, pd.DataFrame(explanation)], axis=1) if explain else frame

    @functools.cached_property
    def _columns(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(["stay_id", *self.labels])

    def predict_arrays(
        self, tables: Tables, explain: int = 0, trust: Collection[str] = ()
    ) -> tuple[np.ndarray, Float32[np.ndarray, "stays labels"], dict[str, np.ndarray]]:
        """`predict` without pandas: stay ids, probabilities, and the columns of concepts."""
        self.require_deployable()
        if explain < 0 or (explain and not self._retrieves):
            raise InputError(
                f"explain takes a count, and a model that retrieves concepts (lupi or paper, "
                f"trained with concepts); this is {explain}, and {self!r}."
            )
        cohort = self.read(tables, trust=trust)
        chunks = self.chunks(cohort, np.arange(len(cohort)))
        parts = [(self._calibrated(stays), self._favoured(stays, explain)) for stays in chunks]
        probabilities, names = map(np.concatenate, zip(*parts, strict=True))
        explanation = {f"top_concept_{rank}": column for rank, column in enumerate(names.T, 1)}
        return cohort.stay_ids, probabilities, explanation

    def require_deployable(self) -> None:
        """Refuses a teacher."""
        if self.upper_bound:
            raise InputError(
                f"{self.method} is a teacher: it reads a stay's concepts, which exist only after "
                "the stay. Its scores are an upper bound and it cannot predict. Train lupi instead."
            )

    def read(self, tables: Tables, *, trust: Collection[str] = (), **options: Any) -> Cohort:
        """Reads a cohort as this model needs it, and reports how it differs from the training's."""
        options = {"labels": False, "privileged": False} | options
        like, hours = self.features.schema, self.features.hours
        cohort = read_cohort(tables, window_hours=hours, like=like, **options)
        check_hours(cohort)
        check_scales(self.features, cohort, trust)
        if absent := cohort.account["absent"]:
            log.warning(
                "Variables that %s lacks, taken as never measured: %s.",
                cohort.name,
                ", ".join(absent),
            )
        if extra := cohort.account["extra"]:
            log.info(
                "Columns of %s that the model does not use: %s.", cohort.name, ", ".join(extra)
            )
        return cohort

    def probabilities(
        self, cohort: Cohort, rows: Int[np.ndarray, "stays"], concepts: "Concepts | None" = None
    ) -> Float32[np.ndarray, "stays labels"]:
        """The calibrated probabilities of these rows. Only a teacher takes `concepts`."""
        parts = map(self._calibrated, self.chunks(cohort, rows, concepts))
        return np.concatenate([np.empty((0, len(self.labels)), np.float32), *parts])

    def _calibrated(self, stays: Stays) -> Float32[np.ndarray, "stays labels"]:
        return self.calibration.apply(self.logits(stays))

    def logits(self, stays: Stays) -> Float32[np.ndarray, "stays labels"]:
        """Every label's logit: in NumPy, or in JAX when traced."""
        logits = self.predictor.logits(stays)
        if not self.added:
            return logits
        assert isinstance(self.predictor, Ensemble)
        representation = self.predictor.representation(stays)
        added = [head(representation) for head in self.added]
        return logits.__array_namespace__().hstack([logits, *added])

    def chunks(
        self, cohort: Cohort, rows: Int[np.ndarray, "stays"], concepts: "Concepts | None" = None
    ) -> Iterator[Stays]:
        """These rows' inputs, in parts that bound the memory of what is computed from them."""
        size = int(np.clip(2**24 // max(len(self.concepts), 1), 16, _CHUNK))
        for start in range(0, len(rows), size):
            part, present = rows[start : start + size], None
            if concepts is not None:
                assert isinstance(self.predictor, Ensemble)
                present = concepts.dense(part, len(self.predictor.priors.concepts))
            yield Stays(self.features.encode(cohort, part), present)

    @property
    def _retrieves(self) -> bool:
        return isinstance(self.predictor, Ensemble) and bool(self.predictor.method.concept_logits)

    def _favoured(self, stays: Stays, count: int) -> Shaped[np.ndarray, "stays count"]:
        """The names of the concepts that each stay retrieves most, best first."""
        if not count:
            return np.empty((len(stays.inputs.lengths), 0), object)
        assert isinstance(self.predictor, Ensemble)
        costs = -self.predictor.retrieval(stays)
        best = np.sort(np.argpartition(costs, min(count, len(self.concepts)) - 1)[:, :count])
        order = np.argsort(np.take_along_axis(costs, best, 1), kind="stable")
        return self._concept_names[np.take_along_axis(best, order, 1)]

    @functools.cached_property
    def _concept_names(self) -> Shaped[np.ndarray, "concepts"]:
        return np.array(self.concepts, object)


def check_hours(cohort: Cohort) -> None:
    """Refuses a folder that `prepare` cut shorter than the hours that are asked of it."""
    hours: int = cohort.hourly.shape[1]
    if cohort.account.get("hours", hours) < hours:
        raise InputError(
            f"{cohort.name} was prepared with {cohort.account['hours']} hours of each stay, and "
            f"{hours} are needed. Prepare it again with a longer data.window_hours."
        )
