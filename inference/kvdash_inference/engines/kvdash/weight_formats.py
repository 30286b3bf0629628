"""The quantised checkpoints that our engine loads, and how it holds their matrices.

The check and the loader both ask here.
"""

from math import gcd
from typing import NamedTuple

from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.shape import Quantization

LOADED_BITS = {
    "awq": (4,),
    "compressed-tensors": (4, 8),
    "fbgemm_fp8": (8,),
    "fp8": (8,),
    "gptq": (4, 8),
    "modelopt": (8,),
}
"""By method."""
GPTQ_V2 = {("format", "gptq_v2"), ("checkpoint_format", "gptq_v2")}
SMALLEST_GROUP = 16

_SHARED_BY_INPUTS = ("o_proj", "out_proj", "down_proj")


def why_not_loadable(scheme: Quantization) -> str | None:
    method, bits = scheme.method, scheme.bits
    if method not in LOADED_BITS:
        kind = f"{method} checkpoints"
    elif bits not in LOADED_BITS[method]:
        kind = f"{method} checkpoints of {bits} bits"
    elif unknown := [variant for variant in scheme.variants if variant not in GPTQ_V2]:
        kind = f"{method} checkpoints that have {' '.join(unknown[0])}"
    else:
        return None
    return (
        f"kvdash can size this model, but its engine cannot load {kind}. It loads FP8, AWQ, GPTQ and "
        "compressed-tensors, at 4 or 8 bits. Use such a checkpoint, the unquantised one, or vLLM."
    )


def has_zero_points(scheme: Quantization) -> bool:
    return scheme.method == "awq" or scheme.is_asymmetric


class Columns(NamedTuple):
    """One rank's columns of a matrix, in equal groups that each have a scale."""

    width: int
    group_size: int
    has_order: bool
    """Whether each column names the input that it multiplies."""

    @property
    def groups(self) -> int:
        return self.width // self.group_size


def held_columns(scheme: Quantization, kind: str, inputs: int, tp: int) -> Columns:
    """Where a rank's share cuts the checkpoint's groups, its own are smaller and repeat their scales."""
    ranks = tp if kind.endswith(_SHARED_BY_INPUTS) else 1
    share, stored_size = inputs // ranks, min(scheme.group_columns or inputs, inputs)
    # An MLP's channels may be in any order, so the loader sorts them into `down_proj`'s groups.
    is_shuffled = scheme.has_act_order and stored_size < inputs and not kind.endswith("down_proj")
    size = gcd(stored_size, share)
    if size % SMALLEST_GROUP == 0 and not (is_shuffled and ranks > 1):
        return Columns(share, size, is_shuffled)
    # The rank has uneven pieces of groups. Each is padded, and there is room for the worst case.
    pieces = ceil_div(inputs, stored_size)
    if not is_shuffled:
        pieces = min(pieces, ceil_div(share, stored_size) + 1)
    groups = (share + pieces * (SMALLEST_GROUP - 1)) // SMALLEST_GROUP
    return Columns(groups * SMALLEST_GROUP, SMALLEST_GROUP, True)
