"""The figures of SGLang in `data/`, each row beside kvdash's own."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.vllm_data import DATA, error_percent
from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.sglang.budget import cache_bytes
from kvdash_inference.engines.sglang.config import SglangConfig, resolve_config
from kvdash_inference.engines.sglang.pools import Pools, plan_pools
from kvdash_inference.engines.sglang.weights import loaded_weights
from kvdash_inference.hardware.units import GIB

_LOOKUP = BatchLookup(DATA)


@dataclass(frozen=True)
class SglangStart:
    name: str
    result: CheckResult
    tokens: int
    """0 where SGLang stopped for want of memory."""

    @property
    def error_percent(self) -> float:
        return error_percent(self.result.kv_tokens, self.tokens)


@dataclass(frozen=True)
class SizedPools:
    """SGLang's own code and ours, given the same free memory, fraction and weights."""

    name: str
    config: SglangConfig
    theirs: Pools
    ours: Pools
    their_fraction: float
    weights_error_percent: float

    @property
    def has_their_pools(self) -> bool:
        """To a thousandth, which allows for a page and for SGLang's rounding of GiB."""
        pairs = zip(self.ours[:3], self.theirs[:3], strict=True)
        return all(abs(ours - theirs) <= theirs / 1000 for ours, theirs in pairs)

    @property
    def has_their_fraction(self) -> bool:
        """SGLang's default can be negative, and it then stops."""
        return abs(self.config.static_share - max(self.their_fraction, 0.001)) < 1e-4


def read_starts() -> Iterator[SglangStart]:
    for row in _rows("sglang_starts.csv"):
        result = check(_request(row), _LOOKUP, remedies=False)
        yield SglangStart(row["name"], result, int(row["tokens"]))


def read_pools() -> Iterator[SizedPools]:
    for row in _rows("sglang_pools.csv"):
        config = _config(_request(row))
        stage = loaded_weights(config)[int(row["stage"] or 0)]
        fraction, weights_bytes = float(row["fraction"]), int(row["weights_bytes"])
        free_bytes = int(float(row["free_gib"]) * GIB)
        size_bytes = cache_bytes(config._replace(static_share=fraction), free_bytes, weights_bytes)
        plan = plan_pools(config, stage.layers)
        yield SizedPools(
            " ".join(row[column] for column in ("version", "gpu", "model", "flags")),
            config,
            theirs=Pools(*(int(row[column] or 0) for column in Pools._fields)),
            ours=plan.pools(size_bytes) if plan else Pools(),
            their_fraction=fraction,
            weights_error_percent=error_percent(stage.total_bytes, weights_bytes),
        )


def _rows(name: str) -> Iterator[dict[str, str]]:
    return csv.DictReader((DATA / name).read_text().splitlines())


def _request(row: dict[str, str]) -> CheckRequest:
    hardware = {"gpu": row["gpu"], "count": row.get("count")}
    engine = {"engine": "sglang", "engine_version": row["version"] or None}
    return CheckRequest.from_json({"model": row["model"], "flags": row["flags"], "hardware": hardware, **engine})


def _config(request: CheckRequest) -> SglangConfig:
    settings = request.settings
    shape, device = _LOOKUP.model(request.model, None), _LOOKUP.hardware(request.hardware)
    draft = _LOOKUP.model(settings.spec_model, None) if settings.spec_model else None
    return resolve_config(
        FitRequest(shape, settings, device, None, request.engine_version, request.engine_flags, draft=draft)
    )
