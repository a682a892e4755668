"""Weighted losses on scores, with what the certificate and each solver ask of them.

A *force* is minus a subgradient of the loss in the scores: the dual variable. Rows of weight zero
are padding or unknown labels. Every loss has

- `value(scores)` and `dual(force)`, which is -conjugate(-force);
- `room(force)`, a metric in which a force can be corrected without leaving the dual's domain (the
  multiclass loss corrects its own, in `balance`), and `clip(force)`, which gives the force with
  wrong signs removed and the factor that scales it into that domain;
- `prox(point, step, guess)` for ADMM;
- for the interior-point method, `start()`, a tuple of positive variables that are complementary
  in consecutive pairs, dual then primal; `curvature(pairs, scores)`; and `direction(...)`, which
  linearises the optimality conditions and gives the force and the change of the pairs for a change
  of the scores.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lupi_jax.convex.penalties import Scalar
from lupi_jax.convex.solvers.designs import Scores

Pairs = tuple[Scores, ...]
Coupled = Float[Array, "rows classes classes"]


def ratio(top: Array | float, bottom: Array) -> Array:
    """top / bottom, and zero where bottom is zero."""
    return jnp.where(bottom != 0, top / jnp.where(bottom != 0, bottom, 1), 0)


def _clip_to_interval(force: Scores, low: Scores, high: Scores) -> tuple[Scores, Scalar]:
    bound = jnp.where(force > 0, high, low)
    return jnp.where(bound != 0, force, 0), 1 / jnp.maximum(ratio(force, bound).max(), 1)


class Squared(NamedTuple):
    """weight * (y - score)^2."""

    y: Scores
    weight: Scores

    def value(self, scores: Scores) -> Scalar:
        return jnp.sum(self.weight * (self.y - scores) ** 2)

    def dual(self, force: Scores) -> Scalar:
        return jnp.sum(force * (self.y - ratio(force, 4 * self.weight)))

    def room(self, force: Scores) -> Scores:
        return jnp.broadcast_to(self.weight, force.shape)

    def clip(self, force: Scores) -> tuple[Scores, Scalar]:
        return force, jnp.ones(())

    def prox(self, point: Scores, step: Scores, guess: Scores) -> Scores:
        return self.y + (point - self.y) / (1 + 2 * step * self.weight)

    def force(self, scores: Scores) -> Scores:
        return 2 * self.weight * (self.y - scores)

    def start(self) -> Pairs:
        return ()

    def curvature(self, pairs: Pairs, scores: Scores) -> Scores:
        return jnp.broadcast_to(2 * self.weight, scores.shape)

    def direction(
        self, pairs: Pairs, scores: Scores, change: Scores, targets: Pairs
    ) -> tuple[Scores, Pairs]:
        return self.force(scores + change), ()


class Logistic(NamedTuple):
    """weight * log(1 + exp(-y * score)), for y of -1 or 1."""

    y: Scores
    weight: Scores

    def value(self, scores: Scores) -> Scalar:
        return jnp.sum(self.weight * jax.nn.softplus(-self.y * scores))

    def dual(self, force: Scores) -> Scalar:
        wrong = jnp.minimum(ratio(jnp.abs(force), self.weight), 1)
        entropy = -jax.scipy.special.xlogy(wrong, wrong) - jax.scipy.special.xlog1py(
            1 - wrong, -wrong
        )
        return jnp.sum(self.weight * entropy)

    def room(self, force: Scores) -> Scores:
        return jnp.abs(force)

    def clip(self, force: Scores) -> tuple[Scores, Scalar]:
        end = self.y * self.weight
        return _clip_to_interval(force, jnp.minimum(end, 0), jnp.maximum(end, 0))

    def prox(self, point: Scores, step: Scores, guess: Scores) -> Scores:
        """Two Newton steps from `guess`, kept on the root's side of the inflection at zero."""
        start, reach = self.y * point, step * self.weight
        positive = start + reach / 2 > 0
        low = jnp.where(positive, jnp.maximum(start, 0), start)
        high = jnp.where(positive, start + reach, jnp.minimum(start + reach, 0))
        margin = jnp.clip(self.y * guess, low, high)
        for _ in range(2):
            wrong = jax.nn.sigmoid(-margin)
            move = (start + reach * wrong - margin) / (1 + reach * wrong * (1 - wrong))
            margin = jnp.clip(margin + move, low, high)
        return self.y * margin

    def force(self, scores: Scores) -> Scores:
        return self.weight * self.y * jax.nn.sigmoid(-self.y * scores)

    def start(self) -> Pairs:
        return ()

    def curvature(self, pairs: Pairs, scores: Scores) -> Scores:
        return self.weight * jax.nn.sigmoid(scores) * jax.nn.sigmoid(-scores)

    def direction(
        self, pairs: Pairs, scores: Scores, change: Scores, targets: Pairs
    ) -> tuple[Scores, Pairs]:
        return self.force(scores) - self.curvature(pairs, scores) * change, ()


