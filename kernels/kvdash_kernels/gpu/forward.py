"""Launches a model's kernels for one step. Nothing here waits for the device or reads from it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kvdash_kernels import ops
from kvdash_kernels.gpu.batch import DeviceBatch
from kvdash_kernels.gpu.kernels.matmul import project
from kvdash_kernels.gpu.kernels.rowwise import add_and_normalise, embed, normalise
from kvdash_kernels.gpu.sublayers import SUBLAYERS


@torch.no_grad()
def forward(model: Sequence[ops.Op], step: DeviceBatch, hidden_size: int, dtype: torch.dtype, logits: Tensor) -> None:
    hidden, update = (step.tokens.new_empty(len(step.tokens), hidden_size, dtype=dtype) for _ in range(2))
    normalised = None
    for op, following in zip(model, [*model[1:], None], strict=True):
        match op:
            case ops.Embed():
                hidden = embed(step.tokens, op, dtype)
            case ops.Add(norm, scale) if isinstance(following, ops.Sublayer):
                change = normalise(update, norm)
                hidden, normalised = add_and_normalise(hidden, change, scale, following.norm)
            case ops.Add(norm, scale):
                hidden = hidden.add(normalise(update, norm), alpha=scale)
            case ops.Callback(function):
                function(hidden, update)
            case ops.Logits():
                rows = step.logit_rows
                _write_logits(logits[: len(rows)], hidden.index_select(0, rows), op)
            case _:
                x = normalise(hidden, op.norm) if normalised is None else normalised
                update, normalised = SUBLAYERS[type(op)](x, op, step), None


def _write_logits(logits: Tensor, hidden: Tensor, op: ops.Logits) -> None:
    if not len(logits):
        return
    logits.copy_(project(normalise(hidden, op.norm), op.head))
    if op.soft_cap:
        logits.mul_(op.scale / op.soft_cap).tanh_().mul_(op.soft_cap)
    elif op.scale != 1:
        logits.mul_(op.scale)
