"""`python -m benchmarks.latency`: the accuracy of predicted speed, and the time to predict it."""

import argparse
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import exp

from benchmarks.latency.corrections import corrected_by_one_run
from benchmarks.latency.fit import CONSTANTS, Fit
from benchmarks.latency.measured import MeasuredRun, measured_runs
from benchmarks.latency.scores import mean_error, score, share_inside
from benchmarks.latency.timing import show_timings
from benchmarks.report import show
from kvdash_inference.capacity.latency import Speed
from kvdash_inference.speed.prediction import predict
from kvdash_inference.speed.server import Server

# Each kind of run, with its targets for the mean error of TPOT and of TTFT.
_KINDS = {
    "high": ("public runs of high trust", 10, 20),
    "own": ("our own runs on an H100", 5, 8),
    "medium": ("public runs of medium trust", None, None),
}
_GROUPS: dict[str, Callable[[MeasuredRun], Hashable]] = {
    "Each architecture on each card left out of the fit": lambda run: (run.architecture, run.row["gpu"]),
    "Each architecture left out, on all cards": lambda run: run.architecture,
    "Each card left out, with all models": lambda run: run.row["gpu"],
}
_PEERS = "aiconfigurator", "aisimulate"


def _show_scores(title: str, servers: Mapping[MeasuredRun, Server]) -> dict[MeasuredRun, Speed]:
    print(f"\n{title}")
    speeds = {run: predict(server, run.load) for run, server in servers.items()}
    for trust, (name, tpot_target, ttft_target) in _KINDS.items():
        of_kind = {run: speed for run, speed in speeds.items() if run.trust == trust}
        found = score(of_kind)
        show(f"  {len(of_kind)} {name}: mean error of TPOT", found.tpot_error, "%", at_most=tpot_target)
        show("    of TTFT", found.ttft_error, "%", at_most=ttft_target)
        show("    TPOT inside its range", found.tpot_in_range, "%", at_least=tpot_target and 90)
        show("    TTFT inside its range", found.ttft_in_range, "%", at_least=tpot_target and 90)
    for engine in sorted({run.row["engine"] for run in speeds if run.trust == "own"}):
        own = {run: speed for run, speed in speeds.items() if (run.trust, run.row["engine"]) == ("own", engine)}
        show(f"  {len(own)} of our own runs, with {engine}: mean error of TPOT", score(own).tpot_error, "%")
        show("    of TTFT", score(own).ttft_error, "%")
    return speeds


def _show_beside_peers(speeds: Mapping[MeasuredRun, Speed], public: Sequence[MeasuredRun]) -> None:
    rated = {run: speed for run, speed in speeds.items() if run.trust == "high" and run.row["output_tokens_s"]}
    errors = ((run, "output_tokens_s", speed.output_tokens_s) for run, speed in rated.items())
    show(f"  {len(rated)} of high trust: mean error of tokens a second", mean_error(errors), "%")
    ranges = ((run, "output_tokens_s", speed.output_tokens_range_s) for run, speed in rated.items())
    show("    inside their range", share_inside(ranges), "%", at_least=90)
    for peer in _PEERS:
        answered = [run for run in public if run.row[f"{peer}_tpot_ms"]]
        shared = {run: speeds[run] for run in answered if run.trust == "high" and run in speeds}
        show(f"  {peer} answers", 100 * len(answered) / len(public), "%")
        for column, own_error in zip(("tpot_ms", "ttft_ms"), score(shared), strict=False):
            error = mean_error((run, column, float(run.row[f"{peer}_{column}"])) for run in shared)
            show(f"    its error of {column[:4].upper()} on {len(shared)} of high trust", error, "%")
            show("      kvdash's on the same", own_error, "%")


def _show_corrected(speeds: Mapping[MeasuredRun, Speed], servers: Mapping[MeasuredRun, Server]) -> None:
    corrected = {run: predict(server, run.load) for run, server in corrected_by_one_run(servers).items()}
    print(f"  {len(corrected)} of high trust, each after one other run of its set-up was given as a measurement")
    names = "mean error of TPOT", "mean error of TTFT", "TPOT inside its range", "TTFT inside its range"
    for name, after, before in zip(
        names, score(corrected), score({run: speeds[run] for run in corrected}), strict=True
    ):
        show(f"    {name}", after, "%")
        show("      without it", before, "%")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "timing"])
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has aiconfigurator, to time it too")
    parser.add_argument("--refit", action="store_true", help="print the constants of a fit to all runs, and stop")
    options, runs = parser.parse_args(), list(measured_runs())
    if options.refit:
        for (table, name), value in zip(CONSTANTS, Fit(runs).constants(), strict=True):
            print(f"{table}: {name} = {exp(value):.3g}")
        return
    if options.only != "accuracy":
        show_timings(runs, options.peer)
    if options.only == "timing":
        return
    public = [run for run in runs if run.trust != "own"]
    answered = sum(run.server is not None for run in public)
    show(f"Of {len(public)} public runs, answered", 100 * answered / len(public), "%", at_least=95)
    _show_scores("The shipped constants, fitted to all runs", {run: run.server for run in runs if run.server})
    fit = Fit(runs)
    for place, (title, group_of) in enumerate(_GROUPS.items()):
        servers = fit.left_out(group_of)
        speeds = _show_scores(title, servers)
        if place == 0:
            _show_beside_peers(speeds, public)
            _show_corrected(speeds, servers)


if __name__ == "__main__":
    main()
