"""Tells the pages and the channels of findings that have opened, worsened or resolved."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction
from django.db.models import Q

from kvdash.audits.message_text import DIGEST_TOPIC, MOST_TOLD_SINGLY, compose, counts, topic_of
from kvdash.audits.models import Channel, Delivery, Finding, Incident
from kvdash.audits.rules.finding import SEVERITIES, is_at_least
from kvdash.audits.services.deduplication import LONGEST_WAIT, wait_for_alerts, without_duplicates
from kvdash.celery import app, send_soon
from kvdash.live import publish


def notify(findings: Sequence[Finding], *, remind: bool = False) -> None:
    """Call it in the transaction that changes them, so that no message is lost or sent in vain.

    With `remind`, those who know of one already are told again.
    """
    if findings:
        untold = [finding for finding in findings if finding.is_untold]
        _announce(findings, wait_for_alerts(without_duplicates(untold)), remind=remind)


def notify_after_waiting(now: datetime) -> None:
    """Sends the audits' findings that waited for an alert, unless one came."""
    is_due = Q(waits_until__lte=now) | Q(waits_until__gt=now + 2 * LONGEST_WAIT)
    due = Finding.objects.filter(is_due)
    if not due.exists():
        return
    with transaction.atomic():
        findings = list(due.locked())
        Finding.objects.filter(pk__in=[each.pk for each in findings]).update(waits_until=None)
        if released := without_duplicates([each for each in findings if each.is_untold]):
            _announce(released, released)


def catch_up(channel: Channel) -> None:
    """Tells a new or changed channel of what is open, and of what ended while it was off."""
    ended = Q(pk__in=channel.incidents.values("finding"))
    findings = Finding.objects.filter(Q(resolved_at=None) | ended).exclude(announced_as="")
    _queue(list(findings.order_by("pk")), [channel])


def _announce(findings: Sequence[Finding], released: Sequence[Finding], *, remind: bool = False) -> None:
    for finding in released:
        finding.announced_as = finding.severity
    for severity in SEVERITIES:
        if ids := [finding.pk for finding in released if finding.severity == severity]:
            Finding.objects.filter(pk__in=ids).update(announced_as=severity)
    announced = [finding for finding in findings if finding.announced_as]
    _stream(findings, {*released, *(each for each in announced if remind or each.resolved_at)})
    # The lock makes a channel that is being changed hear of these either now or as it catches up.
    channels = Channel.objects.select_for_update(no_key=True).order_by("pk")
    _queue(announced, list(channels), remind=remind)


def _stream(findings: Sequence[Finding], news: set[Finding]) -> None:
    """A frame with a message is shown as a toast."""
    if len(findings) > MOST_TOLD_SINGLY:
        state = "resolved" if all(finding.resolved_at for finding in findings) else "open"
        frame = {"name": findings[0].source, "state": state, "count": len(news)}
        publish({"type": "alert", **frame, "message": counts(news) if news else ""})
        return
    for finding in findings:
        message = f"{finding.title}. {finding.message}"
        if finding.resolved_at:
            message = f"Resolved: {finding.title}."
        toast = message if finding in news else ""
        publish({"type": "alert", **finding.to_frame(), "message": toast})


def _queue(findings: Sequence[Finding], channels: Sequence[Channel], *, remind: bool = False) -> None:
    """Queues for each channel the difference between what it was told and what is true."""
    for channel in channels:
        if not channel.enabled:
            continue
        incidents = channel.incidents.filter(finding__in=findings)
        told = dict(incidents.values_list("finding", "severity"))
        news = [each for each in findings if _is_news(each, channel, told.get(each.pk), remind)]
        if not news:
            continue
        messages = compose(news, channel)
        _keep_in_order(channel, messages)
        Delivery.objects.bulk_create(delivery for delivery, _ in messages)
        channel.incidents.filter(finding__in=news).delete()
        Incident.objects.bulk_create(
            Incident(channel=channel, finding=finding, severity=finding.severity, delivery=delivery)
            for delivery, subjects in messages
            for finding in subjects
            if not finding.resolved_at
        )
        send_soon(app.signature("kvdash.audits.tasks.deliver"), expires=10)


def _keep_in_order(channel: Channel, messages: Sequence[tuple[Delivery, Sequence[Finding]]]) -> None:
    """Only messages of one topic go in order, so those that share a finding with a digest join its topic."""
    unsent = channel.deliveries.filter(state=Delivery.State.QUEUED)
    in_digests = channel.incidents.filter(delivery__in=unsent.filter(topic=DIGEST_TOPIC))
    digested_ids = set(in_digests.values_list("finding", flat=True))
    for delivery, subjects in messages:
        if delivery.topic == DIGEST_TOPIC:
            unsent.filter(topic__in=map(topic_of, subjects)).update(topic=DIGEST_TOPIC)
        elif subjects[0].pk in digested_ids:
            delivery.topic = DIGEST_TOPIC


def _is_news(finding: Finding, channel: Channel, told_as: str | None, remind: bool) -> bool:
    if finding.resolved_at:
        return told_as is not None
    if finding.state != "open" or finding.is_untold:
        return False
    if told_as is None:
        return channel.wants(finding.target, finding.severity)
    return remind or not is_at_least(told_as, finding.severity)
