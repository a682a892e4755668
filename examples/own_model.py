"""The losses of lupi_jax in a model of your own, on simulated data: python examples/own_model.py"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lupi_jax import losses
from lupi_jax.nn.matching import unit_length
from lupi_jax.nn.modules import BilinearMatching, ConceptEmbedding

CONCEPTS, LABELS, WIDTH = 60, 5, 16


def simulate(rng, stays):
    """Hidden conditions show faintly in a signal, clearly in concepts, and decide the labels."""
    conditions = rng.normal(size=(stays, 4))
    signal = (conditions @ rng.normal(size=(4, 8)))[:, None] + 4 * rng.normal(size=(stays, 24, 8))
    concepts = conditions @ rng.normal(size=(4, CONCEPTS)) > 2
    labels = conditions @ rng.normal(size=(4, LABELS)) + rng.normal(size=(stays, LABELS)) > 2
    return signal.astype(np.float32), concepts, labels


class Model(nn.Module):
    """A convolutional encoder that retrieves concepts. It reads the signal alone."""

    frequencies: jax.Array

    @nn.compact
    def __call__(self, signal):
        encoded = nn.Dense(WIDTH)(nn.gelu(nn.Conv(32, 3)(signal / 4)).mean(1))
        embedding = ConceptEmbedding(CONCEPTS, WIDTH).embedding
        concept_logits, phi = BilinearMatching()(encoded, embedding, self.frequencies)
        return nn.Dense(LABELS)(phi), concept_logits, phi


def main():
    signal, concepts, labels = simulate(np.random.default_rng(0), 1200)
    train, test = slice(200), slice(200, None)
    model = Model(jnp.asarray(concepts[train].mean(0)))
    params = jax.jit(model.init)(jax.random.key(0), signal[:1])
    optimiser = optax.adamw(3e-3)

    def loss(params, signal, concepts, labels):
        logits, concept_logits, phi = model.apply(params, signal)
        points, others = unit_length(phi), ~jnp.eye(len(phi), dtype=bool)
        overlap = losses.label_overlap(labels, labels)
        per_stay = (
            losses.label_loss(logits, labels)
            + 0.25 * losses.matching_loss(concept_logits, concepts)
            + 0.1 * losses.contrastive_loss(points, points, overlap, where=others)
        )
        return per_stay.mean()

    @jax.jit
    def step(params, state):
        grads = jax.grad(loss)(params, signal[train], concepts[train], labels[train])
        updates, state = optimiser.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    @jax.jit
    def test_loss(params):
        return losses.label_loss(model.apply(params, signal[test])[0], labels[test]).mean()

    before, state = test_loss(params), optimiser.init(params)
    for _ in range(60):
        params, state = step(params, state)
    print(f"Simulated test cross-entropy: {before:.3f} before, {test_loss(params):.3f} after")


if __name__ == "__main__":
    main()
