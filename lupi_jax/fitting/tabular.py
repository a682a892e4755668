"""Fits the methods that read summaries: one setting is chosen on held-out stays, then all refit."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
from jaxtyping import Float32, Int8

from lupi_jax.evaluation.metrics import macro_auc
from lupi_jax.fitting.dataset import Dataset, HeldOut
from lupi_jax.fitting.logistic import logistic_path
from lupi_jax.model.tabular import Linear, Trees
from lupi_jax.settings.config import Config
from lupi_jax.threads import cores

log = logging.getLogger(__name__)

Table = Float32[np.ndarray, "stays features"]
Truth = Int8[np.ndarray, "stays labels"]

_STRENGTHS = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0)
_ROUNDS = (50, 100, 200, 300)
_TREES = {
    "objective": "binary",
    "learning_rate": 0.03,
    "feature_fraction": 0.15,
    "extra_trees": True,
    "lambda_l2": 1.0,
    "min_data_in_leaf": 10,
    "max_bin": 31,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def fit_tabular(dataset: Dataset, config: Config) -> tuple[Linear | Trees, HeldOut]:
    """The method's predictor, and held-out logits at the chosen setting.

    Without validation stays, a quarter of the training patients is held out to choose.
    """
    parts = np.array_split(dataset.rows, len(dataset.rows) // 8192 + 1)  # Sequences are not kept.
    table = np.vstack([dataset.features.encode(dataset.cohort, part).table() for part in parts])
    truth, folds = dataset.truth[dataset.rows], dataset.folds(4, config.seed)
    held = folds == dataset.held_out(1, folds)[0]
    train = slice(len(dataset.split.train))

    if config.method == "lightgbm":
        logits = _boost(table[~held], truth[~held], max(_ROUNDS), config.seed)
        by_rounds = ((n, _tree_logits(logits, table[held], n)) for n in _ROUNDS)
        rounds, chosen = _best(by_rounds, truth[held])
        boosters = _boost(table[train], truth[train], rounds, config.seed)
        texts = [np.frombuffer(b.model_to_string().encode(), np.uint8) for b in boosters]
        return Trees(texts), chosen

    path = _logistic_path if config.method == "logistic" else _multitask_path(config.method)
    fits = path(table[~held], truth[~held], None)
    setting, chosen = _best(((s, linear(table[held])) for s, linear in fits), truth[held])
    return next(path(table[train], truth[train], setting))[1], chosen


def _best(candidates: Iterable[tuple[Any, np.ndarray]], truth: Truth) -> tuple[Any, HeldOut]:
    """The setting of best macro AUC, from the simplest on, until two in a row are worse."""
    best, worse = None, 0
    for setting, logits in candidates:
        score = macro_auc(truth, logits) or 0
        if best is None or score > best[0]:
            best, worse = (score, setting, logits), 0
        elif (worse := worse + 1) == 2:
            break
    assert best is not None
    log.info("Setting chosen on held-out stays: %.4g.", best[1])
    return best[1], HeldOut(best[2], truth)


def _logistic_path(x: Table, truth: Truth, only: float | None) -> Iterator[tuple[float, Linear]]:
    strengths = [only] if only else _STRENGTHS
    return zip(strengths, logistic_path(x, truth, strengths), strict=True)


def _multitask_path(method: str) -> Callable[..., Iterator[tuple[float, Linear]]]:
    from lupi_jax.convex import MultiTaskClassifier  # Slow to import.

    penalty = method.removeprefix("multitask_")
    # With hundreds of features, a shared mean that goes unpenalised overfits.
    options: dict[str, Any] = {"mean_weight": 1.0} if penalty == "shared_mean" else {}
    estimator = MultiTaskClassifier("logistic", penalty, tol=1e-3, **options)

    def path(x: Table, truth: Truth, only: float | None) -> Iterator[tuple[float, Linear]]:
        y, known = (truth > 0).astype(int), (truth >= 0).astype(float)
        known[:, ~known.any(0)] = 1  # A label that is unknown in every stay here is all negative.
        lams = [only] if only else estimator.lam_grid(x, y, 10, sample_weight=known)
        for lam, fit in zip(lams, estimator.path(x, y, lams, sample_weight=known), strict=True):
            yield lam, Linear(fit.coef_.T.astype(np.float32), fit.intercept_.astype(np.float32))

    return path


def _boost(x: Table, truth: Truth, rounds: int, seed: int) -> list[Any]:
    """A booster for each label. Cores take whole labels first: one small tree keeps few busy."""
    import lightgbm  # Slow to import.

    leaves = int(np.clip(len(x) ** 0.5 / 6, 4, 63))
    at_once = min(cores(), truth.shape[1], 16)  # Each holds a copy of the binned stays.
    params = _TREES | {"seed": seed, "num_leaves": leaves, "num_threads": cores() // at_once}
    binned = lightgbm.Dataset(x, np.zeros(len(x)), params=params).construct()
    abandoned = threading.Event()

    def unless_abandoned(_: object) -> None:
        if abandoned.is_set():
            raise CancelledError

    def boost(column: Int8[np.ndarray, "stays"]) -> Any:
        known = np.flatnonzero(column >= 0) if (column >= 0).any() else np.arange(len(x))
        rows = binned.subset(known.tolist()).construct().set_label(column[known] > 0)
        return lightgbm.train(params, rows, rounds, callbacks=[unless_abandoned])

    with ThreadPoolExecutor(at_once) as pool:
        try:
            return list(pool.map(boost, truth.T))
        finally:
            abandoned.set()  # After Ctrl-C, the pool then waits for one tree and not for all.


def _tree_logits(boosters: list[Any], x: Table, rounds: int) -> Float32[np.ndarray, "stays labels"]:
    if not len(x):
        return np.empty((0, len(boosters)), np.float32)
    return np.stack([b.predict(x, num_iteration=rounds, raw_score=True) for b in boosters], 1)
