"""What an audit can find."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kvdash_inference.capacity.result import Remedy
from kvdash_inference.capacity.setting_values import one_of
from kvdash_inference.errors import InputError

SEVERITIES = ("info", "warning", "critical")
COULD_NOT_LOOK = "could_not_look"
TITLES = {
    "would_not_start": "Would not start",
    "verdict_changed": "Would start differently",
    "clamped": "Clamped",
    "context_too_short": "Less context than the policy",
    "too_few_users": "Fewer users than the policy",
    "too_little_headroom": "Less headroom than the policy",
    "upgrade_would_not_fit": "Would not fit after the upgrade",
    "capacity_drift": "Capacity is not as predicted",
    "offload_adds_no_context": "Offload adds no context",
    "saturated": "Cache is saturated or preempting",
    "filling": "Cache will be full soon",
    "too_slow": "Slower than the policy",
    "latency_rising": "Latency will pass the policy's limit",
    "traffic_rising": "Traffic will be too much for the policy's limits",
    "request_rate_too_low": "Fewer requests a second than the policy",
    "host_tier_idle": "Host tier never hits",
    "cheaper_setup": "A cheaper set-up would do",
    "host_silent": "Host is silent",
    "host_broken": "Host has a fault",
    COULD_NOT_LOOK: "Could not look",
}

parse_severity = one_of({severity: severity for severity in SEVERITIES})


class NotDescribed(InputError):
    """Nothing is broken, but too little is known of a target to check it."""


class NoHardware(NotDescribed):
    """Nobody has named its cards, so nobody expects a check of it, unless a policy does."""


def is_at_least(severity: str, least: str) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(least)


@dataclass(frozen=True)
class RuleResult:
    """One thing that is wrong with one target, now."""

    kind: str
    severity: str
    message: str
    evidence: Mapping[str, Any] = field(default_factory=dict)
    remedies: tuple[Remedy, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "title": TITLES[self.kind],
            "remedies": [dict(vars(remedy)) for remedy in self.remedies],
        }
