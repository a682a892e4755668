"""A small simulated cohort, and settings that train on it in a moment."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from lupi_jax.settings.config import Config, replace

ROOT = Path(__file__).resolve().parents[1]
TINY = {
    "data.window_hours": 6,
    "model.units": 8,
    "model.hidden": 16,
    "model.width": 8,
    "model.random_features": 64,
    "training.epochs": 10,
    "training.members": 2,
    "training.folds": 4,
    "training.batch_size": 32,
    "training.devices": 1,
}


def simulate(stays=240, seed=0):
    """Three conditions, each of which moves one variable, has two concepts and is a label."""
    rng = np.random.default_rng(seed)
    ids = np.array([f"stay{seed}x{i:04}" for i in range(stays)])
    ill = rng.random((stays, 3)) < [0.4, 0.25, 0.15]
    scores = rng.normal(size=(stays, 9, 3)) + 1.5 * ill[:, None]
    values = np.where(rng.random(scores.shape) < 0.7, scores * [12, 0.5, 9] + [80, 37, 120], np.nan)
    series = pd.DataFrame(values.reshape(-1, 3).round(2), columns=["pulse", "temperature", "sbp"])
    who, which = np.nonzero(ill)
    told, concept = np.nonzero(rng.random((stays, 6)) < np.where(ill.repeat(2, 1), 0.9, 0.1))
    return {
        "stays": pd.DataFrame(
            {
                "stay_id": ids,
                "patient_id": [f"patient{seed}x{i // 2}" for i in range(stays)],
                "fold": np.arange(stays) // 2 % 3,
                "age": rng.integers(20, 90, stays),
                "sex": rng.choice(["female", "male"], stays),
            }
        ),
        "series": series.assign(stay_id=ids.repeat(9), hour=np.tile(range(9), stays)),
        "labels": pd.DataFrame(
            {"stay_id": ids[who], "label": np.array(["038", "041", "428"])[which]}
        ),
        "concepts": pd.DataFrame({"stay_id": ids[told], "concept": [f"drug {c}" for c in concept]}),
    }


def write(tables, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    (folder / "account.json").write_text(json.dumps({"simulated": True}))
    return folder


def tiny(changes=None):
    return replace(Config(), TINY | (changes or {}))


def flags(root, changes=None):
    settings = TINY | {"data.root": root} | (changes or {})
    return [f"--config.{name}={value}" for name, value in settings.items()]


def weights(workdir):
    with np.load(workdir / "model" / "weights.npz") as arrays:
        return np.concatenate([array.ravel() for array in arrays.values()])


def files(folder):
    """The contents of every file, by relative path."""
    found = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in found if path.name != ".lock"
    }


def wide_run():
    """A run with 24 concepts, of which tests/stored has a checkpoint in each format."""
    from lupi_jax.commands.inputs import training_cohort
    from lupi_jax.data.splits import split_cohort
    from lupi_jax.fitting.dataset import Dataset
    from lupi_jax.fitting.runs import plan_run

    tables, config = simulate(), tiny({"model.refine": False, "training.members": 1})
    tables["concepts"]["concept"] += (np.arange(len(tables["concepts"])) % 4).astype(str)
    cohort = training_cohort(config, tables)
    return plan_run(Dataset(cohort, split_cohort(cohort, config.data), config), config)


def run_cli(argv, log, prelude=None):
    """The body of a child process."""
    from lupi_jax.cli import main

    with open(log, "w", buffering=1) as sys.stderr:
        sys.stdout = sys.stderr
        if prelude:
            exec(prelude, {})
        status = main([str(word) for word in argv])
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.exit(status)


def assert_close(found, expected, tolerance=2e-5):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(a, "f"), b, atol=tolerance * np.abs(b).max())
