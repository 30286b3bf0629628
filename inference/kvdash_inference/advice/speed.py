"""A check's speed under its load, and what the user must know beside the figures."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.pasted import find_draft
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.latency import Speed, format_figure
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.errors import InputError
from kvdash_inference.speed.calibration import corrected
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.prediction import predict
from kvdash_inference.speed.ranges import step_error
from kvdash_inference.speed.runs import OVERLOAD_REQUESTS
from kvdash_inference.speed.server import Server

OVERLOAD_CODE = "rate_not_sustained"
NO_SPEED_CODE = "speed_not_predicted"


def server_of(checker: Checker, request: CheckRequest, result: CheckResult) -> Server | None:
    """Corrected by the user's measurements of this set-up, most by those nearest to the request's load."""
    server = estimated_server(checker, request, result)
    return server and corrected(server, checker.lookup.calibrations(request, result), request.load)


def estimated_server(checker: Checker, request: CheckRequest, result: CheckResult) -> Server | None:
    """None for a card whose rates are not known, or an engine whose scheduling is not."""
    if (describe := request.sized_engine.server) is None:
        return None
    device, settings = checker.device_of(request.hardware), request.settings
    draft = find_draft(settings.spec_model, checker.lookup)[0] if settings.spec_model else None
    version, flags = request.engine_version, request.engine_flags
    asked = FitRequest(checker.shape, settings, device, request.hardware.count, version, flags, draft=draft)
    server = describe(asked, result)
    return server if server.device.bandwidth_gb_s and server.device.tflops else None


def with_speed(checker: Checker, request: CheckRequest, result: CheckResult, load: Load) -> CheckResult:
    tokens = load.input_len + load.output_len
    if tokens > result.asked_max_model_len:
        raise InputError(
            f"The load's requests have {tokens:,} tokens, and the server would reject those over its "
            f"max_model_len of {result.asked_max_model_len:,}. Raise that, or shorten the requests.",
            field="input_len",
        )
    if result.verdict == "refused":
        return result
    server = server_of(checker, request, result)
    if server is None or tokens > result.longest_model_len:
        reason = Notice(NO_SPEED_CODE, f"No speed is predicted. {why_no_speed(checker, request, result, tokens)}")
        return replace(result, warnings=(*result.warnings, reason))
    speed = predict(server, load)
    return replace(result, speed=speed, warnings=(*result.warnings, *_notices(server, load, speed)))


def why_no_speed(checker: Checker, request: CheckRequest, result: CheckResult, tokens: int) -> str:
    if tokens > result.longest_model_len:
        return f"The load's requests have {tokens:,} tokens, and at most {result.longest_model_len:,} fit."
    if request.sized_engine.server is None:
        return f"kvdash does not know how {request.sized_engine.title} schedules."
    name = checker.device_of(request.hardware).name
    return f"The bandwidth and the TFLOPS of {name} are not known. Give them in a hardware profile."


def _notices(server: Server, load: Load, speed: Speed) -> Iterator[Notice]:
    if load.request_rate and not speed.is_sustained:
        replicas = ceil(server.sized.replicas * load.request_rate / speed.max_request_rate)
        requests = min(load.num_prompts or OVERLOAD_REQUESTS * server.copies, OVERLOAD_REQUESTS * server.copies)
        yield Notice(
            OVERLOAD_CODE,
            f"{load.request_rate:,.10g} requests a second cannot be sustained: at most "
            f"{format_figure(speed.max_request_rate)} finish, so the queue grows for as long as the load "
            f"lasts. The latencies are those of the first {requests:,} requests. It takes at least "
            f"{replicas:,} replicas to keep up.",
        )
    elif load.request_rate and load.request_rate * step_error(server) > speed.max_request_rate:
        yield Notice(
            "rate_near_limit",
            f"This rate is {load.request_rate / speed.max_request_rate:.0%} of the most that the server is "
            "predicted to finish. A real one may be slower by that margin, and would then not keep up.",
        )
    if server.drafting and load.acceptance_rate is None:
        message = "The speed is that without speculation. State the load's acceptance_rate to count it."
        yield Notice("acceptance_rate_not_stated", message, "note")
    elif load.acceptance_rate is not None and not server.drafting:
        yield Notice("acceptance_rate_unused", "This server drafts no tokens, so acceptance_rate is not used.", "note")
    if correction := server.correction:
        yield Notice(
            "speed_measured",
            f"The speed follows {correction.measurements} measurement{'s' * (correction.measurements > 1)} of this "
            f"set-up. The nearest had {correction.nearest}. Steps take {correction.slowdown:.2f} times as long "
            "as estimated.",
            "note",
        )
    elif server.device.is_cpu:
        yield Notice(
            "cpu_speed_assumed",
            f"The CPU's speed was not measured. Its cores are taken to be like those of a current server, with "
            f"{server.device.bandwidth_gb_s:g} GB/s and {server.device.tflops:.2g} TFLOPS for each rank.",
            "note",
        )
    if load.shared_prefix_len and not server.reused_tokens(load.shared_prefix_len):
        message = "The shared prefix saves nothing: prefix caching is off, or the prefix is shorter than a block."
        yield Notice("prefix_not_reused", message, "note")
