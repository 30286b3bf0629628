"""A check's results, with a page's commands to copy, links, and users at other lengths."""

from dataclasses import dataclass, replace
from functools import cached_property

from kvdash.planning.links import check_fields, check_url, query_string
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.resolve import pinned_source
from kvdash_inference.advice.check import check_engines
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.command_lines import check_command, serve_command
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB

_LENGTHS = (2048, 8192, 32768, 131072)


@dataclass(frozen=True)
class EngineAnswer:
    asked: CheckRequest
    result: CheckResult
    by_length: tuple[CheckResult, ...] = ()
    """The same cache, counted in requests of other lengths."""

    @property
    def query(self) -> str:
        return query_string(check_fields(self.asked))

    @property
    def command(self) -> str:
        return self._command(self.asked)

    @property
    def remedies(self) -> list[dict[str, str]]:
        return [self._offer(remedy) for remedy in self.result.remedies]

    def _offer(self, remedy: Remedy) -> dict[str, str]:
        changed = CheckRequest.from_json({"engine": self.result.engine, **remedy.request})
        return vars(remedy) | {"url": check_url(changed), "command": self._command(changed)}

    def _command(self, request: CheckRequest) -> str:
        """An engine knows no profile, so it is given the profile's source and pinned revision."""
        source, revision = self._pin
        return serve_command(request.with_settings(revision=request.settings.revision or revision), source=source)

    @cached_property
    def _pin(self) -> tuple[str | None, str | None]:
        return pinned_source(self.asked.model)


def answer_check(request: CheckRequest, lookup: Lookup, further_length: int | None = None) -> list[EngineAnswer]:
    answers = []
    for result in check_engines(request, lookup):
        asked = request.as_answered(result)
        answers.append(EngineAnswer(asked, result, _by_length(asked, result, lookup, further_length)))
    return answers


def command_line_check(request: CheckRequest, lookup: StoredLookup) -> str | None:
    """Profiles are spelled out, since `kvdash check` knows none. None for an unknown card."""
    hardware = request.hardware
    if card := lookup.profiles.get(hardware.gpu.lower()):
        if not card.gpu:
            return None
        is_resized = card.memory_bytes != find_gpu(card.gpu).memory_bytes
        memory_gib = hardware.memory_gib or (round(card.memory_bytes / GIB, 3) if is_resized else None)
        hardware = replace(hardware, gpu=card.gpu, memory_gib=memory_gib)
    source, revision = pinned_source(request.model)
    pinned = request.with_settings(revision=request.settings.revision or revision)
    return check_command(replace(pinned, model=source or request.model, hardware=hardware))


def _by_length(
    asked: CheckRequest, result: CheckResult, lookup: Lookup, further_length: int | None
) -> tuple[CheckResult, ...]:
    longest = result.assured_model_len
    lengths = sorted({length for length in (*_LENGTHS, further_length, longest) if length and length <= longest})
    checker = Checker(asked, lookup, lookup.measurement(asked))
    counted = ((length, checker.for_length(asked, result, length)) for length in lengths)
    # The batch settings may not allow a length.
    return tuple(each for length, each in counted if each.max_model_len == length and each.users)
