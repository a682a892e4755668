"""lupi_jax.convex beside cvxpy on single fits, and beside the specialists on cross-validated paths.

Both sides start from the raw arrays and must reach the same objective to 1e-6. Each peer gets the
fastest of its solvers, or the loosest of its tolerances, that does. The larger data sets are
simulated: rows of the small ones, drawn again with noise.
"""

import functools
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from benchmarks import classical
from benchmarks.harness import DATA, Row, interleaved, seconds
from benchmarks.suites import convex_peers as peers
from lupi_jax import convex

FOLDER = DATA / "classical"
AGREEMENT = 1e-6
TURN_SECONDS = 0.1
QUICK = "squared-nuclear|hinge-group|bardet|singer-none|svm_plus|marginal"
LARGE = QUICK + "|logistic-shared"
SCS = {"solver": "SCS", "eps": 1e-7, "time_limit_secs": 2}


def enlarged(data, factor):
    """`factor` copies of each row, with noise of a fifth of each feature's spread."""
    random, rows = np.random.default_rng(0), np.tile(np.arange(len(data.y)), factor)

    def noisy(x):
        return x[rows] + 0.2 * x.std(axis=0) * random.normal(size=x[rows].shape) * (x[rows] != 0)

    params = {k: noisy(v) if v.ndim == 2 else v[rows] for k, v in data.params.items()}
    return data._replace(X=noisy(data.X), y=data.y[rows], params=params)


def check(ours, theirs, case):
    if abs(theirs / ours - 1) > AGREEMENT:
        raise AssertionError(f"{case}: our objective is {ours}, the peer's {theirs}")


def first_fit(model, data):
    """Returns the fit as a callable, and the seconds of its first call, which compiles."""
    fit = functools.partial(model.fit, data.X, data.y, **data.params)
    first = seconds(fit)
    assert model.converged_
    return fit, first


def turn(run):
    """The seconds of a call just after the other side's, and the mean of the calls that follow."""
    first, later = seconds(run), []
    while sum(later) < TURN_SECONDS:
        later.append(seconds(run))
    return first, np.mean(later)


def small_case(case, rounds):
    data = classical.load(FOLDER, case.data)
    model = classical.estimator(case, data)
    fit, first = first_fit(model, data)
    check(model.objective_, case.objective, case.name)
    runs = {}
    for options in ({"solver": "CLARABEL", "time_limit": 2}, SCS):

        def solve(options=options):
            return peers.as_cvxpy(model, data).solve(**options)

        start = time.perf_counter()
        if abs(solve() / model.objective_ - 1) <= AGREEMENT:
            runs[time.perf_counter() - start] = (options["solver"], solve)
    solver, solve = runs[min(runs)]
    single, repeated = np.median([[turn(fit), turn(solve)] for _ in range(rounds)], 0).T
    yield Row("convex", case.name, "cvxpy", *single, f"first call {first:.1f} s; {solver}")
    yield Row("convex", f"{case.name}, repeated", "cvxpy", *repeated, solver)


def large_case(case):
    """An exact kernel gets 10 times the rows, which is 100 times the entries."""
    data = classical.load(FOLDER, case.data)
    data = enlarged(data, 10 if case.method == "marginal_transfer" else 100)
    model = classical.estimator(case, data)
    fit, first = first_fit(model, data)
    ours, note = seconds(fit), f"simulated, {len(data.y):,} rows; first call {first:.1f} s"
    start = time.perf_counter()
    problem = peers.as_cvxpy(model, data)
    problem.solve(solver="CLARABEL", time_limit=min(max(4, 15 * ours), 30))
    theirs = time.perf_counter() - start
    if problem.status == "optimal":
        check(model.objective_, problem.value, case.name)
    else:
        note += "; the peer was stopped unfinished, so the speed-up is a lower bound"
    return Row("convex", f"{case.name} x100", "cvxpy", ours, theirs, f"{note}; CLARABEL")


