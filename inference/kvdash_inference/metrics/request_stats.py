"""The requests of a span of time: how many, how long, and how fast they were answered."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from kvdash_inference.capacity.latency import Percentiles
from kvdash_inference.metrics.histogram import Histogram
from kvdash_inference.metrics.reading import hit_rate


@dataclass(frozen=True)
class RequestStats:
    """What is not known is None. An idle server has a rate of 0, and no lengths or latencies."""

    counted_s: int
    requests: int | None
    input_tokens: int | None
    output_tokens: int | None
    prompt_tokens: int | None
    cached_tokens: int | None
    latencies: Mapping[str, int]
    """What the histograms' counters rose by."""

    @property
    def request_rate(self) -> float | None:
        return self.requests / self.counted_s if self.counted_s and self.requests is not None else None

    @property
    def input_len(self) -> float | None:
        return self.input_tokens / self.requests if self.requests and self.input_tokens else None

    @property
    def output_len(self) -> float | None:
        return self.output_tokens / self.requests if self.requests and self.output_tokens else None

    @property
    def has_lengths(self) -> bool:
        return bool(self.input_len and self.output_len)

    @property
    def hit_rate(self) -> float | None:
        return hit_rate(self.cached_tokens, self.prompt_tokens)

    @property
    def timed_requests(self) -> int:
        """Those that got their first token, or else those that finished."""
        histogram = Histogram.of("ttft", self.latencies)
        return histogram.observations if histogram else self.requests or 0

    @cached_property
    def ttft_ms(self) -> Percentiles | None:
        return self._percentiles("ttft")

    @cached_property
    def tpot_ms(self) -> Percentiles | None:
        return self._percentiles("tpot")

    def _percentiles(self, latency: str) -> Percentiles | None:
        histogram = Histogram.of(latency, self.latencies)
        return histogram.percentiles() if histogram else None
