"""The values of `quantization` that vLLM takes only for a checkpoint of that method."""

from kvdash_inference.capacity.result import REJECTED_CODE, Notice
from kvdash_inference.capacity.shape import ModelShape

_NEED_A_CHECKPOINT = ("awq", "gptq")
# Other methods take over from the one that is asked for, wherever they know the checkpoint.
_MUST_MATCH = (*_NEED_A_CHECKPOINT, "fp8", "compressed-tensors", "bitsandbytes")


def quantization_objection(shape: ModelShape, asked: str | None) -> Notice | None:
    method = (asked or "").removeprefix("auto_").removesuffix("_marlin")
    stored = shape.quantization.method if shape.quantization else None
    if stored is None and method in _NEED_A_CHECKPOINT:
        cause = f"vLLM stops at --quantization {asked}, because this checkpoint is not quantised."
        way_out = f"Name a checkpoint that was made with {method}, or use fp8, which vLLM makes as it loads."
    elif stored in _MUST_MATCH and method in _MUST_MATCH and stored != method:
        cause = f"vLLM stops at --quantization {asked}, because this checkpoint was made with {stored}."
        way_out = "Leave the flag out, and vLLM takes the checkpoint's method."
    else:
        return None
    return Notice(REJECTED_CODE, f"{cause} {way_out}", "error")
