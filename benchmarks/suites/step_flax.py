"""The default method in plain Flax: `nn.RNN`, autodiff, `jax.random`, and one jitted step.

It borrows the label and contrastive losses, and nothing that has a hand-written derivative.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lupi_jax import losses


def value_and_norm(loss, params, *args):
    value, grads = jax.jit(jax.value_and_grad(loss))(params, *args)
    return float(value), float(optax.tree.norm(grads))


def flax_cell(name, weights):
    """Our fused weights, gate by gate, as Flax's cells name them."""
    gates = "rzn" if name == "gru" else "ifgo"
    inputs, hiddens = (np.split(weights[k], len(gates), 1) for k in ("input", "hidden"))
    biases, params = np.split(weights["bias"], 4), {}
    for gate, w, u, b in zip(gates, inputs, hiddens, biases, strict=False):
        params[f"i{gate}"], params[f"h{gate}"] = {"kernel": w}, {"kernel": u}
        params[f"{'i' if name == 'gru' else 'h'}{gate}"]["bias"] = b
    if name == "gru":
        params["hn"]["bias"] = biases[3]
    return {"cell": params}


class Trainer:
    def __init__(self, config, params, frequencies, batch):
        self.model, self.weights, self.frequencies = config.model, config.loss, frequencies
        cell = nn.GRUCell if config.model.cell == "gru" else nn.OptimizedLSTMCell
        self.rnn = nn.RNN(cell(config.model.units))
        encoder = params["encoder"] | {
            "cell": flax_cell(config.model.cell, params["encoder"]["cell"])
        }
        self.params, self.batch = jax.device_put((params | {"encoder": encoder}, batch))
        optimiser = optax.chain(optax.clip_by_global_norm(5), optax.adamw(3e-3, weight_decay=0.1))
        self.state, self.key = optimiser.init(self.params), jax.random.key(0)

        def step(params, state, key, batch):
            key, now = jax.random.split(key)
            updates, state = optimiser.update(
                jax.grad(self.loss)(params, now, batch), state, params
            )
            return optax.apply_updates(params, updates), state, key

        self.step = jax.jit(step, donate_argnums=(0, 1))

    def loss(self, p, key, batch):
        model, weights, keys = self.model, self.weights, jax.random.split(key, 4)
        size, _, variables = batch["summaries"].shape
        own = jax.random.uniform(keys[0], size, minval=0.5) if model.mixup else jnp.ones(size)

        def blend(x):
            share = own.reshape(-1, *[1] * (x.ndim - 1))
            return share * x + (1 - share) * jnp.roll(x, 1, 0)

        def dense(layer, x):
            return nn.Dense(len(layer["bias"])).apply({"params": layer}, x)

        def dropout(x, rate, key):
            return nn.Dropout(rate, deterministic=False).apply({}, x, rng=key)

        kept = jax.random.uniform(keys[1], (size, 1, variables)) >= model.variable_dropout
        sequence = blend(batch["sequence"] * jnp.tile(kept, 2))
        steps = sequence.reshape(size, -1, model.hours_per_step * 2 * variables)
        states = self.rnn.apply({"params": p["encoder"]["cell"]}, steps).swapaxes(0, 1)
        lengths = -(-batch["lengths"][:, None] // model.hours_per_step)
        real = jnp.arange(len(states))[:, None, None] < lengths
        pooled = jnp.where(real, states, 0).sum(0) / lengths, jnp.where(real, states, -1).max(0)
        flat = blend(batch["summaries"] * kept).reshape(size, -1)
        h = dropout(jnp.hstack([*pooled, flat, blend(batch["statics"])]), model.dropout, keys[2])
        mix, e, bias = p["encoder"]["mix"], p["embedding"], p["concept_bias"]
        g = h @ mix["direct"] + dense(mix["down"], nn.gelu(dense(mix["up"], h)))

        x, y, mean = batch["concepts"], batch["labels"], self.frequencies.sum()
        log_match = nn.log_softmax(g @ p["projection"] @ e.T + bias)
        phi = 0.1 * g + p["gain"] * mean / 2 * ((jnp.exp(log_match) - nn.softmax(bias)) @ e)
        told = dropout(x * mean / x.sum(1, keepdims=True), weights.concept_dropout, keys[3])
        points = phi / jnp.linalg.norm(phi, axis=-1, keepdims=True)
        others = ~jnp.eye(size, dtype=bool)
        contrast = losses.contrastive_loss(points, points, losses.label_overlap(y, y), where=others)
        return jnp.mean(
            losses.label_loss(dense(p["head"], phi), blend(y))
            + losses.label_loss(dense(p["head"], (told - self.frequencies) @ e / 4), y)
            - weights.matching * y.shape[1] / len(e) * (log_match * blend(x)).sum(-1)
            + weights.contrastive * y.shape[1] * contrast
        )

    def loss_and_gradient_norm(self):
        return value_and_norm(self.loss, self.params, self.key, self.batch)

    def take(self, steps):
        for _ in range(steps):
            self.params, self.state, self.key = self.step(
                self.params, self.state, self.key, self.batch
            )
        jax.block_until_ready(self.params)
