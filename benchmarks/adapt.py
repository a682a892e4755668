"""Hides a cohort's rare labels, trains, adds them with `adapt`, and scores them on the test folds.

python benchmarks/adapt.py ../shared/data/eicu-cohort
"""

import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import lupi_jax


def main(root):
    tables = {path.stem: pd.read_parquet(path) for path in Path(root).glob("*.parquet")}
    stays, labels = tables["stays"], tables["labels"]
    rare = labels.groupby("label").stay_id.transform("size") < 0.01 * len(stays)
    common, cases = tables | {"labels": labels[~rare]}, tables | {"labels": labels[rare]}
    bare = {name: table for name, table in cases.items() if name != "concepts"}
    hidden, scores, times = sorted(set(labels.label[rare])), defaultdict(list), []

    for fold in sorted(set(stays.fold)):
        with tempfile.TemporaryDirectory() as scratch:
            config, base = {"data": {"test_fold": str(fold)}}, Path(scratch) / "base"
            lupi_jax.train(config, base, common)
            results = {
                "logistic": lupi_jax.train(config | {"method": "logistic"}, base / "lr", cases)
            }
            for name, given in {"adapt": cases, "adapt without concepts": bare}.items():
                start = time.perf_counter()
                results[name] = lupi_jax.adapt(base, given, Path(scratch) / name)
                times.append(time.perf_counter() - start)
        for name, result in results.items():
            for label in set(hidden) & result["labels"].keys():
                one = result["labels"][label]
                if one["auc"] is not None:
                    scores[name, label].append((one["auc"], one["test_positives"]))

    print(f"Macro AUC of {len(hidden)} hidden labels; adapt takes {np.median(times):.1f} s")
    for name in results:
        by_label = [np.transpose(scores[name, label]) for label in hidden if scores[name, label]]
        print(f"{np.mean([np.average(auc, weights=cases) for auc, cases in by_label]):.3f}  {name}")


if __name__ == "__main__":
    main(sys.argv[1])
