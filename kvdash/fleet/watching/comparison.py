"""A watched server's pool beside what a check of its set-up predicts."""

from dataclasses import dataclass, replace

from kvdash.fleet.models import WatchedServer
from kvdash_inference.advice.check import check
from kvdash_inference.advice.diff import requests as declared_requests
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.server_json import servers_from_json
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


def check_request(server: WatchedServer, lookup: Lookup) -> CheckRequest:
    """The check of what the server runs. Raises `InputError`, naming what is not known."""
    if not server.engine:
        raise InputError("It has not answered yet.")
    if server.is_from_prometheus:
        raise InputError("Prometheus does not tell its command or its context length. A Kubernetes source would.")
    request = _as_declared(server, lookup) if server.has_spec else _as_reported(server)
    return replace(request, replicas=server.replicas)


def _as_declared(server: WatchedServer, lookup: Lookup) -> CheckRequest:
    """By its pod's spec, with the card and the model that an admin may have named."""
    if not server.card:
        raise InputError(
            "Neither its pods nor their nodes' labels tell its card. Name it to compare its pool with a check."
        )
    [declared] = servers_from_json([server.declared])
    declared = replace(declared, gpu=server.card, engine_version=server.facts.version or declared.engine_version)
    try:
        return declared_requests.check_request(declared, DiffOptions(models={declared.name: server.model}), lookup)
    except InputError as error:
        if error.field not in ("gpu", "model"):
            raise
        unknown = server.card if error.field == "gpu" else declared.model
        raise InputError(f"kvdash does not know {unknown}. Name it to compare its pool with a check.") from error


def _as_reported(server: WatchedServer) -> CheckRequest:
    facts = server.facts
    if server.declared and not server.gpu:
        raise InputError(
            f"Its pods' spec cannot be checked. {server.declared['error']} Name its GPUs to check what it reports."
        )
    if not server.gpu:
        raise InputError("A server does not say which GPUs it has. Name them to compare its pool with a check.")
    if not (model := server.model or facts.model or facts.served_name):
        raise InputError("It does not say which model it serves. Name the model to compare its pool with a check.")
    if facts.max_model_len is None:
        # With the model's own limit in its place, a server that runs well would seem not to fit.
        raise InputError("Its /v1/models does not give its context length. If it needs an API key, give that.")
    engine = {"engine": server.engine, "engine_version": facts.version, "flags": facts.flags}
    hardware = {"gpu": server.gpu, "count": server.gpu_count}
    settings = ({"enforce_eager": True} if server.enforce_eager else {}) | facts.settings
    return CheckRequest.from_json({"model": model, "hardware": hardware, "settings": settings, **engine})


def compare(server: WatchedServer, lookup: Lookup) -> Comparison:
    request = check_request(server, lookup)
    result = check(request, lookup, remedies=False)
    if FORMATS[server.engine].counts_blocks:
        unit, measured, predicted = "blocks", server.facts.num_blocks, result.num_blocks
    else:
        unit, measured, predicted = "tokens", server.facts.kv_tokens, result.kv_tokens
    if measured is None:
        raise InputError("It does not report the size of its pool.")
    low, high = (predicted * end // max(result.kv_available_bytes, 1) for end in result.kv_available_range_bytes)
    return Comparison(request, result, unit, measured, predicted, (max(low, 0), max(high, 0)))
