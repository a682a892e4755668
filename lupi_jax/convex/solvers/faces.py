"""The set in which a hinge's forces lie, and its faces, for the active-set method.

Arrays here have a row for each class, or one row for two classes, so that work across the classes
is done for many examples at once. A cell is *free* when its force can move both ways.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lupi_jax.convex.penalties import Scalar
from lupi_jax.convex.solvers.losses import Hinge, Loss

Cells = Float[Array, "classes rows"]
Mask = Bool[Array, "classes rows"]
Rows = Int[Array, " size"]
Directions = Float[Array, "size classes"]


class Box(NamedTuple):
    """A `share` of the way up its interval gives the force low + weight * share."""

    y: Cells
    weight: Cells
    low: Cells

    def at_rest(self) -> Cells:
        """The share that gives no force."""
        return -self.low / (self.weight + (self.weight == 0))

    def force(self, share: Cells) -> Cells:
        return self.low + self.weight * share

    def slope(self, scores: Cells) -> Cells:
        """What a unit of share adds to the dual objective, over the weight."""
        return self.y - scores

    def regret(self, share: Cells, slope: Cells) -> Scalar:
        """The loss's part of the duality gap."""
        return jnp.sum(self.weight * (jnp.maximum(slope, 0) - share * slope))

    def project(self, share: Cells) -> Cells:
        return jnp.clip(share, 0, 1)

    def along(self, share: Cells, change: Cells) -> Cells:
        """The part of `change` that stays on the face of `share`."""
        return jnp.where((share > 0) & (share < 1), change, 0)

    def freedom(self, share: Cells) -> Int[Array, " rows"]:
        """The dimension of each row's face."""
        return ((share > 0) & (share < 1) & (self.weight > 0))[0].astype(jnp.int32)

    def directions(self, share: Cells, rows: Rows, which: Rows) -> Directions:
        """For each of `rows`, vector number `which` of a basis of its face."""
        return jnp.ones((len(rows), 1))


class Simplex(NamedTuple):
    """A distribution `share` over classes gives the force weight * (y - share). See Box."""

    y: Cells
    weight: Float[Array, "1 rows"]

    def at_rest(self) -> Cells:
        return self.y

    def force(self, share: Cells) -> Cells:
        return self.weight * (self.y - share)

    def slope(self, scores: Cells) -> Cells:
        return scores - self.y

    def regret(self, share: Cells, slope: Cells) -> Scalar:
        return jnp.sum(self.weight * (slope.max(axis=0) - jnp.sum(share * slope, axis=0)))

    def project(self, share: Cells) -> Cells:
        """Michelot's iteration raises a level until what lies above it sums to one."""
        top = share.max(axis=0)
        share -= top

        def rise(levels: tuple[Array, Array]) -> tuple[Array, Array]:
            above = share > levels[0]
            level = (jnp.sum(share * above, axis=0) - 1) / jnp.sum(above, axis=0, dtype=float)
            return jnp.maximum(level, levels[0]), jnp.any(level > levels[0])

        start = jnp.full_like(top, -1), jnp.array(True)
        return jnp.maximum(share - jax.lax.while_loop(lambda one: one[1], rise, start)[0], 0)

    def along(self, share: Cells, change: Cells) -> Cells:
        used = share > 0
        mean = jnp.sum(change * used, axis=0) / jnp.sum(used, axis=0, dtype=float)
        return jnp.where(used, change - mean, 0)

    def freedom(self, share: Cells) -> Int[Array, " rows"]:
        return (jnp.sum(share > 0, axis=0, dtype=jnp.int32) - 1) * (self.weight[0] > 0)

    def directions(self, share: Cells, rows: Rows, which: Rows) -> Directions:
        """Each moves share from the first class in use to a later one."""
        used = (share[:, rows].T > 0).astype(float)
        place = used @ jnp.tri(len(share)).T
        return used * ((place == which[:, None] + 2).astype(float) - (place == 1))


Faces = Box | Simplex


def faces_of(loss: Loss) -> Faces:
    if isinstance(loss, Hinge):
        return Box(loss.y.T, loss.weight.T, loss.low.T)
    return Simplex(loss.y.T, loss.weight.T)
