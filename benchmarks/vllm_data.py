"""The figures of vLLM in `data/`, each row as a check."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvdash_inference.advice.check import check
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.lookup import BatchLookup, Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.vllm.budget import StageBudget, stage_budgets
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.config import resolve_config
from kvdash_inference.engines.vllm.pool import plan_pool
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB

DATA = Path(__file__).with_name("data")
_SETTINGS = {
    "quantization": "quantization",
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "utilization": "gpu_memory_utilization",
    "length": "max_model_len",
    "dtype": "dtype",
    "cache_dtype": "kv_cache_dtype",
    "cache_bytes": "kv_cache_memory_bytes",
    "sequences": "max_num_seqs",
    "step_tokens": "max_num_batched_tokens",
    "prefix_caching": "enable_prefix_caching",
    "asked_block_size": "block_size",
}


@dataclass(frozen=True)
class Start:
    request: CheckRequest
    logged: dict[str, float]

    @property
    def sizes(self) -> Parallelism:
        return self.request.parallelism

    def budgets(self, calibration: Calibration) -> list[StageBudget]:
        request, lookup = self.request, Lookup()
        shape, device = lookup.model(request.model, None), lookup.hardware(request.hardware)
        config = resolve_config(FitRequest(shape, request.settings, device, version=request.engine_version))
        return stage_budgets(config, plan_pool(config), calibration=calibration)


@dataclass(frozen=True)
class PublicReport:
    name: str
    result: CheckResult
    cache_bytes: float

    @property
    def is_inside(self) -> bool:
        low_bytes, high_bytes = self.result.kv_available_range_bytes
        return low_bytes <= self.cache_bytes <= high_bytes


@dataclass(frozen=True)
class SizedCommand:
    command: str
    theirs: dict[str, Any]
    ours: dict[str, Any]
    weights_error_percent: float | None
    """None for quantised weights, which vLLM's kernels repack."""


class _Bottomless(Device):
    """vLLM's code was asked about the cache alone, with the defaults of the card's real size."""

    @property
    def usable_bytes(self) -> int:
        return 2**50


class _Unlimited(BatchLookup):
    def device(self, name: str) -> Device:
        return _Bottomless(**vars(super().device(name)))


def read_starts() -> Iterator[Start]:
    """Those that the estimate is fitted to."""
    for request, row in _read_table("vllm_starts.csv", "0.19.0"):
        logged = {name: float(text) for name, text in row.items()}
        yield Start(request.with_settings(enable_prefix_caching=False), logged)


def read_later_starts() -> Iterator[Start]:
    for request, row in _read_table("vllm_later_starts.csv", "0.26.0"):
        yield Start(request, {name: float(text) for name, text in row.items()})


def read_block_counts() -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each case, the figures of vLLM's own code and those of a check."""
    for request, row in _read_table("vllm_blocks.csv", "0.33.0", memory_gib=4096):
        result = check(request, remedies=False)
        yield _side_by_side(row, result)


def read_commands() -> Iterator[SizedCommand]:
    lookup = _Unlimited(DATA)
    for request, row in _read_table("vllm_commands.csv", "0.36.0"):
        result, parameter_bytes = check(request, lookup, remedies=False), row.pop("parameter_bytes", None)
        error = error_percent(result.weights_bytes, int(parameter_bytes)) if parameter_bytes else None
        yield SizedCommand(serve_command(request), *_side_by_side(row, result), error)


def _side_by_side(row: dict[str, str], result: CheckResult) -> tuple[dict[str, Any], dict[str, Any]]:
    theirs = {name: text if name == "verdict" else float(text) for name, text in row.items()}
    return theirs, {name: getattr(result, name) for name in theirs}


def _read_table(name: str, version: str, **hardware: int) -> Iterator[tuple[CheckRequest, dict[str, str]]]:
    """Each row's check, and its other cells that are not empty."""
    for row in csv.DictReader((DATA / name).read_text().splitlines()):
        settings = {setting: row.pop(column) for column, setting in _SETTINGS.items() if column in row}
        asked = {"model": row.pop("model"), "engine_version": version, "settings": settings}
        asked["flags"] = row.pop("flags", None)
        request = _for_vllm(asked | {"hardware": {"gpu": row.pop("gpu", "H100-80GB"), **hardware}})
        yield request, {column: text for column, text in row.items() if text}


def read_reports() -> Iterator[PublicReport]:
    for row in map(json.loads, (DATA / "vllm_reports.jsonl").read_text().splitlines()):
        result = check(_for_vllm(row["check"]), remedies=False)
        cache_bytes = row["cache_gib"] * GIB if "cache_gib" in row else row["concurrency"] * result.kv_needed_bytes
        yield PublicReport(f"{row['name']}, {row['check']['hardware']['gpu']}", result, max(0, cache_bytes))


def _for_vllm(asked: dict[str, Any]) -> CheckRequest:
    return CheckRequest.from_json(asked | {"engine": "vllm"})


def error_percent(predicted: float, logged: float) -> float:
    return 100 * abs(predicted / logged - 1)
