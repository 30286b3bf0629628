from dataclasses import replace

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.engines.base import FitRequest, SizedEngine
from kvdash_inference.engines.checkpoints import fit_quantised
from kvdash_inference.engines.sglang.config import model_limit
from kvdash_inference.engines.sglang.fit import cache_holding, fit
from kvdash_inference.engines.sglang.logs import LOG_FORMAT
from kvdash_inference.engines.sglang.metrics import METRICS_FORMAT
from kvdash_inference.engines.sglang.rejections import cannot_run
from kvdash_inference.engines.sglang.remedies import flag_changes
from kvdash_inference.engines.sglang.speed import server
from kvdash_inference.engines.sglang.syntax import find_syntax
from kvdash_inference.engines.sglang.versions import find_release


def _fit(request: FitRequest) -> CheckResult:
    result = fit_quantised(fit, request, "SGLang")
    if request.with_reasons and result.warnings:
        own = find_syntax(request.version).in_own_terms
        result = replace(result, warnings=tuple(replace(each, message=own(each.message)) for each in result.warnings))
    objection = cannot_run(request)
    return result.refused_for(objection) if objection else result


SGLANG = SizedEngine(
    name="sglang",
    title="SGLang",
    package="sglang",
    syntax=find_syntax,
    launcher=Launcher("sglang", program="sglang", entry_point="sglang.launch_server", port=30000),
    logs=LOG_FORMAT,
    metrics=METRICS_FORMAT,
    fit=_fit,
    model_limit=model_limit,
    series=lambda version: ("sglang", find_release(version).number[:2]),
    cache_holding=cache_holding,
    flag_changes=flag_changes,
    server=server,
    eight_bit_weights="fp8",
    spare_memory_label="Left for activations and graphs",
)
