"""One server's check: with the GPUs that it asks for, or with what can be said without a check."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.requests import check_request, rejected_flags, stated_version
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult, Notice, Verdict
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.nodes import Place
from kvdash_inference.manifests.server import DeclaredServer

TOO_FEW_GPUS_CODE = "too_few_gpus"


@dataclass(frozen=True)
class CheckedServer:
    server: DeclaredServer
    request: CheckRequest
    checker: Checker
    alone: CheckResult
    """With a card of its own for each rank."""
    result: CheckResult
    """As the file has it."""

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    @property
    def summary(self) -> str:
        return self.result.summary

    @property
    def is_as_alone(self) -> bool:
        """Whether its request alone explains the verdict."""
        return self.verdict == self.alone.verdict and not self.result.warns_of(TOO_FEW_GPUS_CODE)

    @property
    def place(self) -> Place | None:
        """The line that most explains the verdict."""
        if self.result.starts:
            return self.server.place_of()
        if self.result.warns_of(TOO_FEW_GPUS_CODE):
            return self.server.place_of("gpus", "tensor_parallel_size")
        if self.result.objection:
            return self.server.place_of(*dict(rejected_flags(self.server, self.request.engine_version)), "image")
        if self.alone.starts:
            return self.server.place_of("gpu_memory_utilization")
        return self.server.place_of("max_model_len", "model")

    @cached_property
    def least_percent(self) -> int:
        """The smallest share of its card on which it is sure to start."""

        def is_enough(percent: int) -> bool:
            result = self.checker.attempt(self.with_percent(percent))
            return bool(result and result.assured_model_len >= result.asked_max_model_len)

        return 1 + bisect_left(range(1, 91), True, key=is_enough)

    def with_percent(self, percent: int) -> CheckRequest:
        return self.request.with_settings(gpu_memory_utilization=percent / 100, kv_cache_memory_bytes=None)


@dataclass(frozen=True)
class UncheckedServer:
    server: DeclaredServer
    card: str | None
    error: str
    verdict: Verdict = "unknown"
    """`refused` where it cannot start, whatever is not known."""
    cause: str = ""
    """What the error is about, as a key of the server's places."""
    request: CheckRequest | None = None
    """The one that could not be answered, if the file says enough for one."""

    @property
    def summary(self) -> str:
        return f"{self.verdict.capitalize()}: {self.error}"

    @property
    def place(self) -> Place | None:
        return self.server.place_of(self.cause)


ServerCheck = CheckedServer | UncheckedServer


def check_server(server: DeclaredServer, options: DiffOptions, lookup: Lookup) -> ServerCheck:
    request = None
    try:
        request = check_request(server, options, lookup)
        return checked(server, request, lookup, lookup.measurement(request))
    except InputError as error:
        return replace(_unchecked(server, options, error), request=request)


def checked(
    server: DeclaredServer, request: CheckRequest, lookup: Lookup, measurement: Measurement | None
) -> CheckedServer:
    checker = Checker(request, lookup, measurement)
    alone = checker.answer(request)
    # A diff prints no command, so a value that was not kept is not missed.
    notices = [each for each in alone.warnings if each.code != "secret_dropped"]
    if server.usable_gpus is None and not server.gpu_part:
        message = "It asks for no number of GPUs, and is taken to get a free card for each rank."
        notices.append(Notice("gpus_not_asked_for", message, "note"))
    result = alone = replace(alone, warnings=tuple(notices))
    if lack := too_few_gpus(server):
        result = alone.refused_for(Notice(TOO_FEW_GPUS_CODE, lack, "error"))
    return CheckedServer(server, request, checker, alone, result)


def too_few_gpus(server: DeclaredServer) -> str | None:
    usable = server.usable_gpus
    if server.error or usable is None or usable >= server.ranks:
        return None
    has = f"asks for {usable:,}" if usable == server.gpus else f"can see only {usable:,}"
    sizes = f" ({server.parallelism})" if server.ranks > 1 else ""
    return f"It needs {server.ranks:,} GPU{'s' * (server.ranks > 1)}{sizes}, and a replica {has}."


def _unchecked(server: DeclaredServer, options: DiffOptions, error: InputError) -> UncheckedServer:
    card = server.gpu or options.gpu
    if lack := too_few_gpus(server):
        return UncheckedServer(server, card, lack, "refused", "gpus")
    version = None if server.error or not server.engine else stated_version(server, options)
    if version and (rejected := next(rejected_flags(server, version), None)):
        label = ENGINES[server.engine or ""].label(version)
        return UncheckedServer(server, card, f"{label} {rejected[1]}", "refused", rejected[0])
    # The engine itself stops at a setting that its model or its card cannot have.
    is_rejected = error.field in server.settings and error.field not in ("revision", "spec_model", "quantization")
    return UncheckedServer(server, card, str(error), "refused" if is_rejected else "unknown", error.field or "")
