"""The recurrent steps, a token at a time and in float32."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from kvdash_kernels.ops import GatedDeltaNet, Mamba2Mixer
from kvdash_kernels.paging import Region
from kvdash_kernels.reference.context import ForwardContext
from kvdash_kernels.weights import Convolution


def states(region: Region, shape: tuple[int, ...], step: ForwardContext) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk's rows and state. The caller changes the state in place, and it is then saved."""
    blocks = step.pool.blocks.view(region.dtype)
    first = region.offset_bytes // region.dtype.itemsize
    places = first + torch.arange(math.prod(shape), device=blocks.device)
    for chunk in step.chunks(step.state_tables):
        where = chunk.table[places // blocks.shape[1]], places % blocks.shape[1]
        state = blocks[where].float() if chunk.first_position else torch.zeros_like(places).float()
        yield chunk.rows, state.view(shape)
        blocks[where] = state.to(region.dtype)


def convolve(x: Tensor, convolution: Convolution, region: Region, step: ForwardContext) -> Tensor:
    """x is [tokens, channels]; the state is the last `taps - 1` inputs."""
    taps, channels = convolution.weight.shape
    y = torch.empty(x.shape, device=x.device)
    for rows, state in states(region, (taps - 1, channels), step):
        inputs = torch.cat([state, x[rows].float()])
        y[rows] = (inputs.unfold(0, taps, 1) * convolution.weight.T).sum(-1)
        state.copy_(inputs[len(inputs) - len(state) :])
    return silu(y if convolution.bias is None else y + convolution.bias)


def mamba_scan(convolved: Tensor, dt: Tensor, op: Mamba2Mixer, step: ForwardContext) -> Tensor:
    """From [x | B | C] and the raw dt to y, [tokens, heads * head_dim]."""
    x, b, c = convolved.split([op.heads * op.head_dim, *[op.groups * op.state_dim] * 2], -1)
    x = x.unflatten(1, (op.heads, -1))
    b, c = (_for_each_head(part, op.groups, op.heads) for part in (b, c))
    dt = softplus(dt.float() + op.dt_bias).clamp(*op.dt_limits)
    kept, written = (dt * op.decay).exp(), x * dt[..., None]
    y = x * op.skip[:, None]
    for rows, state in states(op.scan_state, (op.heads, op.state_dim, op.head_dim), step):
        for row in range(rows.start, rows.stop):
            state.mul_(kept[row, :, None, None]).add_(b[row, :, :, None] * written[row, :, None])
            y[row] += (state * c[row, :, :, None]).sum(1)
    return y.flatten(1)


def delta_scan(convolved: Tensor, gates: Tensor, op: GatedDeltaNet, step: ForwardContext) -> Tensor:
    """From [q | k | v] and the raw [b | a] to y, [tokens, heads * head_dim]."""
    q, k, v = convolved.split([*[op.key_heads * op.key_dim] * 2, op.heads * op.head_dim], -1)
    q, k = (_unit(_for_each_head(part, op.key_heads, op.heads)) for part in (q, k))
    v = v.unflatten(1, (op.heads, -1))
    b, a = gates.float().chunk(2, -1)
    strength, kept = b.sigmoid(), (op.decay * softplus(a + op.dt_bias)).exp()
    y = torch.empty_like(v)
    for rows, state in states(op.scan_state, (op.heads, op.key_dim, op.head_dim), step):
        for row in range(rows.start, rows.stop):
            state.mul_(kept[row, :, None, None])
            error = (v[row] - (state * k[row, :, :, None]).sum(1)) * strength[row, :, None]
            state.add_(k[row, :, :, None] * error[:, None])
            y[row] = (state * q[row, :, :, None]).sum(1)
    return y.flatten(1) * op.key_dim**-0.5


def _for_each_head(x: Tensor, groups: int, heads: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).repeat_interleave(heads // groups, 1)


def _unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
