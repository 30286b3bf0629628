"""The `speed` of a check's result: what a load sees on that server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Limit = Literal["compute", "bandwidth", "links", "cache", "max_num_seqs"]

_LIMIT_WORDS = {
    "compute": "the cards' arithmetic",
    "bandwidth": "memory bandwidth",
    "links": "the links between the cards or to the host",
    "cache": "the size of the cache",
    "max_num_seqs": "max_num_seqs",
}


class Percentiles(NamedTuple):
    """Over the requests of a run."""

    mean: float
    p50: float
    p90: float
    p99: float


@dataclass(frozen=True, kw_only=True)
class Speed:
    ttft_ms: Percentiles
    tpot_ms: Percentiles
    output_tokens_s: float
    """Of all replicas together, as the other rates are."""
    ttft_range_ms: tuple[float, float]
    tpot_range_ms: tuple[float, float]
    output_tokens_range_s: tuple[float, float]
    """Where the two means and the rate lie in nine runs of ten."""
    requests_s: float
    max_request_rate: float
    """The most requests of these lengths that it finishes in a second, whatever the latency."""
    is_sustained: bool = True
    """False where requests arrive faster than that, so that the queue grows without end."""
    limited_by: Limit
    basis: Literal["estimated", "measured"] = "estimated"

    @property
    def limit_words(self) -> str:
        return _LIMIT_WORDS[self.limited_by]

    @property
    def summary(self) -> str:
        if not self.is_sustained:
            most = f"{format_figure(self.max_request_rate)} requests a second"
            return f"It cannot keep up: it finishes at most {most}, limited by {self.limit_words}."
        ttft, tpot, rate = map(format_figure, (self.ttft_ms.mean, self.tpot_ms.mean, self.output_tokens_s))
        return f"TTFT {ttft} ms, TPOT {tpot} ms and {rate} tokens a second, limited by {self.limit_words}."

    def to_json(self) -> dict[str, Any]:
        ranges = {name: list(value) for name, value in vars(self).items() if "_range_" in name}
        latencies = {"ttft_ms": self.ttft_ms._asdict(), "tpot_ms": self.tpot_ms._asdict()}
        return vars(self) | ranges | latencies | {"summary": self.summary}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Speed":
        values = dict(stored)
        values |= {name: tuple(value) for name, value in stored.items() if "_range_" in name}
        values |= {name: Percentiles(**stored[name]) for name in ("ttft_ms", "tpot_ms")}
        del values["summary"]
        return cls(**values)


def format_range(ends: tuple[float, float]) -> str:
    """Empty where both ends are one."""
    low, high = map(format_figure, ends)
    return f"{low} to {high}" if low != high else ""


def format_figure(value: float) -> str:
    """To three digits, which is more than a prediction knows."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"
