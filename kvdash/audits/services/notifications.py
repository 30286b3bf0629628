"""Tells the pages and the channels of findings that have opened, worsened or resolved."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

from django.conf import settings
from django.urls import reverse

from kvdash.audits.models import Channel, Delivery, Finding
from kvdash.audits.rules.finding import SEVERITIES
from kvdash.audits.sending import PAGERDUTY
from kvdash.audits.services.deduplication import without_duplicates
from kvdash.celery import app, send_soon
from kvdash.live import publish

MOST_TOLD_SINGLY = 5
MOST_LINES = 20


def notify(findings: Sequence[Finding]) -> None:
    """Call it in the transaction that changes them, so that no message is lost or sent for nothing."""
    if not findings:
        return
    news = without_duplicates(
        [finding for finding in findings if (finding.announced_as if finding.resolved_at else not finding.is_silenced)]
    )
    for finding in news:
        finding.announced_as = max(finding.announced_as or finding.severity, finding.severity, key=SEVERITIES.index)
    for severity in SEVERITIES:
        if told := [finding.pk for finding in news if finding.announced_as == severity]:
            Finding.objects.filter(pk__in=told).update(announced_as=severity)
    _stream(findings, news)
    queue(news, list(Channel.objects.filter(enabled=True)))


def queue(findings: Sequence[Finding], channels: Sequence[Channel]) -> None:
    if Delivery.objects.bulk_create(delivery for channel in channels for delivery in _messages(findings, channel)):
        send_soon(app.signature("kvdash.audits.tasks.deliver"), expires=10)


def _stream(findings: Sequence[Finding], news: Sequence[Finding]) -> None:
    """A frame with a message is shown as a toast."""
    if len(findings) > MOST_TOLD_SINGLY:
        state = "resolved" if all(finding.resolved_at for finding in findings) else "open"
        message = _counts(news) if news else ""
        publish({"type": "alert", "name": findings[0].source, "state": state, "count": len(news), "message": message})
        return
    for finding in findings:
        message = f"Resolved: {finding.title}." if finding.resolved_at else f"{finding.title}. {finding.message}"
        publish({"type": "alert", **finding.to_frame(), "message": message if finding in news else ""})


def _messages(findings: Sequence[Finding], channel: Channel) -> Iterator[Delivery]:
    wanted = [finding for finding in findings if channel.wants(finding.target, finding.announced_as)]
    # PagerDuty groups incidents itself, and can resolve only one that was opened alone.
    if len(wanted) > MOST_TOLD_SINGLY and channel.service != PAGERDUTY:
        yield _digest(wanted, channel)
        return
    for finding in wanted:
        lines = [finding.resolution] if finding.resolved_at else [finding.message, *_remedies(finding)]
        body = "\n".join([*lines, *_link(finding.get_absolute_url())])
        # The time keeps apart the findings of two installations that share a service.
        topic = sha256(f"{finding.pk} {finding.opened_at.timestamp():.0f}".encode()).hexdigest()[:32]
        yield Delivery(channel=channel, topic=topic, tone=_tone(finding), title=_headline(finding), body=body)


def _digest(findings: Sequence[Finding], channel: Channel) -> Delivery:
    tones = ("resolved", *SEVERITIES)
    findings = sorted(findings, key=lambda finding: -tones.index(_tone(finding)))
    lines = [_headline(finding) for finding in findings[:MOST_LINES]]
    if len(findings) > MOST_LINES:
        lines.append(f"And {len(findings) - MOST_LINES:,} more.")
    body = "\n".join([*lines, *_link(reverse("audits:findings"))])
    return Delivery(channel=channel, topic="digest", tone=_tone(findings[0]), title=_counts(findings), body=body)


def _tone(finding: Finding) -> str:
    return "resolved" if finding.resolved_at else finding.severity


def _headline(finding: Finding) -> str:
    return f"[{_tone(finding)}] {finding}"


def _remedies(finding: Finding) -> list[str]:
    return [f"Checked remedy: {remedy['summary']}" for remedy in finding.remedies[:3]]


def _counts(findings: Sequence[Finding]) -> str:
    resolved = sum(finding.resolved_at is not None for finding in findings)
    return f"Findings: {len(findings) - resolved:,} open, {resolved:,} resolved"


def _link(path: str) -> list[str]:
    return [settings.KVDASH_URL + path] if settings.KVDASH_URL else []
