"""torch's fused attention, over keys and values that lie side by side, and which kernel a card gets.

These are the private operations behind `scaled_dot_product_attention`, which does not give the log
of each row's sum. That is needed to merge the results for the parts of a context.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_cudnn_attention
from torch.nn.functional import pad

from kvdash_kernels import ops

_CUDNN = torch.ops.aten._scaled_dot_product_cudnn_attention
_FLASH = torch.ops.aten._scaled_dot_product_flash_attention
_CPU_FLASH = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu

SPAN_TOKENS = 8192
# cuDNN compiles a kernel for each shape, so it gets only multiples of this many rows.
_CUDNN_ROWS = 2048
_MOST_PADDING = 1 / 3
_HEAD_ALIGNMENT = 8
_WIDEST_HEAD = 256
# The paged kernel is of FlashAttention 2's kind, and needs no copy of the keys.
_LEAST_GAIN = 1.25
_are_close = partial(torch.allclose, rtol=0.02, atol=0.02)


class Attended(NamedTuple):
    y: Tensor
    """[rows, heads, value_dim]"""
    log_sums: Tensor
    """float32 [rows, heads]"""


FusedKernel = Callable[[Tensor, Tensor, Tensor, bool, float], Attended]
"""Given contiguous [tokens, heads, dim] of queries, keys and values, `is_causal` and the scale.

Where it is causal, there are as many keys as queries.
"""


class HeadSizes(NamedTuple):
    heads: int
    kv_heads: int
    key_dim: int
    value_dim: int


def choose_kernel(op: ops.AnyAttention, dtype: torch.dtype, device: torch.device, most_rows: int) -> FusedKernel | None:
    """For this layer's long chunks, or None where the paged kernel keeps them.

    MLA always gains, because expanded heads take under a third of the latent's arithmetic. Any
    other layer moves only if cuDNN proves faster on this card.
    """
    if isinstance(op, ops.MlaAttention):
        key_dim = op.key_up.inputs + op.rope_dim
        sizes, otherwise = HeadSizes(op.heads, op.heads, key_dim, op.value_up.outputs), flash_attention
        is_plain = op.key_up.scales is None
    else:
        sizes, otherwise = HeadSizes(op.heads, op.kv_heads, op.head_dim, op.head_dim), None
        is_plain = not (op.window_tokens or op.soft_cap)
    if not is_plain or dtype == torch.float32 or max(sizes.key_dim, sizes.value_dim) > _WIDEST_HEAD:
        return None
    has_cudnn = device.type == "cuda" and most_rows >= _CUDNN_ROWS
    return cudnn_attention if has_cudnn and _is_cudnn_faster(sizes, dtype, device, most_rows) else otherwise


def flash_attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scale: float) -> Attended:
    """FlashAttention 2. It takes heads of one width, so the narrower ones are padded."""
    width = _round_up(max(k.shape[2], v.shape[2]), _HEAD_ALIGNMENT)
    heads = (_as_batch(x if x.shape[2] == width else pad(x, (0, width - x.shape[2]))) for x in (q, k, v))
    y, log_sums, *_ = (_FLASH if q.is_cuda else _CPU_FLASH)(*heads, is_causal=is_causal, scale=scale)
    return _from_batch(y[..., : v.shape[2]], log_sums, len(q))


def cudnn_attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scale: float) -> Attended:
    """For the shapes that the trial compiled, or a little less. No causal row sees a padded key."""
    rows, padding = len(q), -len(q) % _CUDNN_ROWS
    if padding > _MOST_PADDING * rows or not (is_causal or len(k) == SPAN_TOKENS):
        return flash_attention(q, k, v, is_causal, scale)
    if padding:
        lengthen = partial(pad, pad=(0, 0, 0, 0, 0, padding))
        q, k, v = (lengthen(q), lengthen(k), lengthen(v)) if is_causal else (lengthen(q), k, v)
    y, log_sums, *_ = _CUDNN(
        *map(_as_batch, (q, k, v)), attn_bias=None, compute_log_sumexp=True, is_causal=is_causal, scale=scale
    )
    return _from_batch(y, log_sums, rows)


def merge(first: Attended, second: Attended) -> Attended:
    """The attention over the keys of both."""
    share = (second.log_sums - first.log_sums).sigmoid().to(first.y.dtype)
    return Attended(first.y.lerp(second.y, share[..., None]), first.log_sums.logaddexp(second.log_sums))


def _is_cudnn_faster(sizes: HeadSizes, dtype: torch.dtype, device: torch.device, most_rows: int) -> bool:
    """In every shape that it would get. This compiles them too, for the calling thread only."""
    all_rows = range(_round_up(most_rows, _CUDNN_ROWS), 0, -_CUDNN_ROWS)
    return all(_passes_trial(sizes, dtype, device, rows, is_causal) for rows in all_rows for is_causal in (False, True))


@cache
def _passes_trial(sizes: HeadSizes, dtype: torch.dtype, device: torch.device, rows: int, is_causal: bool) -> bool:
    """Whether cuDNN takes this shape, agrees with FlashAttention, and beats it over a whole span.

    No shape may be tried twice: torch keeps a null plan for one that failed, and would then run it.
    """
    random = partial(torch.randn, dtype=dtype, device=device, generator=torch.Generator(device).manual_seed(0))
    q, keys = random(rows, sizes.heads, sizes.key_dim), rows if is_causal else SPAN_TOKENS
    k, v = (random(keys, sizes.kv_heads, dim) for dim in (sizes.key_dim, sizes.value_dim))
    flash, cudnn = (
        partial(kernel, q, k, v, is_causal, sizes.key_dim**-0.5) for kernel in (flash_attention, cudnn_attention)
    )
    try:
        agrees = _torch_allows_cudnn(q, k, v, is_causal) and all(map(_are_close, flash(), cudnn()))
    except RuntimeError:
        return False
    return agrees and (is_causal or _LEAST_GAIN * _time_ms(cudnn) <= _time_ms(flash))


def _torch_allows_cudnn(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> bool:
    """The private operation skips this check of the card, the heads and cuDNN's version."""
    mask, dropout, enable_gqa = None, 0.0, True
    params = SDPAParams(_as_batch(q), _as_batch(k), _as_batch(v), mask, dropout, is_causal, enable_gqa)
    return can_use_cudnn_attention(params)


def _time_ms(run: Callable[[], object]) -> float:
    """The first run keeps the card busy while the host queues the timed ones."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    for _ in range(3):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def _as_batch(x: Tensor) -> Tensor:
    return x[None].transpose(1, 2)


def _from_batch(y: Tensor, log_sums: Tensor, rows: int) -> Attended:
    return Attended(y[0, :, :rows].transpose(0, 1), log_sums[0].flatten(1)[:, :rows].T)


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step
