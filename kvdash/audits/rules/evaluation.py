"""Every rule, on one target."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from kvdash.audits.rules import latency, requirements, startup, traffic
from kvdash.audits.rules.case import Case
from kvdash.audits.rules.finding import COULD_NOT_LOOK, NoHardware, NotDescribed, RuleResult
from kvdash.audits.rules.headroom import TrafficHeadroom, request_rate_too_low, traffic_rising
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import Offers, Target
from kvdash_inference.capacity.result import Notice
from kvdash_inference.errors import InputError

logger = logging.getLogger(__name__)

Rule = Callable[..., RuleResult | None]
POLICY_RULES: tuple[Rule, ...] = (
    requirements.context_too_short,
    requirements.too_few_users,
    requirements.too_little_headroom,
)
SETUP_RULES: tuple[Rule, ...] = (
    startup.would_not_start,
    startup.verdict_changed,
    startup.clamped,
    startup.offload_adds_no_context,
    startup.upgrade_would_not_fit,
    startup.capacity_drift,
    *POLICY_RULES,
)
HEADROOM_RULES: tuple[Rule, ...] = (request_rate_too_low, traffic_rising)
LATENCY_RULES: tuple[Rule, ...] = (latency.too_slow, latency.latency_rising)
TRAFFIC_ONLY_RULES: tuple[Rule, ...] = (traffic.saturated, traffic.filling, traffic.host_tier_idle, *LATENCY_RULES)
TRAFFIC_RULES: tuple[Rule, ...] = (*TRAFFIC_ONLY_RULES, traffic.cheaper_setup)


@dataclass(frozen=True)
class TargetResult:
    target: Target
    verdict: str | None
    findings: tuple[RuleResult, ...]
    unjudged: frozenset[str]
    """The kinds that could not be looked for. An open finding of one of them stays open."""
    note: str = ""
    """How much more traffic it can take, or what was left out on purpose."""
    headroom: dict[str, Any] | None = None

    @property
    def was_seen(self) -> bool:
        return all(found.kind != COULD_NOT_LOOK for found in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.target.kind,
            "id": self.target.id,
            "name": self.target.name,
            "verdict": self.verdict,
            "note": self.note,
            "headroom": self.headroom,
            "findings": [found.to_json() for found in self.findings],
        }


def audit_target(target: Target, policy: Policy, offers: Offers = ()) -> TargetResult:
    """Never raises: whatever goes wrong with a target is a finding of that target."""
    findings = {found.kind: found for found in target.seen if found.kind not in policy.ignore}
    unjudged = {rule.__name__ for rule in (*SETUP_RULES, *HEADROOM_RULES, *TRAFFIC_RULES)} - set(policy.ignore)
    case, note, figures = None, "", None

    def apply(rules: Iterable[Rule], *arguments: object) -> None:
        for rule in rules:
            if rule.__name__ in unjudged and (found := rule(*arguments)):
                findings[found.kind] = found
            unjudged.discard(rule.__name__)

    def fail(error: Exception) -> None:
        earlier = findings.get(COULD_NOT_LOOK)
        evidence = earlier.evidence if earlier else {}
        findings[COULD_NOT_LOOK] = replace(_failure(target, error), evidence=evidence)

    try:
        if target.read_setup:
            case = Case(target.read_setup(), policy, offers)
            if case.result.verdict == "unknown":
                raise _unknown_verdict(target, case.result.warnings[0])
            apply(SETUP_RULES, case)
            if headroom := TrafficHeadroom.of(case, target.traffic.busy_hours if target.traffic else {}):
                apply(HEADROOM_RULES, headroom)
                is_told = any(rule.__name__ in findings for rule in HEADROOM_RULES)
                note, figures = "" if is_told else headroom.summary, headroom.to_json()
            unjudged -= {rule.__name__ for rule in HEADROOM_RULES}
    except Exception as error:
        if isinstance(error, NoHardware) and not policy.needs_hardware:
            note = str(error)
            unjudged &= {rule.__name__ for rule in TRAFFIC_ONLY_RULES}
        else:
            fail(error)
    try:
        if target.traffic:
            apply(TRAFFIC_RULES if case else TRAFFIC_ONLY_RULES, target.traffic, policy, case)
    except Exception as error:
        fail(error)
    verdict = case.result.verdict if case else None
    return TargetResult(target, verdict, tuple(findings.values()), frozenset(unjudged), note, figures)


def could_not_look(reason: str, severity: str = "warning", **evidence: object) -> RuleResult:
    return RuleResult(COULD_NOT_LOOK, severity, reason, evidence)


def status_of(outcomes: Iterable[TargetResult]) -> str:
    """`healthy` only if there were targets, all were seen, and nothing was found."""
    outcomes = list(outcomes)
    if not outcomes:
        return "empty"
    if not all(outcome.was_seen for outcome in outcomes):
        return "incomplete"
    return "findings" if any(outcome.findings for outcome in outcomes) else "healthy"


def _unknown_verdict(target: Target, cause: Notice) -> InputError:
    if target.traffic:  # so it runs, and to start it once would settle nothing
        return NotDescribed(f"Only its traffic is audited. {cause.headline}")
    return InputError(f"Its verdict is unknown. {cause.message}")


def _failure(target: Target, error: Exception) -> RuleResult:
    if isinstance(error, InputError):
        return could_not_look(str(error), "info" if isinstance(error, NotDescribed) else "warning")
    logger.error("The %s %s could not be audited", target.kind, target.name, exc_info=error)
    return could_not_look(f"kvdash failed on it with {type(error).__name__}. Its log has the details.")