class Hinge(NamedTuple):
    """The largest force * (y - score) for a force between `low` and `low + weight`.

    With y of -1 or 1 and low = weight * min(y, 0), this is weight * max(0, 1 - y * score). The
    pairs are the force's share of the way up its interval with the score's excess over y, and
    the share that is left with the score's shortfall. `first` is the share to start from, if not
    that of a quarter of the largest force. `give` caps the curvature at 1 / give, by holding the
    force near its last value. Both change the steps and not the solution.
    """

    y: Scores
    weight: Scores
    low: Scores
    first: Scores | None = None
    give: Scores | None = None

    def value(self, scores: Scores) -> Scalar:
        short = self.y - scores
        return jnp.sum(short * jnp.where(short > 0, self.low + self.weight, self.low))

    def dual(self, force: Scores) -> Scalar:
        return jnp.sum(force * self.y)

    def room(self, force: Scores) -> Scores:
        return jnp.abs(force)

    def clip(self, force: Scores) -> tuple[Scores, Scalar]:
        return _clip_to_interval(force, self.low, self.low + self.weight)

    def prox(self, point: Scores, step: Scores, guess: Scores) -> Scores:
        return jnp.clip(self.y, point + step * self.low, point + step * (self.low + self.weight))

    def start(self) -> Pairs:
        if self.first is not None:
            return self.first, jnp.ones_like(self.y), 1 - self.first, self.first
        share = 0.5 - self.y / 4
        return share, 1 + jnp.maximum(-self.y, 0), 1 - share, 1 + jnp.maximum(self.y, 0)

    def curvature(self, pairs: Pairs, scores: Scores) -> Scores:
        return self.weight / self._compliance(pairs)

    def _compliance(self, pairs: Pairs) -> Scores:
        share, excess, rest, shortfall = pairs
        compliance = excess / share + shortfall / rest
        return compliance if self.give is None else compliance + self.give * self.weight

    def direction(
        self, pairs: Pairs, scores: Scores, change: Scores, targets: Pairs
    ) -> tuple[Scores, Pairs]:
        share, excess, rest, shortfall = pairs
        over, under = targets[0] / share, targets[1] / rest
        move = (self.y - scores - change + over - under) / self._compliance(pairs)
        force = self.weight * jnp.where(
            self.low + self.weight == 0, move - rest, share + move + ratio(self.low, self.weight)
        )
        return force, (
            move,
            over - excess * (1 + move / share),
            -move,
            under - shortfall * (1 - move / rest),
        )


def _laplacian(edges: Float[Array, "*rows k k"]) -> Float[Array, "*rows k k"]:
    """Summing the off-diagonal edges avoids the cancellation in diag(p) - p p'."""
    eye = jnp.eye(edges.shape[-1])
    edges = edges * (1 - eye)
    return eye * edges.sum(axis=-1, keepdims=True) - edges


