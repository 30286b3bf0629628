"""A check for either engine, with its remedies."""

from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.remedies import find_remedies
from kvdash_inference.advice.request import ENGINES, CheckRequest
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.errors import InputError

_CATALOGUES = Lookup()


def check(
    request: CheckRequest,
    lookup: Lookup = _CATALOGUES,
    *,
    measured: Measurement | None = None,
    remedies: bool = True,
    ran_out: bool = False,
) -> CheckResult:
    """The named engine's answer, else ours. `ran_out` says that a real start ran out of memory though its cache fit."""
    checker = Checker(request, lookup, measured or lookup.measurement(request))
    result = checker.answer(request)
    if remedies and (found := find_remedies(checker, request, result, ran_out=ran_out)):
        return replace(result, remedies=found)
    return result


def check_engines(request: CheckRequest, lookup: Lookup = _CATALOGUES) -> list[CheckResult]:
    """The named engine's answer, or where none is named, that of each engine that accepts the request."""
    if request.engine or lookup.hardware(request.hardware).is_cpu:
        return [check(request, lookup)]
    results, rejections = [], {}
    for engine in ENGINES:
        try:
            results.append(check(replace(request, engine=engine), lookup))
        except InputError as error:
            rejections[engine] = error
    if not results:
        raise rejections[ENGINES[0]]
    notices = [Notice("other_engine_rejects", f"No answer for {name}: {error}") for name, error in rejections.items()]
    return [replace(result, warnings=(*result.warnings, *notices)) for result in results]
