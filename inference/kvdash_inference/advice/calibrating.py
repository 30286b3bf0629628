"""A user's measurements of speed, held against the check of the set-up that they were taken on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import BatchLookup, Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.speed import estimated_server, why_no_speed
from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.registry import USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.speed.bench_results import BenchRun
from kvdash_inference.speed.calibration import Observation, SpeedCalibration, calibrate


class CalibratedCheck(NamedTuple):
    request: CheckRequest
    result: CheckResult
    calibrations: list[SpeedCalibration]


def calibrate_check(
    request: CheckRequest, lookup: Lookup, observations: Sequence[Observation], pool: Measurement | None = None
) -> CalibratedCheck:
    """Each load was on all of the request's replicas. `pool` is the cache that they really had."""
    checker = Checker(request, lookup, pool or lookup.measurement(request))
    result = checker.answer(request)
    if result.verdict == "refused":
        raise InputError(f"The check of this set-up is refused, so it is not the one that ran. {result.summary}")
    server = estimated_server(checker, request, result)
    tokens = max(each.load.input_len + each.load.output_len for each in observations)
    if server is None or tokens > result.longest_model_len:
        raise InputError(f"The measurement cannot be used. {why_no_speed(checker, request, result, tokens)}")
    return CalibratedCheck(request.as_answered(result), result, [calibrate(server, each) for each in observations])


def calibrate_bench(request: CheckRequest, lookup: Lookup, runs: Sequence[BenchRun]) -> CalibratedCheck:
    """The runs are of one replica: of vLLM, unless the request names another engine."""
    shape = lookup.model(request.model, request.settings.revision)
    for run in runs:
        if _is_another_model(run.model_id, shape):
            raise InputError(f"The result is of {run.model_id}, and the check is of another model.", field="result")
    acceptance_rate = request.load.acceptance_rate if request.load else None
    observations = [_with_acceptance(run.observed, acceptance_rate) for run in runs]
    one_replica = replace(request, engine=request.engine or USUAL_ENGINE.name, replicas=1)
    return calibrate_check(one_replica, lookup, observations)


def _is_another_model(model_id: str, shape: ModelShape) -> bool:
    """A name that the catalogue does not know may be the server's own for this model."""
    with suppress(InputError):
        if found := find_model(model_id):
            return (found[1].hidden_size, len(found[1].layers)) != (shape.hidden_size, len(shape.layers))
    return False


def _with_acceptance(observed: Observation, rate: float | None) -> Observation:
    """Older files do not say how many drafts were accepted."""
    if observed.load.acceptance_rate is not None:
        return observed
    return observed._replace(load=replace(observed.load, acceptance_rate=rate))


class CalibratedLookup(BatchLookup):
    """For one set-up, whose measurements are given and not stored."""

    given: Sequence[SpeedCalibration] = ()

    def calibrations(self, request: CheckRequest, result: CheckResult) -> Sequence[SpeedCalibration]:
        return self.given