def path_case(name, model, data, peer, peer_path, rounds, values=None, folds=5):
    """The first `folds` of five, each with ten values of `lam` or the given values of `C`."""
    name += "" if folds == 5 else f", {folds} fold"
    over = "lam" if values is None else "C"
    model = clone(model).set_params(fit_intercept=False, tol=AGREEMENT)
    if values is None:
        values = model.lam_grid(data.X, data.y, 10, span=1e-2)
    splits = list(KFold(5, shuffle=True, random_state=0).split(data.X))[:folds]
    folds = [(data.X[rows], data.y[rows]) for rows, _ in splits]

    # Coordinate descent calls BLAS on single columns, where threads slow it down.
    peer_path = threadpool_limits.wrap(limits=1)(peer_path)

    def ours():
        return [list(model.path(X, y, values, over=over)) for X, y in folds]

    start = time.perf_counter()
    fits, (X, y) = ours()[0], folds[0]
    note = f"first call {time.perf_counter() - start:.1f} s"
    for tol in 10.0 ** -np.arange(2, 12):
        path = peer_path(model, X, y, values, tol)
        reached = [peers.objective(fit, X, y, coef) for fit, coef in zip(fits, path, strict=True)]
        if all(
            one <= fit.objective_ * (1 + AGREEMENT) for one, fit in zip(reached, fits, strict=True)
        ):
            break
    for one, fit in zip(reached, fits, strict=True):
        check(fit.objective_, one, name)
    times = interleaved(
        {"ours": ours, "peer": lambda: [peer_path(model, X, y, values, tol) for X, y in folds]},
        rounds,
    )
    return Row(
        "convex", f"path: {name}", peer, times["ours"], times["peer"], f"{note}; peer tol {tol:g}"
    )


def paths(quick):
    rounds = 1 if quick else 3
    pixels, digit = load_digits(return_X_y=True)
    labels = classical.Data(pixels / 16, np.eye(10)[digit], {})
    lasso = convex.MultiTaskRegressor("group_lasso")
    yield path_case("digits, 10 tasks", lasso, labels, "scikit-learn", peers.sklearn_path, rounds)
    svm, small = convex.CrammerSingerSVM(), classical.load(FOLDER, "digits300")
    liblinear, costs = ("liblinear", peers.liblinear_path), np.geomspace(3, 3000, 7)
    yield path_case("digits300, Crammer-Singer", svm, small, *liblinear, rounds, costs)
    if quick:
        return
    yield path_case("digits, Crammer-Singer", svm, labels._replace(y=digit), *liblinear, 1, costs)
    large, name = enlarged(small, 100), "digits300 x100 (simulated)"
    yield path_case(f"{name}, Crammer-Singer", svm, large, *liblinear, 1, costs, folds=1)
    skglm = ("skglm", peers.skglm_path)
    yield path_case("digits, 10 tasks", lasso, labels, *skglm, rounds)
    large = large._replace(y=np.eye(10)[large.y])
    yield path_case(
        f"{name}, 10 tasks", lasso, large, "scikit-learn", peers.sklearn_path, 1, folds=1
    )
    bardet = classical.load(FOLDER, "bardet")
    linear, logistic = convex.GroupLasso(bardet.groups), convex.LogisticGroupLasso(bardet.groups)
    yield path_case("bardet", linear, bardet, *skglm, rounds)
    yield path_case("bardet x100 (simulated)", linear, enlarged(bardet, 100), *skglm, 1)
    signs = bardet._replace(y=np.where(bardet.y > np.median(bardet.y), 1.0, -1.0))
    yield path_case("bardet, logistic", logistic, signs, *skglm, rounds)
    yield path_case(
        "bardet x10 (simulated), logistic", logistic, enlarged(signs, 10), *skglm, 1, folds=1
    )


def run(quick):
    cases = pd.read_csv(FOLDER / "optima.csv").drop_duplicates(["method", "loss", "penalty"])
    with warnings.catch_warnings():
        # A peer that is given a loose tolerance or a time limit warns; its objective is checked.
        warnings.simplefilter("ignore")
        for case in (cases[cases.name.str.contains(QUICK)] if quick else cases).itertuples():
            yield from small_case(case, 3 if quick else 5)
        yield from paths(quick)
        if not quick:
            yield from map(large_case, cases[cases.name.str.contains(LARGE)].itertuples())
