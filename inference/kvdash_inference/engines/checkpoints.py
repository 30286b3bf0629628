"""What vLLM and SGLang make of `quantization` for this checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.result import REJECTED_CODE, CheckResult, Notice, Uncounted
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.errors import InputError

_NEED_A_CHECKPOINT = ("awq", "gptq", "compressed-tensors", "moe_wna16", "modelopt", "modelopt_fp4")
# Other methods take over from the one that is asked for, wherever they know the checkpoint.
_MUST_MATCH = ("awq", "gptq", "compressed-tensors", "fp8", "bitsandbytes")


def fit_quantised(fit: Callable[[FitRequest], CheckResult], request: FitRequest, title: str) -> CheckResult:
    """A method whose sizes are not known is left out, and named as not counted."""
    if (asked := request.settings.quantization) is None:
        return fit(request)
    try:
        effective_quantization(request.shape, asked)
    except InputError:
        result = fit(request._replace(settings=replace(request.settings, quantization=None)))
        left_out = Uncounted(f"--quantization {asked}", "this way to quantise weights", inf, inf)
        result = replace(result, uncounted=(*result.uncounted, left_out))
    else:
        result = fit(request)
    objection = _objection(request.shape, asked, title)
    return result.refused_for(objection) if objection else result


def _objection(shape: ModelShape, asked: str, title: str) -> Notice | None:
    method = asked.removeprefix("auto_").removesuffix("_marlin")
    stored = shape.quantization.method if shape.quantization else None
    if stored is None and method in _NEED_A_CHECKPOINT:
        cause = f"{title} stops at --quantization {asked}, because this checkpoint is not quantised."
        way_out = (
            f"Name a checkpoint made with {method} (its id or whole folder), or use fp8, which it makes as it loads."
        )
    elif stored in _MUST_MATCH and method in _MUST_MATCH and stored != method:
        cause = f"{title} stops at --quantization {asked}, because this checkpoint was made with {stored}."
        way_out = f"Leave the flag out, and {title} takes the checkpoint's method."
    else:
        return None
    return Notice(REJECTED_CODE, f"{cause} {way_out}", "error")
