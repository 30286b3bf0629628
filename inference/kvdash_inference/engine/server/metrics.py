"""The engine's occupancy and latencies in Prometheus's format."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from kvdash_inference.engine.request_counters import BOUNDS_S, BUCKETS
from kvdash_inference.engine.step_loop import StepLoop
from kvdash_inference.metrics.histogram import SUM

GAUGES = {
    "total_blocks": "Blocks in the pool, less the null block.",
    "active_blocks": "Blocks that running requests hold.",
    "cached_blocks": "Blocks that only keep a reusable prefix.",
    "free_blocks": "Blocks that hold nothing.",
    "block_bytes": "Bytes in a block, on one device.",
    "host_total_blocks": "Blocks in the host tier.",
    "host_used_blocks": "Blocks of the host tier that hold something.",
    "running": "Requests that are running.",
    "waiting": "Requests that are queued.",
}
COUNTERS = {
    "prompt_tokens": "Prompt tokens of admitted requests.",
    "cached_tokens": "Prompt tokens reused from either tier.",
    "host_cached_tokens": "Prompt tokens reused from the host tier.",
    "recomputed_tokens": "Tokens computed again after a preemption.",
    "generated_tokens": "Tokens generated.",
    "draft_tokens": "Tokens drafted by prompt lookup.",
    "accepted_draft_tokens": "Drafted tokens that were right.",
    "preemptions": "Requests paused for lack of blocks.",
    "finished_requests": "Requests that have ended.",
    "corrupted_requests": "Requests that failed because their logits were not finite.",
}
HISTOGRAMS = {
    "ttft": ("time_to_first_token_seconds", "From a request's arrival to its first token."),
    "tpot": ("request_time_per_output_token_seconds", "A request's mean time for each further token."),
}


class EngineMetrics(Collector):
    def __init__(self, name: str, step_loop: StepLoop) -> None:
        self._name = name
        self._step_loop = step_loop

    def collect(self) -> Iterator[Metric]:
        figures = self._step_loop.figures()
        for family, descriptions in ((GaugeMetricFamily, GAUGES), (CounterMetricFamily, COUNTERS)):
            for key, description in descriptions.items():
                metric = family(f"kvdash_engine_{key}", description, labels=["model_name"])
                metric.add_metric([self._name], figures[key])
                yield metric
        for latency in HISTOGRAMS:
            yield self._histogram(latency, figures["request_counters"])

    def _histogram(self, latency: str, counters: Mapping[str, int]) -> Metric:
        name, description = HISTOGRAMS[latency]
        cumulative = accumulate(counters[bucket] for bucket in BUCKETS[latency])
        buckets = list(zip(map(floatToGoString, BOUNDS_S), cumulative, strict=True))
        metric = HistogramMetricFamily(f"kvdash_engine_{name}", description, labels=["model_name"])
        metric.add_metric([self._name], buckets, counters[f"{latency} {SUM}"] / 1e6)
        return metric
