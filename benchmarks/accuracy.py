"""How near checks for vLLM come to real starts: `python -m benchmarks.accuracy`."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import linear_regression, mean, median
from typing import Any

from benchmarks.report import show
from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.vllm.budget import StageBudget, stage_budgets
from kvdash_inference.engines.vllm.calibration import CALIBRATION, Calibration
from kvdash_inference.engines.vllm.config import resolve_config
from kvdash_inference.engines.vllm.pool import plan_pool
from kvdash_inference.engines.vllm.versions import find_release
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
    "host_cache_gib": "kv_offloading_size",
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


def read_starts() -> Iterator[Start]:
    """Those that the estimate is fitted to."""
    for request, row in _read_table("vllm_starts.csv", "0.19.0"):
        logged = {name: float(text) for name, text in row.items()}
        yield Start(request.with_settings(enable_prefix_caching=False), logged)


def read_later_starts() -> Iterator[Start]:
    for request, row in _read_table("vllm_later_starts.csv", "0.26.0"):
        yield Start(request, {"cache_gib": float(row["cache_gib"])})


def read_block_counts() -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """For each case, the figures of vLLM's own code and those of a check."""
    for request, row in _read_table("vllm_blocks.csv", "0.33.0", memory_gib=4096):
        result = check(request, remedies=False)
        theirs = {name: text if name == "verdict" else float(text) for name, text in row.items()}
        yield theirs, {name: getattr(result, name) for name in theirs}


def _read_table(name: str, version: str, **hardware: int) -> Iterator[tuple[CheckRequest, dict[str, str]]]:
    """Each row's check, and its other cells that are not empty."""
    for row in csv.DictReader((DATA / name).read_text().splitlines()):
        settings = {setting: row.pop(column, None) for column, setting in _SETTINGS.items()}
        asked = {"model": row.pop("model"), "engine_version": version, "settings": settings}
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


def calibrate(starts: Sequence[Start]) -> Calibration:
    """Every figure of the calibration from these starts alone."""
    alone = median(start.logged["non_torch_gib"] for start in starts if start.sizes.ranks == 1)
    in_pipeline = [start.logged["non_torch_gib"] for start in starts if start.sizes.pipeline > 1]
    buffers = [
        (start.sizes.tensor - 2, start.logged["non_torch_gib"] - alone) for start in starts if start.sizes.tensor > 1
    ]
    per_rank, of_two = linear_regression(*zip(*buffers, strict=True))
    fitted = Calibration(alone, median(in_pipeline or [alone]), of_two, per_rank, hidden_copies=0)

    def activation_error_gib(calibration: Calibration) -> float:
        peaks = ((start.budgets(calibration)[0].footprint.activations, start.logged) for start in starts)
        return sum(abs(peak.first_start_bytes / GIB - logged["activation_gib"]) for peak, logged in peaks)

    return min((replace(fitted, hidden_copies=fifths / 5) for fifths in range(10, 31)), key=activation_error_gib)


def held_out_errors_percent(starts: Sequence[Start]) -> Iterator[float]:
    """Each model's starts, predicted with a calibration from the other models'."""
    for model in dict.fromkeys(str(start.request.model) for start in starts):
        calibration = calibrate([start for start in starts if start.request.model != model])
        for start in (start for start in starts if start.request.model == model):
            cache_bytes = min(budget.cache.likely_bytes for budget in start.budgets(calibration))
            yield error_percent(cache_bytes / GIB, start.logged["cache_gib"])


def _show_starts(starts: Sequence[Start]) -> None:
    pairs = [(check(start.request, remedies=False), start.logged) for start in starts]
    cache = [error_percent(result.kv_available_bytes / GIB, logged["cache_gib"]) for result, logged in pairs]
    concurrency = [error_percent(result.max_concurrency, logged["concurrency"]) for result, logged in pairs]
    weights = [error_percent(result.weights_bytes / GIB, logged["weights_gib"]) for result, logged in pairs]
    held_out = list(held_out_errors_percent(starts))
    show(f"Cache of {len(starts)} starts, mean error", mean(cache), "%", at_most=0.5)
    show("  worst error", max(cache), "%", at_most=3)
    show("  mean error, each model left out of the calibration", mean(held_out), "%", at_most=1)
    show("  worst error, each model left out of the calibration", max(held_out), "%")
    theirs = [error_percent(row["llm_d_cache_gib"], row["cache_gib"]) for _, row in pairs if "llm_d_cache_gib" in row]
    show(f"  mean error of the llm-d planner, on the {len(theirs)} that it predicted", mean(theirs), "%")
    show("Concurrency, mean error", mean(concurrency), "%")
    show("  worst error", max(concurrency), "%")
    show("Weights, median error", median(weights), "%")
    print(f"\nFitted: {calibrate(starts)}\nIn use: {CALIBRATION}\n")


def _show_later_starts(starts: Iterable[Start]) -> None:
    for start in starts:
        cache_gib = check(start.request, remedies=False).kv_available_bytes / GIB
        name = f"Cache of {start.request.model} on {start.request.engine_version}, error"
        show(name, error_percent(cache_gib, start.logged["cache_gib"]), "%")


def _show_reports(reports: Sequence[PublicReport]) -> None:
    for report in reports:
        low, high = (size_bytes / GIB for size_bytes in report.result.kv_available_range_bytes)
        place = f"{report.cache_bytes / GIB:6.2f} GiB, {'inside ' if report.is_inside else 'OUTSIDE'}"
        print(f"{report.name:<48} {report.result.engine_version:<7} {place} {low:6.2f} to {high:6.2f}")
    known = [report for report in reports if find_release(report.result.engine_version).is_known]
    for name, group in (("Reports inside their range", reports), ("  of those checked as a known version", known)):
        show(name, sum(report.is_inside for report in group), f"of {len(group)}")


if __name__ == "__main__":
    agreements = [theirs == ours for theirs, ours in read_block_counts()]
    show("Cases equal to vLLM's own sizing code", sum(agreements), f"of {len(agreements)}", at_least=len(agreements))
    _show_starts(list(read_starts()))
    _show_later_starts(read_later_starts())
    _show_reports(list(read_reports()))
