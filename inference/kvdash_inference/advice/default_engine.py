"""The engine that answers where none is named."""

from dataclasses import replace

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CANNOT_RUN_CODE, Notice
from kvdash_inference.engines.registry import OWN_ENGINE, USUAL_ENGINE

_CHOSEN = Notice(
    "engine_chosen",
    f"No engine was named, and {OWN_ENGINE.title}'s own cannot run this, so the answer is for {USUAL_ENGINE.title}.",
    "note",
)


def with_default_engine(request: CheckRequest, lookup: Lookup, checker: Checker | None = None) -> CheckRequest:
    """As it is if it names an engine or ours can run it. Else for the usual one, with a note."""
    if request.engine:
        return request
    checker = checker or Checker(request, lookup)
    ours = checker.attempt(request)
    if checker.device.is_cpu or (ours and not ours.warns_of(CANNOT_RUN_CODE)):
        return request
    return replace(request, engine=USUAL_ENGINE.name, assumptions=(*request.assumptions, _CHOSEN))
