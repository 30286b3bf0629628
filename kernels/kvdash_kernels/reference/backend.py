"""Every operation, composed of plain torch calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kvdash_kernels import ops
from kvdash_kernels.backend import Backend, Program, Progress
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.reference.attention import attend, cap, pages, rotate, write_cache
from kvdash_kernels.reference.context import ForwardContext
from kvdash_kernels.reference.quantised import dequantise, lay_out
from kvdash_kernels.reference.recurrent import convolve, delta_scan, mamba_scan
from kvdash_kernels.reference.routing import route
from kvdash_kernels.weights import Concatenated, Feedforward, Linear, Norm, QuantisedLinear, quantise

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu2": lambda x: functional.relu(x).square(),
}


class ReferenceBackend(Backend):
    def pack(self, weight: Tensor, bias: Tensor | None = None, *, int8: bool = False) -> Linear:
        weight = weight.to(self.device).contiguous()
        packed, scales = quantise(weight) if int8 else (weight, None)
        bias = None if bias is None else bias.to(self.device, torch.float32).contiguous()
        return Linear(packed, scales, bias, inputs=weight.shape[-1], outputs=weight.shape[-2])

    def repack(self, linear: QuantisedLinear) -> QuantisedLinear:
        return lay_out(linear, self.device)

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
            return self.execute(ops, ForwardContext.begin(batch, pool, hidden_size, self.dtype))

        return Program(run)

    @torch.no_grad()
    def execute(self, model: Sequence[ops.Op], step: ForwardContext) -> Tensor | None:
        sublayers: dict[type, Callable[[Tensor, Any, ForwardContext], Tensor]] = {
            ops.PagedAttention: self.attention,
            ops.MlaAttention: self.latent_attention,
            ops.FusedMlp: self.mlp,
            ops.FusedMoe: self.experts,
            ops.Mamba2Mixer: self.mamba2,
            ops.GatedDeltaNet: self.delta_net,
        }
        for op in model:
            match op:
                case ops.Embed():
                    step.hidden = self.embed(op, step)
                case ops.Add():
                    step.hidden = step.hidden.add(self.normalise(step.update, op.norm), alpha=op.scale)
                case ops.Callback():
                    op.function(step.hidden, step.update)
                case ops.Logits():
                    logits = self.project(self.normalise(step.hidden[step.logit_rows], op.norm), op.head)
                    return cap(logits.float() * op.scale, op.soft_cap)
                case _:
                    step.update = sublayers[type(op)](self.normalise(step.hidden, op.norm), op, step)
        return None

    def normalise(self, x: Tensor, norm: Norm | None) -> Tensor:
        if norm is None:
            return x
        return functional.rms_norm(x.float(), x.shape[-1:], norm.weight, norm.eps).to(self.dtype)

    def matrix(self, linear: Linear, index: Tensor | int | slice = slice(None)) -> Tensor:
        """`linear.weight[index]`, as floating point."""
        if linear.scales is None:
            return linear.weight[index]
        return (linear.weight[index] * linear.scales[index][..., None]).to(self.dtype)

    def project(self, x: Tensor, linear: Linear | Concatenated, index: int | slice = slice(None)) -> Tensor:
        if isinstance(linear, Concatenated):
            return torch.cat([self.project(x, part) for part in linear.parts], -1)
        if isinstance(linear, QuantisedLinear):
            x = x if linear.order is None else x[:, linear.order[index]]
            weight = dequantise(linear, index).to(self.dtype)
        else:
            weight = self.matrix(linear, index)
        bias = None if linear.bias is None else linear.bias.to(weight)
        return functional.linear(x.to(weight.dtype), weight, bias)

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

    def embed(self, op: ops.Embed, step: ForwardContext) -> Tensor:
        rows = step.tokens - op.first_token
        held = rows.clamp(0, op.table.outputs - 1)
        return (self.matrix(op.table, held) * (rows == held)[:, None] * op.scale).to(self.dtype)

    def attention(self, x: Tensor, op: ops.PagedAttention, step: ForwardContext) -> Tensor:
        heads = self.project(x, op.qkv).unflatten(1, (-1, op.head_dim))
        q, k, v, gate = heads.split([op.heads, op.kv_heads, op.kv_heads, op.heads * op.gated], 1)
        q, k = self.normalise(q, op.q_norm), self.normalise(k, op.k_norm)
        if op.rotary:
            q, k = (rotate(each, op.rotary, step.positions) for each in (q, k))
        write_cache(torch.cat([k, v], -1), op.cache, step)
        cache = pages(step.pool, op.cache, op.kv_heads, 2 * op.head_dim)
        values = slice(op.head_dim, None)
        y = attend(q, cache, values, op.cache, step, op.scale, op.window_tokens, op.soft_cap)
        return self.project((y * gate.sigmoid() if op.gated else y).flatten(1), op.out)

    def latent_attention(self, x: Tensor, op: ops.MlaAttention, step: ForwardContext) -> Tensor:
        rank, nope, rope = op.key_up.outputs, op.key_up.inputs, 2 * len(op.rotary.frequencies)
        q, latent, key = self.project(x, op.down).tensor_split([-rank - rope, -rope], -1)
        if op.q_up:
            q = self.project(self.normalise(q, op.q_norm), op.q_up)
        q_nope, q_rope = q.unflatten(1, (op.heads, -1)).split([nope, rope], -1)
        q_rope = rotate(q_rope, op.rotary, step.positions)
        q = torch.cat([self.project_heads(q_nope, op.key_up), q_rope], -1)
        key = rotate(key[:, None], op.rotary, step.positions)
        latent = self.normalise(latent, op.latent_norm)[:, None]
        write_cache(torch.cat([latent, key], -1), op.cache, step)
        cache = pages(step.pool, op.cache, 1, rank + rope)
        y = attend(q, cache, slice(rank), op.cache, step, op.scale)
        return self.project(self.project_heads(y, op.value_up).flatten(1), op.out)

    def mlp(self, x: Tensor, op: ops.FusedMlp, step: ForwardContext) -> Tensor:
        return self.feed_forward(x, op.feedforward)

    def experts(self, x: Tensor, op: ops.FusedMoe, step: ForwardContext) -> Tensor:
        chosen, weights = route(self.project(x, op.router.logits), op.router)
        mixed = self.mix_experts(x, op.experts, chosen, weights)
        if op.shared is None:
            return mixed
        share = self.project(x, op.shared_gate).sigmoid().to(x.dtype) if op.shared_gate else 1
        return mixed + self.feed_forward(x, op.shared) * share

    def mamba2(self, x: Tensor, op: ops.Mamba2Mixer, step: ForwardContext) -> Tensor:
        z, mixed, dt = self.project(x, op.into).tensor_split([op.out.inputs, -op.heads], -1)
        convolved = convolve(mixed, op.convolution, op.convolution_state, step)
        y = mamba_scan(convolved, dt, op, step)
        y = (y * functional.silu(z.float())).unflatten(1, (op.groups, -1))
        mean_squares = y.square().mean(-1)
        if op.average_ranks:
            op.average_ranks(mean_squares)
        y = (y * (mean_squares[..., None] + op.out_norm.eps).rsqrt()).flatten(1) * op.out_norm.weight
        return self.project(y, op.out)

    def delta_net(self, x: Tensor, op: ops.GatedDeltaNet, step: ForwardContext) -> Tensor:
        z, mixed, gates = self.project(x, op.into).tensor_split([op.out.inputs, -2 * op.heads], -1)
        convolved = convolve(mixed, op.convolution, op.convolution_state, step)
        y = delta_scan(convolved, gates, op, step)
        y = self.normalise(y.unflatten(1, (op.heads, -1)), op.out_norm).flatten(1)
        return self.project(y * functional.silu(z), op.out)
