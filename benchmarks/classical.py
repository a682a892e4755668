"""The classical data sets, and the cases with known optima that are posed on them."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from lupi_jax import convex


class Data(NamedTuple):
    """`params` are the further arguments of `fit`; `groups` are those of the features."""

    X: np.ndarray
    y: np.ndarray
    params: dict
    groups: np.ndarray | None = None


def coarse_digits(pixels):
    """The means of the 2 x 2 blocks of 8 x 8 images."""
    return pixels.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4)).reshape(-1, 16)


@functools.cache
def load(folder, name):
    """A data set by its name in optima.csv, or the whole of `landmine`."""
    if name.startswith("digits"):
        pixels, digit = load_digits(return_X_y=True)
        if name == "digits300":
            return Data(pixels[:300] / 16, digit[:300], {})
        rows = np.flatnonzero(np.isin(digit, (5, 8)))[:100]
        z = pixels[rows] / 16
        return Data(coarse_digits(z), np.where(digit[rows] == 5, 1, -1), {"privileged": z})
    if name in ("bardet", "birthwt"):
        table = pd.read_csv(folder / f"{name}.csv")
        table -= table.mean()
        groups = pd.read_csv(folder / f"{name}_groups.csv").group.to_numpy()
        return Data(table.drop(columns="y").to_numpy(), table.y.to_numpy(), {}, groups)
    table = pd.read_csv(folder / f"{name.rstrip('0123456789')}.csv.gz")
    if name.startswith("school"):
        table[["x4", "x5"]] = table[["x4", "x5"]] / 100
    sizes = {
        "school20": dict.fromkeys(range(20), len(table)),
        "landmine10": dict.fromkeys(range(10), 100),
        "landmine6": {0: 40, 1: 50, 2: 60, 15: 40, 16: 50, 17: 60},
    }
    if name in sizes:
        table = table[table.groupby("task").cumcount() < table.task.map(sizes[name])]
    X = table.drop(columns=["task", "y"]).to_numpy(float)
    return Data(X, table.y.to_numpy(float), {"tasks": table.task.to_numpy()})


def estimator(case, data):
    """The estimator for a row of optima.csv, with default solver settings."""
    plain = {"lam": case.lam, "fit_intercept": False}
    if case.method == "multitask" and case.loss == "squared":
        return convex.MultiTaskRegressor(case.penalty, **plain)
    if case.method == "multitask":
        return convex.MultiTaskClassifier(case.loss, case.penalty, **plain)
    if case.method == "group_lasso":
        return convex.GroupLasso(data.groups, **plain)
    if case.method == "crammer_singer":
        return convex.CrammerSingerSVM(C=30, **plain)
    if case.method == "svm_plus":
        return convex.SVMPlus(C=1, lam=case.lam)
    return convex.MarginalTransferClassifier(bandwidth=3, task_bandwidth=0.3, **plain)
