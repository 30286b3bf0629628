"""Which experts a token goes to."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.kernels.tiles import tile_rows
from kvdash_kernels.weights import Router

_TILE_NUMBERS = 512
# The scores of an expert with a NaN, and of one whose group has lost. Both beat one that is taken.
_UNKNOWN = tl.constexpr(-1e30)
_EXCLUDED = tl.constexpr(-1e35)
_TAKEN = tl.constexpr(float("-inf"))


def route(logits: Tensor, router: Router) -> tuple[Tensor, Tensor]:
    """The chosen experts and their weights, [tokens, top_k]. They differ even for a NaN."""
    tokens, experts = logits.shape
    chosen = logits.new_empty(tokens, router.top_k, dtype=torch.int32)
    weights = torch.empty_like(chosen, dtype=torch.float32)
    groups = router.groups if router.top_groups < router.groups else 1
    sides = [triton.next_power_of_2(size) for size in (groups, experts // groups, router.top_k)]
    rows = max(1, _TILE_NUMBERS // (sides[0] * sides[1]))
    _route[(triton.cdiv(tokens, rows),)](
        logits, router.bias, chosen, weights, tokens, float(router.scale),
        router.scoring == "sigmoid", router.normalise, groups, experts // groups,
        router.top_groups, router.top_k, *sides, rows,
    )  # fmt: skip
    return chosen, weights


@triton.jit(do_not_specialize=["tokens"])
def _route(
    logits, bias, chosen, weights, tokens, scale, SIGMOID: tl.constexpr, NORMALISE: tl.constexpr,
    GROUPS: tl.constexpr, MEMBERS: tl.constexpr, TOP_GROUPS: tl.constexpr, TOP_K: tl.constexpr,
    GROUPS_SIDE: tl.constexpr, MEMBERS_SIDE: tl.constexpr, TOP_K_SIDE: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    rows = tile_rows(tl.program_id(0), ROWS)[:, None]
    slots = tl.arange(0, GROUPS_SIDE * MEMBERS_SIDE)[None, :]
    group, member = slots // MEMBERS_SIDE, slots % MEMBERS_SIDE
    experts, exists = group * MEMBERS + member, (group < GROUPS) & (member < MEMBERS)
    x = tl.load(logits + rows * (GROUPS * MEMBERS) + experts, exists & (rows < tokens), 0).to(tl.float32)
    if SIGMOID:
        scores = tl.sigmoid(x)
    else:
        x = tl.where(exists, x, float("-inf"))
        scores = tl.exp(x - tl.max(x, 1)[:, None])
        scores /= tl.sum(scores, 1)[:, None]
    biased = scores if bias is None else scores + tl.load(bias + experts, exists, 0)
    biased = tl.where(exists, tl.where(biased > _UNKNOWN, biased, _UNKNOWN), _TAKEN)
    if GROUPS > 1:
        grouped = _exclude_losers(tl.reshape(biased, [ROWS, GROUPS_SIDE, MEMBERS_SIDE]), TOP_GROUPS, SIGMOID)
        biased = tl.reshape(grouped, [ROWS, GROUPS_SIDE * MEMBERS_SIDE])

    ranks = tl.arange(0, TOP_K_SIDE)[None, :]
    picks = tl.full([ROWS, TOP_K_SIDE], 0, tl.int32)
    shares = tl.full([ROWS, TOP_K_SIDE], 0, tl.float32)
    for rank in range(TOP_K):
        slot = tl.argmax(biased, 1)[:, None]
        picks = tl.where(ranks == rank, slot // MEMBERS_SIDE * MEMBERS + slot % MEMBERS_SIDE, picks)
        shares = tl.where(ranks == rank, tl.sum(tl.where(slots == slot, scores, 0.0), 1)[:, None], shares)
        biased = tl.where(slots == slot, _TAKEN, biased)
    if NORMALISE:
        shares /= tl.sum(shares, 1)[:, None] + 1e-20
    tl.store(chosen + rows * TOP_K + ranks, picks, (rows < tokens) & (ranks < TOP_K))
    tl.store(weights + rows * TOP_K + ranks, shares * scale, (rows < tokens) & (ranks < TOP_K))


@triton.jit
def _exclude_losers(biased, TOP_GROUPS: tl.constexpr, BY_BEST_TWO: tl.constexpr):
    """`biased` is [tokens, groups, members]. Of two groups with equal scores, the first wins."""
    group_scores = tl.max(biased, 2)
    if BY_BEST_TWO:
        is_best = tl.arange(0, biased.shape[2])[None, None, :] == tl.argmax(biased, 2)[:, :, None]
        group_scores += tl.max(tl.where(is_best, _TAKEN, biased), 2)
    groups = tl.arange(0, biased.shape[1])
    own, other = group_scores[:, :, None], group_scores[:, None, :]
    ahead = (other > own) | ((other == own) & (groups[None, None, :] < groups[None, :, None]))
    is_kept = tl.sum(ahead.to(tl.int32), 2)[:, :, None] < TOP_GROUPS
    return tl.where(is_kept, biased, tl.minimum(biased, _EXCLUDED))
