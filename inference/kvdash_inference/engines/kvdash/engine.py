from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import SETTINGS
from kvdash_inference.commands.syntax import Syntax, own_spellings
from kvdash_inference.engines.base import FitRequest, SizedEngine
from kvdash_inference.engines.kvdash.fit import fit

_SYNTAX = Syntax(program=("kvdash", "serve"), spellings=own_spellings(SETTINGS))


def _fit(request: FitRequest) -> CheckResult:
    asked = request.shape, request.settings, request.device, request.device_count
    return fit(*asked, request.measured, with_reasons=request.with_reasons)


KVDASH = SizedEngine(
    name="kvdash",
    title="kvdash",
    package="kvdash",
    syntax=lambda version: _SYNTAX,
    fit=_fit,
    model_limit=lambda request: request.shape.max_model_len,
    eight_bit_weights="int8",
    runs_on_cpu=True,
    is_deployable=True,
)
