"""The problems of lupi_jax.convex as cvxpy, skglm, scikit-learn and LIBLINEAR take them."""

import cvxpy as cp
import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from lupi_jax import convex


def _loss(name, y, scores, weight):
    if name == "squared":
        return cp.sum_squares(cp.multiply(np.sqrt(weight), y - scores))
    margin = cp.multiply(y, scores)
    return weight @ (cp.logistic(-margin) if name == "logistic" else cp.pos(1 - margin))


def _intercept(model, shape=()):
    return cp.Variable(shape) if model.fit_intercept else np.zeros(shape)


def _tasks(data):
    """Each row's task from 0, and its weight in the mean over tasks of the mean over rows."""
    tasks = data.params.get("tasks", np.zeros(len(data.y)))
    _, task, sizes = np.unique(tasks, return_inverse=True, return_counts=True)
    return task, 1 / (len(sizes) * sizes[task])


def _multitask(model, data):
    task, weight = _tasks(data)
    (rows, features), count = data.X.shape, task.max() + 1
    columns = task[:, None] * features + np.arange(features)
    blocks = scipy.sparse.csr_array(
        (data.X.ravel(), columns.ravel(), features * np.arange(rows + 1)), (rows, count * features)
    ).copy()
    blocks.eliminate_zeros()
    coef = cp.Variable((count, features))
    scores = blocks @ cp.vec(coef, order="C") + _intercept(model, count)[task]
    if model.penalty == "shared_mean":
        # A free centre settles on the mean, and keeps the problem sparse.
        centre = cp.Variable((1, features))
        penalty = cp.sum_squares(coef - np.ones((count, 1)) @ centre)
        if model.mean_weight:
            penalty += model.mean_weight * cp.sum_squares(centre)
    else:
        penalty = cp.normNuc(coef) if model.penalty == "nuclear" else cp.mixed_norm(coef.T, 2, 1)
    return cp.Problem(cp.Minimize(_loss(model.loss, data.y, scores, weight) + model.lam * penalty))


def _group_lasso(model, data):
    coef, names = cp.Variable(data.X.shape[1]), np.unique(data.groups)
    norms = cp.hstack([cp.norm(coef[data.groups == name]) for name in names])
    weights = np.ones(len(names)) if model.group_weights is None else np.array(model.group_weights)
    loss = _loss(model.loss, data.y, data.X @ coef + _intercept(model), _tasks(data)[1])
    return cp.Problem(cp.Minimize(loss + model.lam * weights @ norms))


def _crammer_singer(model, data):
    truth = (data.y[:, None] == np.unique(data.y)).astype(float)
    rows, classes = truth.shape
    features = data.X.shape[1]
    x = np.column_stack([data.X, np.ones(rows)]) if model.fit_intercept else data.X
    coef, top = cp.Variable((x.shape[1], classes)), cp.Variable(rows)
    scores = scipy.sparse.kron(x, scipy.sparse.eye(classes), "csr") @ cp.vec(coef, order="C")
    spread = scipy.sparse.kron(scipy.sparse.eye(rows), np.ones((classes, 1)), "csr")
    slack = cp.sum(top) - cp.sum(cp.multiply(x.T @ truth, coef))
    objective = cp.sum_squares(coef[:features]) / 2 + model.C / rows * slack
    if model.lam:
        objective += model.lam * cp.mixed_norm(coef[:features], 2, 1)
    return cp.Problem(cp.Minimize(objective), [spread @ top >= scores + 1 - truth.ravel()])


def _svm_plus(model, data):
    z = data.params["privileged"]
    w, v, slack = cp.Variable(data.X.shape[1]), cp.Variable(z.shape[1]), cp.Variable(len(z))
    objective = (cp.sum_squares(w) + model.lam * cp.sum_squares(v)) / 2 + model.C * cp.sum(slack)
    margin = cp.multiply(data.y, data.X @ w + cp.Variable())
    constraints = [slack == z @ v + cp.Variable(), margin >= 1 - slack, slack >= 0]
    return cp.Problem(cp.Minimize(objective), constraints)


