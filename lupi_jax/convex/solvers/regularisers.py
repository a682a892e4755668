"""The penalties times `lam`, with what the certificate and each solver ask of them.

For the interior-point method, a penalty's quadratic model for a change D of the weights is

    min over t of  (D - modes t)' stiffness (D - modes t) / 2 + t' coupling t / 2 + linear terms

`stiffness` treats each task alone, so the tasks meet only in the few unknowns t.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lupi_jax.convex import penalties
from lupi_jax.convex.penalties import Coef, Groups, Scalar

PerFeature = Float[Array, " features"]
Modes = Float[Array, "modes tasks features"]
PerMode = Float[Array, " modes"]
Coupling = Float[Array, "modes modes"]
# A vector with a value per group, or a symmetric matrix for the nuclear norm.
Element = Float[Array, "..."]

# A group whose dual constraint has more slack than this is taken to be unused.
UNUSED_SLACK = 1e-4


def _static(default: Any) -> Any:
    """A field that is part of the compiled program.

    JAX can take two dataclasses with equal static fields for one another, and run the wrong one's
    program. So each penalty has a `kind` of its own.
    """
    return field(default=default, metadata={"static": True})


class Cone(NamedTuple):
    """Interior-point variables of a norm. At the optimum, for the weights W:

    W = unit scale,    slack = 1 - unit' unit,    scale slack = 0
    """

    unit: Coef
    scale: Element
    slack: Element


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SharedMean:
    """lam times the least sum_i |w_i - c|^2 + mean_weight |c|^2 over centres c."""

    lam: Scalar
    mean_weight: float = _static(0.0)
    kind: str = _static("shared_mean")

    def on_mean(self, coef: Coef) -> float:
        """What each task pays for the square of the mean, once the centre is eliminated."""
        return self.mean_weight / (len(coef) + self.mean_weight)

    def value(self, coef: Coef) -> Scalar:
        size = self.on_mean(coef) * len(coef) * jnp.sum(coef.mean(axis=0) ** 2)
        return self.lam * (penalties.shared_mean(coef) + size)

    def gradient(self, coef: Coef) -> Coef:
        # Measured from one task, the deviations cancel over tasks however large the mean is.
        spread = coef - coef[0]
        return (
            2 * self.lam * (spread - spread.mean(axis=0) + self.on_mean(coef) * coef.mean(axis=0))
        )

    def conjugate(self, push: Coef) -> Scalar:
        """Without `mean_weight`, for a `push` that sums to zero over tasks."""
        common = jnp.sum(push.sum(axis=0) ** 2) / self.mean_weight if self.mean_weight else 0
        return (jnp.sum(push**2) + common) / (4 * self.lam)

    def prox(self, coef: Coef, step: PerFeature) -> Coef:
        shrink = 1 - 1 / (1 + 2 * self.lam * step * self.on_mean(coef))
        return penalties.prox_shared_mean(coef, self.lam * step) - shrink * coef.mean(axis=0)

    def metric(self, squares: PerFeature) -> PerFeature:
        """The nearest scaling of the features under which `prox` stays exact."""
        return squares


class Norm:
    """A norm that is the least (tr(W scale^-1 W') + tr(scale)) / 2 over positive `scale`.

    Subclasses give the algebra of `scale`: diagonal for groups, full for the nuclear norm.
    """

    lam: Scalar

    def identity(self, coef: Coef) -> Element:
        raise NotImplementedError

    def gram(self, left: Coef, right: Coef) -> Element:
        raise NotImplementedError

    def act(self, coef: Coef, element: Element) -> Coef:
        raise NotImplementedError

    def product(self, *elements: Element) -> Element:
        """The symmetric part of the product."""
        raise NotImplementedError

    def inverse(self, element: Element) -> Element:
        raise NotImplementedError

    def pack(self, element: Element) -> PerMode:
        """Inner products with a basis; `unpack` is the transpose."""
        raise NotImplementedError

    def unpack(self, modes: PerMode, like: Element) -> Element:
        raise NotImplementedError

    def fall(self, cone: Cone, move: Cone) -> Scalar:
        """One over the step along `move` that reaches the boundary."""
        raise NotImplementedError

    def start(self, coef: Coef, objective: Scalar) -> Cone:
        """No norm at the optimum can exceed objective / lam."""
        one = self.identity(coef)
        return Cone(coef, one * objective / self.lam, one)

    def gap(self, cone: Cone, coef: Coef) -> Scalar:
        """The norm's share of the duality gap, with what the conditions of `cone` still lack."""
        lack = coef - self.act(cone.unit, cone.scale)
        excess = cone.slack + self.gram(cone.unit, cone.unit) - self.identity(coef)
        square = jnp.sum(excess * self.product(cone.scale, excess, cone.scale))
        total = jnp.sum(cone.scale * cone.slack) + jnp.sqrt(jnp.abs(square))
        return self.lam / 2 * (total + jnp.sum(lack * self.act(lack, self.inverse(cone.scale))))

    def model(self, cone: Cone, inverse: Element) -> tuple[Modes, Coupling]:
        def one_mode(modes: PerMode) -> tuple[Coef, PerMode]:
            element = self.unpack(modes, cone.scale)
            coupling = self.pack(self.product(cone.slack, element, inverse))
            return self.act(cone.unit, element), self.lam / 2 * coupling

        return jax.vmap(one_mode)(jnp.eye(len(self.pack(cone.scale))))

    def _residuals(
        self, cone: Cone, inverse: Element, coef: Coef, mu: Scalar, guess: Cone
    ) -> tuple[Coef, Element]:
        """What the conditions on `unit` and `slack` lack, with `guess` for second-order terms."""
        lack = coef - self.act(cone.unit, cone.scale) - self.act(guess.unit, guess.scale)
        target = 2 * mu / self.lam * inverse - self.product(guess.slack, guess.scale, inverse)
        return self.act(lack, inverse), target

    def pull(
        self, cone: Cone, inverse: Element, coef: Coef, mu: Scalar, guess: Cone
    ) -> tuple[Coef, PerMode]:
        """Minus the linear terms of the model, in the weights and in the modes."""
        lack, target = self._residuals(cone, inverse, coef, mu, guess)
        size = self.gram(cone.unit, cone.unit + 2 * lack) + self.gram(guess.unit, guess.unit)
        excess = target + size - self.identity(coef)
        return -self.lam * (cone.unit + lack), self.lam / 2 * self.pack(excess)

    def direction(
        self,
        cone: Cone,
        inverse: Element,
        coef: Coef,
        mu: Scalar,
        guess: Cone,
        change: Coef,
        modes: PerMode,
    ) -> Cone:
        lack, target = self._residuals(cone, inverse, coef, mu, guess)
        scale = self.unpack(modes, cone.scale)
        unit = self.act(change - self.act(cone.unit, scale), inverse) + lack
        return Cone(unit, scale, target - cone.slack - self.product(cone.slack, scale, inverse))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GroupNorm(Norm):
    lam: Scalar
    groups: Groups | None = None
    count: int | None = _static(None)
    kind: str = _static("group_lasso")

    def _sums(self, values: PerFeature) -> Element:
        return penalties.group_sums(values, self.groups, self.count)

    def _spread(self, element: Element) -> PerFeature:
        return element if self.groups is None else element[self.groups]

    def value(self, coef: Coef) -> Scalar:
        return self.lam * penalties.group_lasso(coef, self.groups)

    def dual_norm(self, coef: Coef) -> Scalar:
        return jnp.sqrt(self.gram(coef, coef).max())

    def prox(self, coef: Coef, step: PerFeature) -> Coef:
        return penalties.prox_group_lasso(coef, self.lam * step, self.groups)

    def metric(self, squares: PerFeature) -> PerFeature:
        return self._spread(self._sums(squares)) / self._spread(self._sums(jnp.ones_like(squares)))

    def identity(self, coef: Coef) -> Element:
        return jnp.ones(self.count or coef.shape[1])

    def gram(self, left: Coef, right: Coef) -> Element:
        return self._sums(jnp.sum(left * right, axis=0))

    def act(self, coef: Coef, element: Element) -> Coef:
        return coef * self._spread(element)

    def product(self, *elements: Element) -> Element:
        first, second, third = elements
        return first * second * third

    def inverse(self, element: Element) -> Element:
        return 1 / element

    def pack(self, element: Element) -> PerMode:
        return element

    def unpack(self, modes: PerMode, like: Element) -> Element:
        return modes

    def fall(self, cone: Cone, move: Cone) -> Scalar:
        return -jnp.minimum(move.scale / cone.scale, move.slack / cone.slack).min()

    def prune(self, cone: Cone, coef: Coef) -> Coef:
        return jnp.where(self._spread(cone.slack) < UNUSED_SLACK, coef, 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NuclearNorm(Norm):
    """`scale` is features by features, or tasks by tasks if `across_tasks`."""

    lam: Scalar
    across_tasks: bool = _static(False)
    kind: str = _static("nuclear")

    def _turn(self, coef: Coef) -> Float[Array, "other side"]:
        return coef.T if self.across_tasks else coef

    def value(self, coef: Coef) -> Scalar:
        return self.lam * penalties.nuclear(coef)

    def dual_norm(self, coef: Coef) -> Scalar:
        tall = coef if coef.shape[0] >= coef.shape[1] else coef.T
        return jnp.sqrt(jnp.linalg.eigvalsh(tall.T @ tall)[-1])

    def prox(self, coef: Coef, step: PerFeature) -> Coef:
        return penalties.prox_nuclear(coef, self.lam * step[0])

    def metric(self, squares: PerFeature) -> PerFeature:
        return jnp.full_like(squares, squares.mean())

    def identity(self, coef: Coef) -> Element:
        return jnp.eye(self._turn(coef).shape[1])

    def gram(self, left: Coef, right: Coef) -> Element:
        return self._turn(left).T @ self._turn(right)

    def act(self, coef: Coef, element: Element) -> Coef:
        return self._turn(self._turn(coef) @ element)

    def product(self, *elements: Element) -> Element:
        first, second, third = elements
        product = first @ second @ third
        return (product + product.T) / 2

    def inverse(self, element: Element) -> Element:
        root = _inverse_root(element)
        return root.T @ root

    def pack(self, element: Element) -> PerMode:
        return (element + element.T)[np.triu_indices(len(element))]

    def unpack(self, modes: PerMode, like: Element) -> Element:
        upper = jnp.zeros_like(like).at[np.triu_indices(len(like))].set(modes)
        return upper + upper.T

    def fall(self, cone: Cone, move: Cone) -> Scalar:
        roots = _inverse_root(jnp.stack([cone.scale, cone.slack]))
        return -jnp.linalg.eigvalsh(roots @ jnp.stack([move.scale, move.slack]) @ roots.mT).min()

    def prune(self, cone: Cone, coef: Coef) -> Coef:
        basis = jnp.linalg.eigh(self.gram(coef, coef))[1]
        used = jnp.sum(basis * (cone.slack @ basis), axis=0) < UNUSED_SLACK
        return self.act(coef, (basis * used) @ basis.T)


def _inverse_root(matrix: Float[Array, "*batch n n"]) -> Float[Array, "*batch n n"]:
    eye = jnp.broadcast_to(jnp.eye(matrix.shape[-1]), matrix.shape)
    return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), eye, lower=True)


Penalty = SharedMean | GroupNorm | NuclearNorm
