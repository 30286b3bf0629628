from kvdash_inference.capacity.result import CANNOT_RUN_CODE, CheckResult, Notice
from kvdash_inference.capacity.settings import SETTINGS
from kvdash_inference.commands.syntax import Syntax, own_spellings
from kvdash_inference.engines.base import FitRequest, SizedEngine
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.engines.kvdash.runnable import why_not_runnable
from kvdash_inference.engines.kvdash.speed import server

_SYNTAX = Syntax(program=("kvdash", "serve"), spellings=own_spellings(SETTINGS))


def _fit(request: FitRequest) -> CheckResult:
    asked = request.shape, request.settings, request.device, request.device_count
    result = fit(*asked, request.measured, with_reasons=request.with_reasons)
    if obstacle := why_not_runnable(request.shape, request.settings.quantization):
        headline = "kvdash's own engine cannot run this model."
        return result.refused_for(Notice(CANNOT_RUN_CODE, obstacle, "error", headline))
    return result


KVDASH = SizedEngine(
    name="kvdash",
    title="kvdash",
    package="kvdash",
    syntax=lambda version: _SYNTAX,
    fit=_fit,
    model_limit=lambda request: request.shape.max_model_len,
    server=server,
    eight_bit_weights="int8",
    runs_on_cpu=True,
    spans_nodes=False,
    is_deployable=True,
)
