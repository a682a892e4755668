"""The default method in PyTorch: `nn.GRU` or `nn.LSTM`, fused AdamW, and every core or the GPU."""

import jax
import numpy as np
import torch
import torch.nn.functional as F

DEVICE = "cpu" if jax.default_backend() == "cpu" else "cuda"
# "captured" is compiled, with the whole step then recorded by hand as one CUDA graph.
MODES = ("eager", "compiled", "captured")[: 3 if DEVICE == "cuda" else 2]
# Without AVX-512, oneDNN has no bfloat16 LSTM.
HAS_BFLOAT16 = DEVICE == "cuda" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def blend(x, own):
    return torch.lerp(x.roll(1, 0), x, own.reshape(-1, *[1] * (x.ndim - 1)))


def add_noise(batch, mixup, variable_dropout):
    size, _, variables = batch["summaries"].shape
    own = 0.5 + torch.rand(size, device=DEVICE) / 2 if mixup else torch.ones(size, device=DEVICE)
    kept = torch.rand(size, 1, variables, device=DEVICE) >= variable_dropout
    table = torch.cat([(batch["summaries"] * kept).flatten(1), batch["statics"]], 1)
    return own, blend(batch["sequence"] * kept.tile(2), own), blend(table, own)


def contrast(phi, labels):
    points, shared, counts = F.normalize(phi.float()), labels @ labels.T, labels.sum(1)
    others = ~torch.eye(len(phi), dtype=torch.bool, device=DEVICE)
    overlap = others * shared / (counts[:, None] + counts - shared).clamp(min=1)
    square = (2 - 2 * points @ points.T).clamp(min=1e-12)
    negative, ranked = others & (shared == 0), square.detach()
    near = ranked.masked_fill(~negative, torch.inf).topk(8, largest=False).values[:, -1:]
    far = ranked.masked_fill(~negative, -torch.inf).topk(8).values[:, -1:]
    chosen = negative & ((ranked <= near) | (ranked >= far))
    push = (F.relu(1.4 - square.sqrt()) ** 2 * chosen).sum(1) / chosen.sum(1).clamp(min=1)
    return (push + (square * overlap).sum(1) / overlap.sum(1).clamp(min=1e-9)).mean()


def after_the_cell(p, states, lengths, table, own, batch, frequencies, numbers):
    dropout, concept_dropout, matching_weight, contrastive_weight = numbers
    real = (torch.arange(states.shape[1], device=DEVICE) < lengths[:, None])[..., None]
    pooled = [(states * real).sum(1) / lengths[:, None], states.masked_fill(~real, -1).amax(1)]
    h = F.dropout(torch.cat([*pooled, table], 1), dropout)

    def dense(layer, x):
        return torch.addmm(layer["bias"], x, layer["kernel"])

    def label_loss(phi, targets):
        logits = dense(p["head"], phi)
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(phi)

    mix, e, bias = p["mix"], p["embedding"], p["concept_bias"]
    g = h @ mix["direct"] + dense(mix["down"], F.gelu(dense(mix["up"], h), approximate="tanh"))
    x, y, mean = batch["concepts"], batch["labels"], frequencies.sum()
    log_match = F.linear(g @ p["projection"], e, bias).float().log_softmax(1)
    phi = 0.1 * g + p["gain"] * mean / 2 * ((log_match.exp() - bias.softmax(0)) @ e)
    told = F.dropout(x * (mean / x.sum(1, keepdim=True)), concept_dropout)
    return (
        label_loss(phi, blend(y, own))
        + label_loss((told - frequencies) @ e / 4, y)
        - matching_weight * y.shape[1] / len(e) * (blend(x, own) * log_match).sum(1).mean()
        + contrastive_weight * y.shape[1] * contrast(phi, y)
    )


def torch_cell(model, weights):
    """Our weights in PyTorch's cell, whose second bias vector is ours only in part."""
    units, is_gru = model.units, model.cell == "gru"
    rnn = (torch.nn.GRU if is_gru else torch.nn.LSTM)(
        len(weights["input"]), units, batch_first=True
    )
    columns = weights["input"].shape[1]
    second = np.zeros(columns, np.float32)
    second[2 * units :] = weights["bias"][3 * units :] if is_gru else 0
    arrays = (weights["input"].T, weights["hidden"].T, weights["bias"][:columns], second)
    rnn.load_state_dict(dict(zip(rnn.state_dict(), map(torch.tensor, arrays), strict=True)))
    return rnn.to(DEVICE)


class Trainer:
    def __init__(self, config, params, frequencies, batch, mode="eager", half=False):
        torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As JAX.
        self.model, self.half, weights = config.model, half, config.loss
        self.numbers = (
            self.model.dropout,
            weights.concept_dropout,
            weights.matching,
            weights.contrastive,
        )
        self.rnn = torch_cell(config.model, params["encoder"]["cell"])
        rest = {k: v for k, v in params.items() if k != "encoder"} | {
            "mix": params["encoder"]["mix"]
        }
        self.p, self.frequencies, self.batch = jax.tree.map(
            lambda x: torch.tensor(x, device=DEVICE), (rest, frequencies, batch)
        )
        self.trained = [
            *(x.requires_grad_() for x in jax.tree.leaves(self.p)),
            *self.rnn.parameters(),
        ]
        self.optimiser = torch.optim.AdamW(
            self.trained, 3e-3, weight_decay=0.1, fused=True, capturable=mode == "captured"
        )
        self.before, self.after = add_noise, after_the_cell
        if mode != "eager":  # torch.compile does not trace the cell, which runs its own kernels.
            torch.compiler.config.recompile_limit = 64
            graphs = "reduce-overhead" if (DEVICE, mode) == ("cuda", "compiled") else None
            self.before = torch.compile(add_noise, dynamic=False)
            self.after = torch.compile(after_the_cell, dynamic=False, mode=graphs)
        self.graph = self.capture() if mode == "captured" else None

    def capture(self):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self.step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            self.step()
        return graph

    def loss(self):
        span = self.model.hours_per_step
        own, sequence, table = self.before(
            self.batch, self.model.mixup, self.model.variable_dropout
        )
        steps = sequence.reshape(len(own), sequence.shape[1] // span, -1)
        lengths = -(-self.batch["lengths"] // span)
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.half):
            states = self.rnn(steps)[0]
            return self.after(
                self.p, states, lengths, table, own, self.batch, self.frequencies, self.numbers
            )

    def loss_and_gradient_norm(self):
        loss = self.loss()
        loss.backward()
        shared = 2 * self.model.units if self.model.cell == "gru" else None
        self.rnn.bias_hh_l0.grad[:shared] = 0  # These repeat the first bias vector's.
        return loss.item(), torch.nn.utils.clip_grad_norm_(self.trained, 5).item()

    def step(self):
        self.optimiser.zero_grad()
        self.loss().backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 5, foreach=True)
        self.optimiser.step()

    def take(self, steps):
        for _ in range(steps):
            self.graph.replay() if self.graph else self.step()
        torch.get_device_module(DEVICE).synchronize()
