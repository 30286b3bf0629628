from dataclasses import replace

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.engines.base import FitRequest, SizedEngine
from kvdash_inference.engines.checkpoints import fit_quantised
from kvdash_inference.engines.vllm.config import model_limit
from kvdash_inference.engines.vllm.fit import fit
from kvdash_inference.engines.vllm.logs import LOG_FORMAT
from kvdash_inference.engines.vllm.metrics import METRICS_FORMAT
from kvdash_inference.engines.vllm.overrides import yarn_notices
from kvdash_inference.engines.vllm.speed import server
from kvdash_inference.engines.vllm.syntax import find_syntax
from kvdash_inference.engines.vllm.versions import find_release


def _fit(request: FitRequest) -> CheckResult:
    result = fit_quantised(fit, request, "vLLM")
    if result.warns_of("length_over_model_limit") and not request.settings.raised_model_limit:
        result = replace(result, warnings=(*result.warnings, *yarn_notices(request.flags)))
    return result


VLLM = SizedEngine(
    name="vllm",
    title="vLLM",
    package="vllm",
    syntax=find_syntax,
    launcher=Launcher("vllm", program="vllm", entry_point="vllm.entrypoints."),
    logs=LOG_FORMAT,
    metrics=METRICS_FORMAT,
    fit=_fit,
    model_limit=model_limit,
    series=lambda version: find_release(version).number[:2],
    server=server,
    eight_bit_weights="fp8",
)
