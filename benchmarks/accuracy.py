"""How near checks for vLLM come to real starts: `python -m benchmarks.accuracy`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import linear_regression, mean, median

from benchmarks.report import show
from benchmarks.vllm_data import (
    PublicReport,
    SizedCommand,
    Start,
    error_percent,
    read_block_counts,
    read_commands,
    read_later_starts,
    read_reports,
    read_starts,
)
from kvdash_inference.advice.check import check
from kvdash_inference.engines.vllm.calibration import CALIBRATION, Calibration
from kvdash_inference.engines.vllm.versions import find_release
from kvdash_inference.hardware.units import GIB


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
        show(name, abs(cache_gib - start.logged["cache_gib"]), "GiB", at_most=0.35)


def _show_commands(cases: Sequence[SizedCommand]) -> None:
    equal = sum(case.theirs == case.ours for case in cases)
    errors = [case.weights_error_percent for case in cases if case.weights_error_percent is not None]
    show("Commands equal to vLLM 0.36's own sizing code", equal, f"of {len(cases)}", at_least=len(cases))
    show("  weights, median error", median(errors), "%")
    show("  weights within 3%", sum(error < 3 for error in errors), f"of {len(errors)}")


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
    _show_commands(list(read_commands()))
    _show_starts(list(read_starts()))
    _show_later_starts(read_later_starts())
    _show_reports(list(read_reports()))
