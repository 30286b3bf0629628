"""A check for any engine, with its remedies."""

from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.default_engine import with_default_engine
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.remedies import find_remedies
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.speed import with_speed
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.engines.registry import DEFAULT_ENGINES, OWN_ENGINE
from kvdash_inference.errors import InputError

_CATALOGUES = Lookup()


def check(
    request: CheckRequest,
    lookup: Lookup = _CATALOGUES,
    *,
    measured: Measurement | None = None,
    remedies: bool = True,
) -> CheckResult:
    """For the named or the default engine."""
    request = with_default_engine(request, lookup)
    checker = Checker(request, lookup, measured or lookup.measurement(request))
    result = checker.answer(request)
    if remedies and (found := find_remedies(checker, request, result)):
        result = replace(result, remedies=found)
    return with_speed(checker, request, result, request.load) if request.load else result


def check_engines(request: CheckRequest, lookup: Lookup = _CATALOGUES) -> list[CheckResult]:
    """The named engine's answer, else that of each that accepts the request, the default first."""
    if request.engine:
        return [check(request, lookup)]
    is_cpu = lookup.hardware(request.hardware).is_cpu
    results: list[CheckResult] = []
    rejections = {}
    default = with_default_engine(request, lookup).sized_engine
    for engine in dict.fromkeys(each.name for each in (default, *DEFAULT_ENGINES) if each.runs_on_cpu or not is_cpu):
        try:
            result = check(replace(request, engine=engine), lookup)
            # Its remedies would be to use the default engine, whose answer stands beside it.
            is_passed_over = results and result.objection and result.engine == OWN_ENGINE.name
            results.append(replace(result, remedies=()) if is_passed_over else result)
        except InputError as error:
            rejections[engine] = error
    if not results:
        raise next(iter(rejections.values()))
    messages = (f"No answer for {name}: {error}" for name, error in rejections.items())
    notices = [Notice("other_engine_rejects", message, "note") for message in messages]
    return [replace(result, warnings=(*result.warnings, *notices)) for result in results]
