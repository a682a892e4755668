"""Convex multi-task, transfer and privileged learning: scikit-learn estimators on JAX solvers."""

from lupi_jax.convex.crammer_singer import CrammerSingerSVM
from lupi_jax.convex.group_lasso import GroupLasso, LogisticGroupLasso
from lupi_jax.convex.marginal import MarginalTransferClassifier, MarginalTransferRegressor
from lupi_jax.convex.multitask import MultiTaskClassifier, MultiTaskRegressor
from lupi_jax.convex.selection import LamCV
from lupi_jax.convex.svm_plus import SVMPlus

__all__ = [
    "CrammerSingerSVM",
    "GroupLasso",
    "LamCV",
    "LogisticGroupLasso",
    "MarginalTransferClassifier",
    "MarginalTransferRegressor",
    "MultiTaskClassifier",
    "MultiTaskRegressor",
    "SVMPlus",
]
