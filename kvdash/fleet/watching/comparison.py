"""A watched server's pool beside what a check of its set-up predicts."""

from dataclasses import dataclass

from kvdash.fleet.models import WatchedServer
from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.metrics import FORMATS
from kvdash_inference.errors import InputError


@dataclass(frozen=True)
class Comparison:
    request: CheckRequest
    result: CheckResult
    unit: str
    measured: int
    predicted: int
    predicted_range: tuple[int, int]

    @property
    def difference(self) -> float | None:
        """How much more the server has than was predicted, as a share."""
        return self.measured / self.predicted - 1 if self.predicted else None

    @property
    def agrees(self) -> bool:
        return self.predicted_range[0] <= self.measured <= self.predicted_range[1]


def check_request(server: WatchedServer) -> CheckRequest:
    """The check of what the server runs. Raises `InputError`, naming what is not known."""
    facts = server.facts
    if not server.engine:
        raise InputError("It has not answered yet.")
    if not server.gpu:
        raise InputError("A server does not say which GPUs it has. Name them to compare its pool with a check.")
    if not (model := server.model or facts.model or facts.served_name):
        raise InputError("It does not say which model it serves. Name the model to compare its pool with a check.")
    if facts.max_model_len is None:
        # With the model's own limit in its place, a server that runs well would seem not to fit.
        raise InputError("Its /v1/models does not give its context length. If it needs an API key, give that.")
    engine = {"engine": server.engine, "engine_version": facts.version, "flags": facts.flags}
    hardware = {"gpu": server.gpu, "count": server.gpu_count}
    return CheckRequest.from_json({"model": model, "hardware": hardware, "settings": facts.settings, **engine})


def compare(server: WatchedServer, lookup: Lookup) -> Comparison:
    request = check_request(server)
    result = check(request, lookup, remedies=False)
    if FORMATS[server.engine].counts_blocks:
        unit, measured, predicted = "blocks", server.facts.num_blocks, result.num_blocks
    else:
        unit, measured, predicted = "tokens", server.facts.kv_tokens, result.kv_tokens
    if measured is None:
        raise InputError("It does not report the size of its pool.")
    low, high = (predicted * end // max(result.kv_available_bytes, 1) for end in result.kv_available_range_bytes)
    return Comparison(request, result, unit, measured, predicted, (max(low, 0), max(high, 0)))
