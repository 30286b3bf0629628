"""When a live figure fires an alert, and when it clears it."""

from dataclasses import dataclass

from kvdash_inference.speed.limits import LIMIT_TITLES

LATENCY_METRICS = {
    "ttft": ("ttft_ms", "p90"),
    "ttft_p99": ("ttft_ms", "p99"),
    "tpot": ("tpot_ms", "p90"),
    "tpot_p99": ("tpot_ms", "p99"),
}
METRICS = {
    "occupancy": "Share of the cache in use",
    "queue": "Requests waiting",
    "preemptions": "Preemptions in the last minute",
    **{
        metric: f"{statistic} {LIMIT_TITLES[name]} in the last minute"
        for metric, (name, statistic) in LATENCY_METRICS.items()
    },
    "request_rate": "Requests a second in the last minute",
    "clamp": "Runs clamped",
    "failure": "Has failed, or does not answer",
    "pod_failure": "Has failed pods, while others serve",
}
SWITCHES = ("clamp", "failure", "pod_failure")
"""These are 1 or 0."""


@dataclass(frozen=True)
class Thresholds:
    """Between the two levels an alert stays as it is, so that it does not flap at either."""

    fires_at: float
    clears_at: float
    duration_s: float

    def step(
        self, value: float | None, is_firing: bool, since_s: float | None, now_s: float
    ) -> tuple[bool, float | None]:
        """Whether it fires now, and since when the figure has been past the level of a change."""
        if value is None or not (value <= self.clears_at if is_firing else value >= self.fires_at):
            return is_firing, None
        since_s = now_s if since_s is None else min(since_s, now_s)
        return (not is_firing, None) if now_s - since_s >= self.duration_s else (is_firing, since_s)
