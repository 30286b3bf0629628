"""Each kind of sublayer, as its kernels: from the normalised hidden state to the update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.attention import attend
from kvdash_kernels.gpu.kernels.cache import Heads, norm_rotate, write_cache
from kvdash_kernels.gpu.kernels.convolution import convolve
from kvdash_kernels.gpu.kernels.experts import Assignment, mix
from kvdash_kernels.gpu.kernels.matmul import project, project_heads
from kvdash_kernels.gpu.kernels.routing import route
from kvdash_kernels.gpu.kernels.rowwise import activate, normalise
from kvdash_kernels.gpu.kernels.scan import scan
from kvdash_kernels.gpu.long_prompts import attend_long_chunk
from kvdash_kernels.weights import Feedforward, Linear


def attention(x: Tensor, op: ops.PagedAttention, step: DeviceBatch) -> Tensor:
    heads = project(x, op.qkv).unflatten(1, (-1, op.head_dim))
    q, k, v, gate = heads.split([op.heads, op.kv_heads, op.kv_heads, op.heads * op.gated], 1)
    write_cache(Heads(k, op.k_norm, op.rotary), Heads(v), op.cache, step)
    q = norm_rotate(Heads(q, op.q_norm, op.rotary), step)
    y = attend(q, None, op, step)
    for long in step.long_chunks if op in step.fused else ():
        y[long.rows] = attend_long_chunk(q[long.rows], op, long, step)
    y = y.flatten(1)
    return project(activate(gate.flatten(1), "sigmoid", y) if op.gated else y, op.out)


def latent_attention(x: Tensor, op: ops.MlaAttention, step: DeviceBatch) -> Tensor:
    """A long chunk expands the latent into heads. Any other absorbs that into its few queries."""
    q, latent, key = project(x, op.down).tensor_split([-op.entry_numbers, -op.rope_dim], 1)
    entry = Heads(latent[:, None], op.latent_norm), Heads(key[:, None], rotary=op.rotary)
    write_cache(*entry, op.cache, step)
    q = project(normalise(q, op.q_norm), op.q_up) if op.q_up else q
    q_nope, q_rope = q.unflatten(1, (op.heads, -1)).tensor_split([-op.rope_dim], 2)
    q_rope = norm_rotate(Heads(q_rope, rotary=op.rotary), step)
    long_chunks = step.long_chunks if op in step.fused else ()
    if len(long_chunks) < len(step.prompts) + len(step.decodes):
        y = project_heads(attend(project_heads(q_nope, op.key_up), q_rope, op, step), op.value_up)
    else:
        y = x.new_empty(len(x), op.heads, op.value_up.outputs)
    for long in long_chunks:
        y[long.rows] = attend_long_chunk(torch.cat([q_nope[long.rows], q_rope[long.rows]], 2), op, long, step)
    return project(y.flatten(1), op.out)


def mlp(x: Tensor, op: ops.FusedMlp, step: DeviceBatch) -> Tensor:
    return _feed_forward(x, op.feedforward)


def experts(x: Tensor, op: ops.FusedMoe, step: DeviceBatch) -> Tensor:
    chosen, weights = route(project(x, op.router.logits), op.router)
    assignment = Assignment(chosen, op.router.logits.outputs, x.dtype)
    routed = _feed_forward(x, op.experts, assignment.project)
    shared = _feed_forward(x, op.shared) if op.shared else None
    return mix(routed, weights, shared, project(x, op.shared_gate) if op.shared_gate else None)


def mamba2(x: Tensor, op: ops.Mamba2Mixer, step: DeviceBatch) -> Tensor:
    z, convolved, dt = _convolved_inputs(x, op, op.heads, step)
    y = activate(z, "silu", scan(convolved, dt, op, step), torch.float32)
    mean_squares = None
    if op.average_ranks:
        mean_squares = y.unflatten(1, (op.groups, -1)).square().mean(-1)
        op.average_ranks(mean_squares)
    return project(normalise(y, op.out_norm, op.groups, x.dtype, mean_squares), op.out)


def delta_net(x: Tensor, op: ops.GatedDeltaNet, step: DeviceBatch) -> Tensor:
    z, convolved, gates = _convolved_inputs(x, op, 2 * op.heads, step)
    y = normalise(scan(convolved, gates, op, step), op.out_norm, op.heads)
    return project(activate(z, "silu", y), op.out)


def _feed_forward(x: Tensor, weights: Feedforward, project: Callable[[Tensor, Linear], Tensor] = project) -> Tensor:
    up = project(x, weights.up)
    activated, factor = (project(x, weights.gate), up) if weights.gate else (up, None)
    return project(activate(activated, weights.activation, factor), weights.down)


def _convolved_inputs(x: Tensor, op: ops.Recurrent, gates: int, step: DeviceBatch) -> tuple[Tensor, ...]:
    z, mixed, raw_gates = project(x, op.into).tensor_split([op.out.inputs, -gates], 1)
    return z, convolve(mixed, op.convolution, op.convolution_state, step), raw_gates


SUBLAYERS: dict[type, Callable[[Tensor, Any, DeviceBatch], Tensor]] = {
    ops.PagedAttention: attention,
    ops.MlaAttention: latent_attention,
    ops.FusedMlp: mlp,
    ops.FusedMoe: experts,
    ops.Mamba2Mixer: mamba2,
    ops.GatedDeltaNet: delta_net,
}
