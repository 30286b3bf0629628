"""A check's results with all that a page shows beside them: commands to copy, links, and room at other lengths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from kvdash.planning.links import check_query, check_url
from kvdash.planning.question import Question
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.resolve import pinned_source
from kvdash_inference.advice.check import check, check_engines
from kvdash_inference.advice.command_lines import check_command, serve_command
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Remedy
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB

_LENGTHS = (2048, 8192, 32768, 131072)


@dataclass(frozen=True)
class Answer:
    """One engine's."""

    asked: CheckRequest
    result: CheckResult
    other_flags: tuple[str, ...] = ()
    room: tuple[tuple[int, int], ...] = ()
    """Lengths that fit, each with the requests of that length that run at once."""

    @property
    def query(self) -> str:
        return check_query(self.asked, self.other_flags)

    @property
    def command(self) -> str:
        return self._command(self.asked)

    @property
    def remedies(self) -> list[dict[str, str]]:
        return [self._offer(remedy) for remedy in self.result.remedies]

    def _offer(self, remedy: Remedy) -> dict[str, str]:
        changed = replace(CheckRequest.from_json(remedy.request), engine=self.result.engine)
        links = {"url": check_url(changed, self.other_flags), "command": self._command(changed)}
        return vars(remedy) | links

    def _command(self, request: CheckRequest) -> str:
        """An engine knows no profile, so it is given the profile's source and pinned revision."""
        source, revision = self._pin
        pinned = request.with_settings(revision=request.settings.revision or revision)
        return serve_command(pinned, self.other_flags, source=source)

    @cached_property
    def _pin(self) -> tuple[str | None, str | None]:
        return pinned_source(self.asked.model)


def answer_question(question: Question, lookup: Lookup) -> list[Answer]:
    answers = []
    for result in check_engines(question.request, lookup):
        asked = replace(question.request, engine=result.engine, engine_version=result.engine_version)
        answer = Answer(asked, result, room=tuple(_room(asked, result, lookup)))
        if result.engine == "vllm":
            warned = replace(result, warnings=result.warnings + question.flag_warnings)
            answer = replace(answer, result=warned, other_flags=question.other_flags)
        answers.append(answer)
    return answers


def command_line_check(request: CheckRequest, lookup: StoredLookup) -> str | None:
    """`kvdash check` knows no profiles, so it is given what they stand for. None for a card that it does not know."""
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


def _room(asked: CheckRequest, result: CheckResult, lookup: Lookup) -> Iterator[tuple[int, int]]:
    longest = result.longest_model_len
    for length in [*(length for length in _LENGTHS if length < longest), longest] if longest else []:
        try:
            other = check(asked.with_settings(max_model_len=length), lookup, remedies=False)
        except InputError:  # The batch settings may not allow this length.
            continue
        if other.verdict == "fits":
            yield length, min(int(other.max_concurrency), other.settings["max_num_seqs"])