class MulticlassHinge(NamedTuple):
    """weight * max over classes k of (1 - y_k + score_k - score of the true class); y is one-hot.

    A row's force is weight * (y - p) for a distribution p over classes. The pairs are p and each
    class's distance below the maximum.
    """

    y: Scores
    weight: Scores

    def value(self, scores: Scores) -> Scalar:
        true = jnp.sum(self.y * scores, axis=1, keepdims=True)
        return jnp.sum(self.weight * (1 - self.y + scores - true).max(axis=1, keepdims=True))

    def dual(self, force: Scores) -> Scalar:
        return jnp.sum(force * self.y)

    def balance(self, force: Scores) -> Scores:
        """Rescales the pulls between classes so that the force sums to zero over rows."""
        pulls = jnp.abs(force) * (1 - self.y)
        edges = self.y.T @ pulls
        system = _laplacian(edges + edges.T)
        levels = jnp.linalg.lstsq(system, force.sum(axis=0), rcond=1e-13)[0]
        pulls *= 1 + levels - self.y @ levels[:, None]
        return self.y * pulls.sum(axis=1, keepdims=True) - pulls

    def clip(self, force: Scores) -> tuple[Scores, Scalar]:
        others = jnp.minimum(force, 0) * (1 - self.y)
        total = -others.sum(axis=1, keepdims=True)
        return others + self.y * total, 1 / jnp.maximum(ratio(total, self.weight).max(), 1)

    def prox(self, point: Scores, step: Scores, guess: Scores) -> Scores:
        """Cuts the highest classes down to a common level, found by Michelot's iteration."""
        reach = step[:, :1] * self.weight
        heights = point + 1 - self.y + reach * self.y

        def level_of(cut: Array) -> Scores:
            total = jnp.sum(heights * cut, axis=1, keepdims=True)
            return (total - reach) / jnp.sum(cut, axis=1, keepdims=True, dtype=float)

        def rise(levels: tuple[Scores, Scores]) -> tuple[Scores, Scores]:
            return jnp.clip(level_of(heights >= levels[0]), levels[0], top), levels[0]

        top = heights.max(axis=1, keepdims=True)
        # Any set of classes gives a level at or below the true one; the last set is seldom wrong.
        last = guess + 1 - self.y
        first = jnp.maximum(top - reach, level_of(last >= last.max(axis=1, keepdims=True) - 1e-12))
        level, _ = jax.lax.while_loop(
            lambda state: jnp.any(state[0] > state[1]),
            rise,
            (jnp.minimum(first, top), jnp.full_like(top, -jnp.inf)),
        )
        return jnp.minimum(heights, level) - (1 - self.y)

    def start(self) -> Pairs:
        return jnp.full_like(self.y, 1 / self.y.shape[1]), 1 + self.y

    def curvature(self, pairs: Pairs, scores: Scores) -> Coupled:
        slope = pairs[0] / pairs[1]
        share = self.weight * slope / slope.sum(axis=1, keepdims=True)
        return _laplacian(share[:, :, None] * slope[:, None, :])

    def direction(
        self, pairs: Pairs, scores: Scores, change: Scores, targets: Pairs
    ) -> tuple[Scores, Pairs]:
        share, below = pairs
        slope = share / below
        heights = scores + change - self.y + targets[0] / share
        # Heights are taken from the steepest class, whose slope would magnify their rounding.
        heights -= jnp.take_along_axis(heights, slope.argmax(axis=1, keepdims=True), axis=1)
        level = jnp.sum(slope * heights, axis=1, keepdims=True) / slope.sum(axis=1, keepdims=True)
        move = slope * (heights - level)
        others = (share + move) * (1 - self.y)
        force = self.weight * (self.y * others.sum(axis=1, keepdims=True) - others)
        return force, (move, targets[0] / share - below - (heights - level))


Loss = Squared | Logistic | Hinge | MulticlassHinge
