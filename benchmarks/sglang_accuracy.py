"""How near checks for SGLang come to real starts and to its own code: `python -m benchmarks.sglang_accuracy`."""

from collections.abc import Sequence
from statistics import median

from benchmarks.report import show
from benchmarks.sglang_data import SglangStart, SizedPools, read_pools, read_starts


def _show_starts(starts: Sequence[SglangStart]) -> None:
    for start in starts:
        result = start.result
        real = f"{start.tokens:>10,}  {result.kv_tokens / start.tokens - 1:+7.1%}" if start.tokens else "   stopped"
        print(f"{start.name:<36} as {result.engine_version:<7} {result.kv_tokens:>10,} {real}")
    errors = [start.error_percent for start in starts if start.tokens]
    show(f"Tokens of {len(errors)} starts, median error", median(errors), "%", at_most=3)
    show("  worst error", max(errors), "%")


def _show_pools(cases: Sequence[SizedPools]) -> None:
    print()
    for case in (case for case in cases if not case.has_their_pools):
        print(f"{case.ours.tokens:>10,} for {case.theirs.tokens:>10,}  {case.name}")
    of_all = f"of {len(cases)}"
    show("Pools equal to those of SGLang's own code", sum(case.has_their_pools for case in cases), of_all)
    too_large = sum(case.ours.tokens > 1.001 * case.theirs.tokens for case in cases)
    show("  with more tokens than SGLang's", too_large, of_all, at_most=0)
    show("Equal fractions", sum(case.has_their_fraction for case in cases), of_all)
    show("Equal limits on running requests", sum(case.ours.requests == case.theirs.requests for case in cases), of_all)
    errors = [case.weights_error_percent for case in cases]
    show("Weights within 3%", sum(error < 3 for error in errors), of_all)
    show("  median error", median(errors), "%")


if __name__ == "__main__":
    _show_starts(list(read_starts()))
    _show_pools(list(read_pools()))
