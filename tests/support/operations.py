"""One-layer models of every operation, with seeded random weights, and a workload to play them on any back end."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

from kvdash_kernels import load_backend, ops
from kvdash_kernels.paging import Batch, Limits, Region
from kvdash_kernels.weights import Convolution, Feedforward, Norm, Rotary, Router
from support.formats import Format, random_matrix, weights_of

VOCABULARY = 77
# For each step, how many tokens each of three requests adds: prompts in chunks beside decodes, across block edges.
MIXED_STEPS = ((5, 0, 1), (1, 37, 16), (1, 1, 290), (20, 1, 1), (1, 1, 1))
# Six requests share 288 tokens, and four of them 256 more. One shares nothing, and one is still in its prompt.
PREFIX_HITS = {1: (0, 288), 2: (0, 544), 4: (0, 544), 5: (0, 288), 6: (0, 544), 7: (0, 288)}
SHARING_STEPS = (
    (550, 0, 0, 0, 0, 0, 0, 0),
    (1, 2, 1, 3, 1, 1, 1, 2),
    (1, 1, 1, 1, 1, 1, 1, 2),
    (1, 1, 1, 1, 1, 1, 1, 0),
)


@dataclass
class Bench:
    """Builds operations for one back end. Two benches that differ only in it build the same model."""

    name: str
    dtype: torch.dtype = torch.float32
    cache_dtype: torch.dtype | None = None
    int8: bool = False
    block_size: int = 16
    hidden: int = 72
    device: str = "cpu"
    form: Format | None = None
    dequantises: bool = False
    """Whether the matrices of `form` become plain ones with the same weights."""
    block_bytes: int = field(default=1000, init=False)
    state_bytes: int = field(default=24, init=False)

    def __post_init__(self):
        self.backend = load_backend(self.name, torch.device(self.device), self.dtype)
        self.random = torch.Generator().manual_seed(0)

    def vector(self, *shape, mean=0.0, deviation=0.3):
        return (torch.randn(shape, generator=self.random) * deviation + mean).to(self.device)

    def linear(self, *shape, bias=False):
        if self.form is None:
            return self.plain(*shape, bias=bias)
        scale_dtype = torch.float16 if self.form.group_size and self.dtype != torch.float32 else torch.float32
        linear = random_matrix(self.form, shape, self.random, scale_dtype, self.vector(shape[0]) if bias else None)
        if self.dequantises:
            return self.backend.pack(weights_of(linear).to(self.dtype), linear.bias)
        return self.backend.repack(linear)

    def plain(self, *shape, bias=False):
        weight = self.vector(*shape, deviation=shape[-1] ** -0.5).to(self.dtype)
        return self.backend.pack(weight, self.vector(shape[0]) if bias else None, int8=self.int8)

    def norm(self, width=None):
        return Norm(self.vector(width or self.hidden, mean=1.0), 1e-5)

    def rotary(self, half, **options):
        return Rotary((100.0 ** -(torch.arange(half) / half)).to(self.device), **options)

    def cache(self, numbers):
        region = Region(1, self.block_bytes, self.cache_dtype or self.dtype)
        self.block_bytes += -(-numbers * self.block_size * region.dtype.itemsize // 8) * 8
        return region

    def state(self, numbers, dtype):
        region = Region(0, self.state_bytes, dtype)
        self.state_bytes += -(-numbers * dtype.itemsize // 4) * 4
        return region

    def attention(self, heads=6, kv_heads=2, dim=40, bias=False, normed=False, **options):
        rows = (heads * (1 + options.get("gated", False)) + 2 * kv_heads) * dim
        qkv, out = self.linear(rows, self.hidden, bias=bias), self.linear(self.hidden, heads * dim, bias=bias)
        norms = {"q_norm": self.norm(dim), "k_norm": self.norm(dim)} if normed else {}
        options = {"rotary": self.rotary(dim // 2), **norms, **options}
        cache = self.cache(2 * kv_heads * dim)
        return ops.PagedAttention(self.norm(), qkv, out, cache, heads, kv_heads, dim, 2 * dim**-0.5, **options)

    def latent_attention(self, q_rank=None, interleaved=True, heads=5, rank=44, nope=12, rope=6, value=10):
        q_width = heads * (nope + rope)
        low_rank = {"q_norm": self.norm(q_rank), "q_up": self.linear(q_width, q_rank)} if q_rank else {}
        return ops.MlaAttention(
            self.norm(),
            self.linear((q_rank or q_width) + rank + rope, self.hidden),
            self.norm(rank),
            self.linear(heads, rank, nope),
            self.linear(heads, value, rank),
            self.linear(self.hidden, heads * value),
            self.cache(rank + rope),
            heads,
            0.3,
            self.rotary(rope // 2, scale=1.1, interleaved=interleaved),
            **low_rank,
        )

    def feedforward(self, *stack, inner=50, gated=True, activation="silu", bias=False):
        up, down = (
            self.linear(*stack, inner, self.hidden, bias=bias),
            self.linear(*stack, self.hidden, inner, bias=bias),
        )
        gate = self.linear(*stack, inner, self.hidden, bias=bias) if gated else None
        return Feedforward(up, down, gate, activation)

    def mlp(self, **options):
        return ops.FusedMlp(self.norm(), self.feedforward(**options))

    def experts(self, count=12, top_k=3, shared=False, shared_gate=False, gated=True, **rule):
        router = Router(self.backend.pack(self.vector(count, self.hidden, deviation=0.2)), top_k, **rule)
        return ops.FusedMoe(
            self.norm(),
            router,
            self.feedforward(count, gated=gated, activation="silu" if gated else "relu2"),
            self.feedforward(inner=34) if shared else None,
            self.linear(1, self.hidden) if shared_gate else None,
        )

    def _recurrent(self, heads, dim, groups, key_dim, gates, bias):
        channels = heads * dim + 2 * groups * key_dim
        return {
            "norm": self.norm(),
            "into": self.linear(heads * dim + channels + gates * heads, self.hidden),
            "convolution": Convolution(self.vector(4, channels), self.vector(channels) if bias else None),
            "decay": -self.vector(heads, mean=-2).exp(),
            "dt_bias": self.vector(heads),
            "out": self.linear(self.hidden, heads * dim),
            "convolution_state": self.state(3 * channels, self.dtype),
            "scan_state": self.state(heads * dim * key_dim, torch.float32),
            "heads": heads,
            "head_dim": dim,
        }

    def mamba2(self, heads=6, dim=88, groups=2, state_dim=10, **options):
        shared = self._recurrent(heads, dim, groups, state_dim, gates=1, bias=True)
        own = {"skip": self.vector(heads), "out_norm": self.norm(heads * dim), "groups": groups, "state_dim": state_dim}
        return ops.Mamba2Mixer(**shared, **own, **options)

    def delta_net(self, heads=4, dim=36, key_heads=2, key_dim=12):
        shared = self._recurrent(heads, dim, key_heads, key_dim, gates=2, bias=False)
        return ops.GatedDeltaNet(**shared, out_norm=self.norm(dim), key_heads=key_heads, key_dim=key_dim)

    def model(self, *layer):
        table = self.plain(VOCABULARY, self.hidden)
        return [ops.Embed(table, scale=3.0), *layer, ops.Logits(self.norm(), table)]

    def play(self, model, steps=MIXED_STEPS, hits=()):
        """The logits of every token, by request and position."""
        logits = [[] for _ in steps[0]]
        for request, part in self.run_steps(model, steps, hits):
            logits[request].append(part.cpu().clone())
        return torch.cat([torch.cat(parts) for parts in logits])

    def run_steps(self, model, steps, hits=()):
        """Each chunk's request and logits. Blocks are scattered, and start full of NaNs.

        `hits` gives requests that start after a cached prefix: whose blocks they share, and for how many tokens.
        """
        cached = np.array([dict(hits).get(request, (0, 0))[1] for request in range(len(steps[0]))])
        lengths = cached + np.sum(steps, axis=0)
        width, states = math.ceil(max(lengths) / self.block_size), math.ceil(self.state_bytes / self.block_bytes)
        random = np.random.default_rng(0)
        prompts = random.integers(VOCABULARY, size=(len(lengths), max(lengths)))
        blocks = 1 + random.permutation(len(lengths) * (width + states)).astype(np.int32).reshape(len(lengths), -1)
        for request, (owner, tokens) in dict(hits).items():
            blocks[request, : tokens // self.block_size] = blocks[owner, : tokens // self.block_size]
        pool = self.backend.allocate_pool(blocks.size + 1, self.block_bytes, self.block_size)
        pool.blocks.fill_(0xFF)
        most = int(max(map(sum, steps)))
        program = self.backend.record(model, self.hidden, pool, Limits(most, len(lengths), width, most))
        for counts, stops in zip(np.array(steps), cached + np.cumsum(steps, axis=0), strict=True):
            active = np.flatnonzero(counts)
            positions = np.concatenate([np.arange(stops[i] - counts[i], stops[i]) for i in active])
            tokens, starts = prompts[active.repeat(counts[active]), positions], np.cumsum([0, *counts[active]])
            tables = np.stack([np.zeros_like(blocks[active, :width]), blocks[active, :width]])
            rows = np.arange(len(tokens))
            batch = Batch(tokens, positions, starts.astype(np.int32), tables, blocks[active, width:].copy(), rows)
            yield from zip(active, program.run(batch).split(counts[active].tolist()), strict=True)

    def logits(self, sublayer, steps=MIXED_STEPS, hits=()):
        return self.play(self.model(SUBLAYERS[sublayer](self), ops.Add()), steps, hits)


SUBLAYERS = {
    "attention": lambda bench: bench.attention(),
    "attention with odd sizes": lambda bench: bench.attention(3, 3, 7, bias=True, rotary=None),
    "attention with one wide group": lambda bench: bench.attention(70, 1, 8),
    "sliding attention with a soft cap": lambda bench: bench.attention(window_tokens=21, soft_cap=3.0, normed=True),
    "gated attention, partly rotated": lambda bench: bench.attention(gated=True, rotary=bench.rotary(5, scale=1.2)),
    "latent attention": lambda bench: bench.latent_attention(),
    "latent attention with low-rank queries": lambda bench: bench.latent_attention(20, interleaved=False),
    "gated mlp": lambda bench: bench.mlp(),
    "gelu mlp with biases": lambda bench: bench.mlp(activation="gelu_tanh", bias=True, inner=33),
    "plain mlp": lambda bench: bench.mlp(gated=False, activation="relu2"),
    "experts": lambda bench: bench.experts(3, 2, normalise=True, shared=True, shared_gate=True),
    "experts in softmax groups": lambda bench: bench.experts(groups=4, top_groups=2, scale=2.0, shared=True),
    "experts in sigmoid groups": lambda bench: bench.experts(
        gated=False, scoring="sigmoid", normalise=True, bias=bench.vector(12), groups=3, top_groups=2
    ),
    "mamba2": lambda bench: bench.mamba2(dt_limits=(0.3, 1.5)),
    "mamba2 across ranks": lambda bench: bench.mamba2(groups=1, average_ranks=lambda squares: squares.mul_(4)),
    "delta net": lambda bench: bench.delta_net(),
}
