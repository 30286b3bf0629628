"""The wording of what channels are sent."""

from collections.abc import Collection, Sequence
from hashlib import sha256

from django.urls import reverse

from kvdash.audits.models import Channel, Delivery, Finding
from kvdash.audits.rules.finding import SEVERITIES
from kvdash.audits.sending import PAGERDUTY

MOST_TOLD_SINGLY = 5
MOST_LINES = 20
MOST_REMEDIES = 3
DIGEST_TOPIC = "digest"


def compose(findings: Sequence[Finding], channel: Channel) -> list[tuple[Delivery, Sequence[Finding]]]:
    """Unsaved messages, each with the findings that it tells of."""
    # PagerDuty groups incidents itself, and can resolve only one that was opened alone.
    if len(findings) > MOST_TOLD_SINGLY and channel.service != PAGERDUTY:
        return [(_digest(findings, channel), findings)]
    return [(_single(finding, channel), [finding]) for finding in findings]


def topic_of(finding: Finding) -> str:
    """The time keeps apart the findings of two installations that share a service."""
    return sha256(f"{finding.pk} {finding.opened_at.timestamp():.0f}".encode()).hexdigest()[:32]


def counts(findings: Collection[Finding]) -> str:
    resolved = sum(finding.resolved_at is not None for finding in findings)
    return f"Findings: {len(findings) - resolved:,} open, {resolved:,} resolved"


def _single(finding: Finding, channel: Channel) -> Delivery:
    if finding.resolved_at:
        lines = [finding.resolution]
    else:
        remedies = finding.remedies[:MOST_REMEDIES]
        lines = [finding.message, *(f"Checked remedy: {each['summary']}" for each in remedies)]
    return Delivery(
        channel=channel,
        topic=topic_of(finding),
        tone=_tone(finding),
        title=_headline(finding),
        body="\n".join([*lines, channel.link(finding.get_absolute_url())]),
    )


def _digest(findings: Sequence[Finding], channel: Channel) -> Delivery:
    tones = ("resolved", *SEVERITIES)
    findings = sorted(findings, key=lambda finding: -tones.index(_tone(finding)))
    lines = [_headline(finding) for finding in findings[:MOST_LINES]]
    if len(findings) > MOST_LINES:
        lines.append(f"And {len(findings) - MOST_LINES:,} more.")
    return Delivery(
        channel=channel,
        topic=DIGEST_TOPIC,
        tone=_tone(findings[0]),
        title=counts(findings),
        body="\n".join([*lines, channel.link(reverse("audits:findings"))]),
    )


def _tone(finding: Finding) -> str:
    return "resolved" if finding.resolved_at else finding.severity


def _headline(finding: Finding) -> str:
    return f"[{_tone(finding)}] {finding}"
