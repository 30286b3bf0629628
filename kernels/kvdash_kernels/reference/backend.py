"""Operations composed of a few primitives. A subclass replaces either, and inherits the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kvdash_kernels import ops
from kvdash_kernels.backend import Backend, Program, Progress
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.reference import attention, recurrent, routing
from kvdash_kernels.reference.step import Step
from kvdash_kernels.weights import Feedforward, Linear, Norm, quantise

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu2": lambda x: functional.relu(x).square(),
}


class ReferenceBackend(Backend):
    rotate = staticmethod(attention.rotate)
    write_cache = staticmethod(attention.write_cache)
    attend = staticmethod(attention.attend)
    route = staticmethod(routing.route)
    convolve = staticmethod(recurrent.convolve)
    mamba_scan = staticmethod(recurrent.mamba_scan)
    delta_scan = staticmethod(recurrent.delta_scan)

    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        weight = weight.to(self.device).contiguous()
        packed, scales = quantise(weight) if int8 else (weight, None)
        bias = None if bias is None else bias.to(self.device, torch.float32).contiguous()
        return Linear(packed, scales, bias, inputs=weight.shape[-1], outputs=weight.shape[-2])

    def allocate_pool(self, num_blocks: int, block_bytes: int, block_size: int) -> Pool:
        return Pool(torch.empty(num_blocks, block_bytes, dtype=torch.uint8, device=self.device), block_size)

    def copy_blocks(self, source: Tensor, target: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
        if pairs:
            origins, destinations = map(list, zip(*pairs, strict=True))
            target[destinations] = source[origins].to(target.device)

    def record(
        self, ops: Sequence[ops.Op], hidden_size: int, pool: Pool, limits: Limits, progress: Progress | None = None
    ) -> Program:
        def run(batch: Batch) -> Tensor | None:
            return self.execute(ops, Step.begin(batch, pool, hidden_size, self.dtype))

        return Program(run)

    @torch.no_grad()
    def execute(self, model: Sequence[ops.Op], step: Step) -> Tensor | None:
        branches: dict[type, Callable[[Tensor, Any, Step], Tensor]] = {
            ops.Attention: self.attention,
            ops.LatentAttention: self.latent_attention,
            ops.Mlp: self.mlp,
            ops.Experts: self.experts,
            ops.Mamba2: self.mamba2,
            ops.DeltaNet: self.delta_net,
        }
        for op in model:
            match op:
                case ops.Embed():
                    step.hidden = self.embed(op, step)
                case ops.Add():
                    step.hidden = step.hidden.add(self.normalise(step.update, op.norm), alpha=op.scale)
                case ops.Call():
                    op.function(step.hidden, step.update)
                case ops.Logits():
                    logits = self.project(self.normalise(step.hidden[step.logit_rows], op.norm), op.head)
                    return attention.cap(logits.float() * op.scale, op.soft_cap)
                case _:
                    step.update = branches[type(op)](self.normalise(step.hidden, op.norm), op, step)
        return None

    def normalise(self, x: Tensor, norm: Norm | None) -> Tensor:
        return x if norm is None else functional.rms_norm(x.float(), x.shape[-1:], norm.weight, norm.eps).to(self.dtype)

    def matrix(self, linear: Linear, index: Tensor | int | slice = slice(None)) -> Tensor:
        """`linear.weight[index]`, as floating point."""
        if linear.scales is None:
            return linear.weight[index]
        return (linear.weight[index] * linear.scales[index][..., None]).to(self.dtype)

    def project(self, x: Tensor, linear: Linear, index: int | slice = slice(None)) -> Tensor:
        weight = self.matrix(linear, index)
        return functional.linear(x.to(weight.dtype), weight, None if linear.bias is None else linear.bias.to(weight))

    def project_heads(self, x: Tensor, stack: Linear) -> Tensor:
        return torch.einsum("thi,hoi->tho", x, self.matrix(stack))

    def feed_forward(self, x: Tensor, weights: Feedforward, index: int | slice = slice(None)) -> Tensor:
        activate, up = ACTIVATIONS[weights.activation], self.project(x, weights.up, index)
        inner = activate(self.project(x, weights.gate, index)) * up if weights.gate else activate(up)
        return self.project(inner, weights.down, index)

    def mix_experts(self, x: Tensor, experts: Feedforward, chosen: Tensor, weights: Tensor) -> Tensor:
        mixed = torch.zeros_like(x, dtype=torch.float32)
        for expert in chosen.unique().tolist():
            rows, ranks = torch.where(chosen == expert)
            mixed[rows] += self.feed_forward(x[rows], experts, expert) * weights[rows, ranks, None]
        return mixed.to(x.dtype)

    def embed(self, op: ops.Embed, step: Step) -> Tensor:
        rows = step.tokens - op.first_token
        held = rows.clamp(0, op.table.outputs - 1)
        return (self.matrix(op.table, held) * (rows == held)[:, None] * op.scale).to(self.dtype)

    def attention(self, x: Tensor, op: ops.Attention, step: Step) -> Tensor:
        heads = self.project(x, op.qkv).unflatten(1, (-1, op.head_dim))
        q, k, v, gate = heads.split([op.heads, op.kv_heads, op.kv_heads, op.heads * op.gated], 1)
        q, k = self.normalise(q, op.q_norm), self.normalise(k, op.k_norm)
        if op.rotary:
            q, k = self.rotate(q, op.rotary, step.positions), self.rotate(k, op.rotary, step.positions)
        self.write_cache(torch.cat([k, v], -1), op.cache, step)
        cache = attention.pages(step.pool, op.cache, op.kv_heads, 2 * op.head_dim)
        y = self.attend(q, cache, slice(op.head_dim, None), op.cache, step, op.scale, op.window_tokens, op.soft_cap)
        return self.project((y * gate.sigmoid() if op.gated else y).flatten(1), op.out)

    def latent_attention(self, x: Tensor, op: ops.LatentAttention, step: Step) -> Tensor:
        rank, nope, rope = op.key_up.outputs, op.key_up.inputs, 2 * len(op.rotary.frequencies)
        q, latent, key = self.project(x, op.down).split([op.down.outputs - rank - rope, rank, rope], -1)
        if op.q_up:
            q = self.project(self.normalise(q, op.q_norm), op.q_up)
        q_nope, q_rope = q.unflatten(1, (op.heads, -1)).split([nope, rope], -1)
        q = torch.cat([self.project_heads(q_nope, op.key_up), self.rotate(q_rope, op.rotary, step.positions)], -1)
        key = self.rotate(key[:, None], op.rotary, step.positions)
        self.write_cache(torch.cat([self.normalise(latent, op.latent_norm)[:, None], key], -1), op.cache, step)
        y = self.attend(q, attention.pages(step.pool, op.cache, 1, rank + rope), slice(rank), op.cache, step, op.scale)
        return self.project(self.project_heads(y, op.value_up).flatten(1), op.out)

    def mlp(self, x: Tensor, op: ops.Mlp, step: Step) -> Tensor:
        return self.feed_forward(x, op.feedforward)

    def experts(self, x: Tensor, op: ops.Experts, step: Step) -> Tensor:
        mixed = self.mix_experts(x, op.experts, *self.route(self.project(x, op.router.logits), op.router))
        if op.shared is None:
            return mixed
        shared = self.feed_forward(x, op.shared)
        return mixed + (shared * self.project(x, op.shared_gate).sigmoid().to(x.dtype) if op.shared_gate else shared)

    def mamba2(self, x: Tensor, op: ops.Mamba2, step: Step) -> Tensor:
        z, mixed, dt = self.project(x, op.into).tensor_split([op.out.inputs, -op.heads], -1)
        y = self.mamba_scan(self.convolve(mixed, op.convolution, op.convolution_state, step), dt, op, step)
        y = (y * functional.silu(z.float())).unflatten(1, (op.groups, -1))
        mean_squares = y.square().mean(-1)
        if op.average_ranks:
            op.average_ranks(mean_squares)
        y = (y * (mean_squares[..., None] + op.out_norm.eps).rsqrt()).flatten(1) * op.out_norm.weight
        return self.project(y, op.out)

    def delta_net(self, x: Tensor, op: ops.DeltaNet, step: Step) -> Tensor:
        z, mixed, gates = self.project(x, op.into).tensor_split([op.out.inputs, -2 * op.heads], -1)
        y = self.delta_scan(self.convolve(mixed, op.convolution, op.convolution_state, step), gates, op, step)
        y = self.normalise(y.unflatten(1, (op.heads, -1)), op.out_norm).flatten(1)
        return self.project(y * functional.silu(z), op.out)
