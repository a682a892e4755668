"""Does sharing, transfer or privilege help? python benchmarks/convex_quality.py [STUDY]

Each study repeats seeded random splits. Scaling and every penalty's strength, the baselines'
included, are chosen on the training rows alone.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import classical
from benchmarks.harness import DATA
from lupi_jax import convex

PENALTIES = ("shared_mean", "nuclear", "group_lasso")


def load(name, seed):
    """Features, targets, tasks, and each row's rank in a random order of its task."""
    X, y, params, _ = classical.load(DATA / "classical", name)
    draws = pd.Series(np.random.default_rng(seed).random(len(y)))
    return X, y, params["tasks"], draws.groupby(params["tasks"]).rank().to_numpy()


def mean_auc(y, scores, task):
    both = [one for one in np.unique(task) if np.ptp(y[task == one])]
    return np.mean([roc_auc_score(y[task == one], scores[task == one]) for one in both])


def per_task(model, X, y, task, train, test):
    """Predictions, or probabilities, of a model fitted to each task alone."""
    predicted = np.zeros(len(y))
    for one in np.unique(task):
        fit, new = train & (task == one), test & (task == one)
        if isinstance(model, Ridge):
            predicted[new] = model.fit(X[fit], y[fit]).predict(X[new])
        elif np.ptp(y[fit]):
            predicted[new] = model.fit(X[fit], y[fit]).predict_proba(X[new])[:, 1]
    return predicted[test]


def tuned_per_task(models, loss, X, y, task, rank, train):
    """`per_task` on the test rows, with the one of `models` that is best in three folds."""

    def held_out_loss(model):
        folds = [train & (rank % 3 == fold) for fold in range(3)]
        return sum(loss(y[out], per_task(model, X, y, task, train & ~out, out)) for out in folds)

    return per_task(min(models, key=held_out_loss), X, y, task, train, ~train)


def school(seed):
    """Explained variance (%) of exam scores; three quarters of each school train."""
    X, y, task, rank = load("school", seed)
    train = rank <= 0.75 * np.bincount(task)[task]
    X, test, alphas = StandardScaler().fit(X[train]).transform(X), ~train, np.geomspace(1, 1e3, 7)
    named = np.column_stack([X, np.eye(task.max() + 1)[task]])
    ridges = [Ridge(alpha) for alpha in alphas]
    predicted = {
        "pooled": RidgeCV(alphas).fit(X[train], y[train]).predict(X[test]),
        "pooled, with a school term": RidgeCV(alphas)
        .fit(named[train], y[train])
        .predict(named[test]),
        "separate": tuned_per_task(ridges, mean_squared_error, X, y, task, rank, train),
    }
    for penalty in PENALTIES:
        search = convex.LamCV(convex.MultiTaskRegressor(penalty, tol=1e-5), 16)
        search.fit(X[train], y[train], tasks=task[train])
        predicted[penalty] = search.predict(X[test], tasks=task[test])
    return {name: 100 * r2_score(y[test], values) for name, values in predicted.items()}


def landmine(seed):
    """Mean AUC over the 29 fields; 100 rows of each train."""
    X, y, task, rank = load("landmine", seed)
    train = rank <= 100
    X, test = StandardScaler().fit(X[train]).transform(X), ~train
    # A weight on every row does what C does, which later releases of scikit-learn drop.
    weights = [dict.fromkeys(np.unique(y), C) for C in np.geomspace(0.01, 100, 5)]
    models = [LogisticRegression(class_weight=w, solver="newton-cholesky") for w in weights]
    scores = {
        "pooled": tuned_per_task(models, log_loss, X, y, 0 * task, rank, train),
        "separate": tuned_per_task(models, log_loss, X, y, task, rank, train),
    }
    for penalty in PENALTIES:
        search = convex.LamCV(convex.MultiTaskClassifier("logistic", penalty, tol=1e-5))
        search.fit(X[train], y[train], tasks=task[train])
        scores[penalty] = search.decision_function(X[test], tasks=task[test])
    return {name: mean_auc(y[test], values, task[test]) for name, values in scores.items()}


def marginal(seed):
    """Mean AUC over 9 unseen Landmine fields; 200 rows of each of the other 20 train."""
    X, y, task, rank = load("landmine", seed)
    test = np.isin(task, np.random.default_rng(seed).choice(29, 9, replace=False))
    train = ~test & (rank <= 200)
    X, results = StandardScaler().fit(X[train]).transform(X), {}
    for name, width in {"pooled": 1e6, "marginal transfer": None}.items():
        model = convex.MarginalTransferClassifier(
            loss="logistic", task_bandwidth=width, n_components=300, tol=1e-4
        )
        search = convex.LamCV(model, np.geomspace(1e-2, 1e-6, 5), cv=3)
        search.fit(X[train], y[train], tasks=task[train])
        scores = search.decision_function(X[test], tasks=task[test])
        results[name] = mean_auc(y[test], scores, task[test])
    return results


def svm_plus(seed):
    """Accuracy (%) on 5 against 8 from 4 x 4 images; 60 train, with their 8 x 8 originals."""
    pixels, digit = load_digits(return_X_y=True)
    z, y = pixels[np.isin(digit, (5, 8))] / 16, digit[np.isin(digit, (5, 8))] == 5
    X, new, z, _, y, truth = train_test_split(
        classical.coarse_digits(z), z, y, train_size=60, stratify=y, random_state=seed
    )
    folds, costs = StratifiedKFold(5), np.geomspace(0.1, 1000, 5)
    plain = GridSearchCV(SVC(kernel="linear"), {"C": costs}, cv=folds).fit(X, y)
    grid = {"C": costs, "lam": np.geomspace(0.01, 100, 5)}
    plus = GridSearchCV(convex.SVMPlus(), grid, cv=folds).fit(X, y, privileged=z)
    return {"SVM": 100 * plain.score(new, truth), "SVM+": 100 * plus.score(new, truth)}


def main():
    studies = {study.__name__: study for study in (school, landmine, marginal, svm_plus)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=studies, help="default: every study")
    parser.add_argument("--splits", type=int, default=10)
    args = parser.parse_args()
    for study in [studies[args.study]] if args.study else studies.values():
        results = pd.DataFrame(map(study, range(args.splits)))
        gains = results.sub(results.iloc[:, 0], axis=0)
        table = {"mean": results.mean(), "gain": gains.mean(), "sd of gain": gains.std()}
        table["splits won"] = (gains > 0).sum()
        print(f"{study.__name__}: {study.__doc__} Gains are over the first row.")
        print(pd.DataFrame(table).round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