def product_kernel(X, task, bandwidth, task_bandwidth):
    """The kernel of marginal transfer between all rows, for tasks that count from 0."""
    points = np.exp(-cdist(X, X, "sqeuclidean") / (2 * bandwidth**2))
    average = np.eye(task.max() + 1)[task] / np.bincount(task)
    inner = average.T @ points @ average
    squared = np.diag(inner)[:, None] + np.diag(inner) - 2 * inner
    return points * np.exp(-squared / (2 * task_bandwidth**2))[np.ix_(task, task)]


def _marginal(model, data):
    """The dual of the hinge problem, which cvxpy solves faster than the primal."""
    task, weight = _tasks(data)
    kernel = product_kernel(data.X, task, model.bandwidth, model.task_bandwidth)
    share, signed = cp.Variable(len(task)), weight * data.y
    square = cp.quad_form(share, cp.psd_wrap(kernel * np.outer(signed, signed) / (4 * model.lam)))
    constraints = [share >= 0, share <= 1] + ([signed @ share == 0] if model.fit_intercept else [])
    return cp.Problem(cp.Maximize(weight @ share - square), constraints)


def as_cvxpy(model, data):
    """The problem that `model` solves on `data`, whose two classes are -1 and 1."""
    return {
        convex.MultiTaskRegressor: _multitask,
        convex.MultiTaskClassifier: _multitask,
        convex.GroupLasso: _group_lasso,
        convex.LogisticGroupLasso: _group_lasso,
        convex.CrammerSingerSVM: _crammer_singer,
        convex.SVMPlus: _svm_plus,
        convex.MarginalTransferClassifier: _marginal,
    }[type(model)](model, data)


def objective(model, X, y, coef):
    """The objective at `coef` (a row per task or class) of a model on one X with no intercept."""
    scores = X @ coef.T
    if isinstance(model, convex.CrammerSingerSVM):
        truth = y[:, None] == np.unique(y)
        slack = np.max(scores + ~truth, axis=1) - scores[truth]
        penalty = np.sum(coef**2) / 2 + model.lam * np.linalg.norm(coef, axis=0).sum()
        return penalty + model.C * slack.mean()
    y = y.reshape(scores.shape)
    loss = (y - scores) ** 2 if model.loss == "squared" else np.logaddexp(0, -y * scores)
    groups = getattr(model, "groups", np.arange(X.shape[1]))
    return loss.mean() + model.lam * np.sqrt(np.bincount(groups, np.sum(coef**2, axis=0))).sum()


def skglm_path(model, X, y, lams, tol):
    """Warm-started, through skglm's solvers directly: its estimators add checks to every fit."""
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    X, options = np.asfortranarray(X), {"tol": tol, "fit_intercept": False, "max_iter": 1000}
    if y.ndim == 2:
        solver = solvers.MultiTaskBCD(**options)
        alphas = np.asarray(lams) * y.shape[1] / 2
        path = solver.path(
            X, np.asfortranarray(y), datafits.QuadraticMultiTask(), penalties.L2_1(1.0), alphas
        )
        return list(np.moveaxis(path[1], -1, 0))
    members = [np.flatnonzero(model.groups == one).tolist() for one in np.unique(model.groups)]
    indices, pointers = grp_converter(members, X.shape[1])
    if model.loss == "squared":
        solver, datafit, factor = solvers.GroupBCD(**options), datafits.QuadraticGroup, 0.5
    else:
        solver, datafit, factor = solvers.GroupProxNewton(**options), datafits.LogisticGroup, 1
    coef, path = np.zeros(X.shape[1]), []
    for lam in lams:
        penalty = penalties.WeightedGroupL2(lam * factor, np.ones(len(members)), pointers, indices)
        coef = solver.solve(X, y, datafit(pointers, indices), penalty, coef.copy(), X @ coef)[0]
        path.append(coef[None])
    return path


def sklearn_path(model, X, y, lams, tol):
    """What MultiTaskLassoCV runs on each fold."""
    from sklearn.linear_model import lasso_path

    alphas = np.asarray(lams) * y.shape[1] / 2
    return list(np.moveaxis(lasso_path(X, y, alphas=alphas, tol=tol, max_iter=10**5)[1], -1, 0))


def liblinear_path(model, X, y, values, tol):
    from sklearn.svm import LinearSVC

    options = {"multi_class": "crammer_singer", "fit_intercept": False, "random_state": 0}
    return [LinearSVC(C=C / len(y), tol=tol, **options).fit(X, y).coef_ for C in values]
