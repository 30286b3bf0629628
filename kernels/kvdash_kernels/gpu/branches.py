"""Each kind of branch, as its kernels: from the normalised hidden state to the update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu.kernels import recurrent
from kvdash_kernels.gpu.kernels.attention import attend
from kvdash_kernels.gpu.kernels.cache import Heads, turn, write_cache
from kvdash_kernels.gpu.kernels.experts import Assignment, mix
from kvdash_kernels.gpu.kernels.products import project, project_heads
from kvdash_kernels.gpu.kernels.routing import route
from kvdash_kernels.gpu.kernels.rows import activate, normalise
from kvdash_kernels.gpu.step import Step
from kvdash_kernels.weights import Feedforward, Linear


def attention(x: Tensor, op: ops.Attention, step: Step) -> Tensor:
    heads = project(x, op.qkv).unflatten(1, (-1, op.head_dim))
    q, k, v, gate = heads.split([op.heads, op.kv_heads, op.kv_heads, op.heads * op.gated], 1)
    write_cache(Heads(k, op.k_norm, op.rotary), Heads(v), op.cache, step)
    y = attend(turn(Heads(q, op.q_norm, op.rotary), step), None, op, step).flatten(1)
    return project(activate(gate.flatten(1), "sigmoid", y) if op.gated else y, op.out)


def latent_attention(x: Tensor, op: ops.LatentAttention, step: Step) -> Tensor:
    rank, rope = op.key_up.outputs, 2 * len(op.rotary.frequencies)
    q, latent, key = project(x, op.down).tensor_split([-rank - rope, -rope], 1)
    write_cache(Heads(latent[:, None], op.latent_norm), Heads(key[:, None], rotary=op.rotary), op.cache, step)
    q = project(normalise(q, op.q_norm), op.q_up) if op.q_up else q
    q_nope, q_rope = q.unflatten(1, (op.heads, -1)).tensor_split([-rope], 2)
    y = attend(project_heads(q_nope, op.key_up), turn(Heads(q_rope, rotary=op.rotary), step), op, step)
    return project(project_heads(y, op.value_up).flatten(1), op.out)


def mlp(x: Tensor, op: ops.Mlp, step: Step) -> Tensor:
    return _feed_forward(x, op.feedforward)


def experts(x: Tensor, op: ops.Experts, step: Step) -> Tensor:
    chosen, weights = route(project(x, op.router.logits), op.router)
    routed = _feed_forward(x, op.experts, Assignment(chosen, op.router.logits.outputs, x.dtype).project)
    shared = _feed_forward(x, op.shared) if op.shared else None
    return mix(routed, weights, shared, project(x, op.shared_gate) if op.shared_gate else None)


def mamba2(x: Tensor, op: ops.Mamba2, step: Step) -> Tensor:
    z, convolved, dt = _convolved_inputs(x, op, op.heads, step)
    y, mean_squares = activate(z, "silu", recurrent.mamba_scan(convolved, dt, op, step), torch.float32), None
    if op.average_ranks:
        mean_squares = y.unflatten(1, (op.groups, -1)).square().mean(-1)
        op.average_ranks(mean_squares)
    return project(normalise(y, op.out_norm, op.groups, x.dtype, mean_squares), op.out)


def delta_net(x: Tensor, op: ops.DeltaNet, step: Step) -> Tensor:
    z, convolved, gates = _convolved_inputs(x, op, 2 * op.heads, step)
    y = normalise(recurrent.delta_scan(convolved, gates, op, step), op.out_norm, op.heads)
    return project(activate(z, "silu", y), op.out)


def _feed_forward(x: Tensor, weights: Feedforward, project: Callable[[Tensor, Linear], Tensor] = project) -> Tensor:
    up = project(x, weights.up)
    activated, factor = (project(x, weights.gate), up) if weights.gate else (up, None)
    return project(activate(activated, weights.activation, factor), weights.down)


def _convolved_inputs(x: Tensor, op: ops.Mamba2 | ops.DeltaNet, gates: int, step: Step) -> tuple[Tensor, ...]:
    z, mixed, raw_gates = project(x, op.into).tensor_split([op.out.inputs, -gates], 1)
    return z, recurrent.convolve(mixed, op.convolution, op.convolution_state, step), raw_gates


Branch = ops.Attention | ops.LatentAttention | ops.Mlp | ops.Experts | ops.Mamba2 | ops.DeltaNet
BRANCHES: dict[type, Callable[[Tensor, Any, Step], Tensor]] = {
    ops.Attention: attention,
    ops.LatentAttention: latent_attention,
    ops.Mlp: mlp,
    ops.Experts: experts,
    ops.Mamba2: mamba2,
    ops.DeltaNet: delta_net,
}
