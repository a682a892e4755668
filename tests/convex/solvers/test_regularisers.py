import itertools

import jax

from lupi_jax.convex.multitask import PENALTIES


def test_no_two_penalties_could_share_a_compiled_program():
    structures = [jax.tree.structure(kind(1.0)) for kind in PENALTIES.values()]
    assert all(one != other for one, other in itertools.combinations(structures, 2))
