"""What a watched server's latencies say of its set-up, unless they could mislead checks of other servers."""

from dataclasses import replace
from math import isclose, sqrt

from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.comparison import compare
from kvdash_inference.advice.calibrating import CalibratedCheck, calibrate_check
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.speed import estimated_server
from kvdash_inference.engines.metrics import FORMATS
from kvdash_inference.errors import InputError
from kvdash_inference.speed.calibration import Observation
from kvdash_inference.speed.prediction import predict

# A pool that is further from the prediction is of another set-up than the one that was named.
_MOST_POOL_DIFFERENCE = 0.15
# First tokens that take so many times what the steps explain are an incident, and not the set-up's speed.
_MOST_TTFT_FACTOR = 5
_SAME_SPEED_WITHIN = 0.05


def calibrate_server(server: WatchedServer, observed: Observation, lookup: Lookup) -> CalibratedCheck:
    """Raises `InputError`, saying why the measurement is of no use."""
    if server.facts.drafts_tokens:
        raise InputError("It drafts tokens, and the share that is accepted is not recorded.")
    compared = compare(server, lookup)
    if compared.difference is None or not (compared.agrees or abs(compared.difference) <= _MOST_POOL_DIFFERENCE):
        raise InputError("Its pool is not that of the set-up that was named.")
    pool = Measurement(compared.result.kv_available_bytes * compared.measured // compared.predicted)
    calibrated = calibrate_check(compared.request, lookup, [observed], pool)
    if calibrated.calibrations[0].ttft_factor > _MOST_TTFT_FACTOR:
        raise InputError("Its TTFT is far longer than its steps explain.")
    if compared.result.uncounted or calibrated.result.uncounted:
        raise InputError("It has a flag whose effect is not known.")
    _require_plain_flags(server, compared.request, observed, lookup, pool)
    return calibrated


def _require_plain_flags(
    server: WatchedServer, request: CheckRequest, observed: Observation, lookup: Lookup, pool: Measurement
) -> None:
    """A stored measurement holds for every check of its settings, whatever other flags that has."""

    def estimated_tpot_ms(variant: CheckRequest) -> float:
        checker = Checker(variant, lookup, pool)
        estimated = estimated_server(checker, variant, checker.answer(variant, with_reasons=False))
        assert estimated
        return predict(estimated, observed.load).tpot_ms.mean

    metrics = FORMATS[server.engine]
    if any(flag.root == metrics.disaggregation_flag for flag in request.engine_flags):
        raise InputError("Another server may do a part of its work.")
    own_ms = estimated_tpot_ms(request)
    if not isclose(own_ms, estimated_tpot_ms(replace(request, flags=())), rel_tol=_SAME_SPEED_WITHIN):
        raise InputError("Its flags change its speed.")
    if server.has_spec or metrics.reports_flags or server.enforce_eager is not None:
        return
    eager_ms = estimated_tpot_ms(request.with_settings(enforce_eager=True))
    if not isclose(own_ms, eager_ms, rel_tol=_SAME_SPEED_WITHIN) and observed.tpot_ms > sqrt(own_ms * eager_ms):
        raise InputError("Its TPOT is nearer to that of a server without CUDA graphs, which it may be.")
