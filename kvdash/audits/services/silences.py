"""Acknowledging and silencing. A silence outlasts its finding, and passes to the next like it."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.models import Finding
from kvdash.audits.services.notifications import notify
from kvdash.live import publish
from kvdash_inference.errors import InputError

LONGEST_SILENCE_HOURS = 24 * 365


@transaction.atomic
def acknowledge(caller: Caller, finding: Finding) -> Finding:
    _mark(finding, Q(resolved_at=None), acknowledged_by=caller.name)
    record(caller, "acknowledged", finding)
    publish({"type": "alert", **finding.to_frame()})
    return finding


@transaction.atomic
def silence(caller: Caller, finding: Finding, hours: float) -> Finding:
    if not 0 < hours <= LONGEST_SILENCE_HOURS:
        limit = f"above 0 and at most {LONGEST_SILENCE_HOURS:,}"
        raise InputError(f"hours must be {limit}, not {hours:g}.", field="hours")
    _mark(finding, _is_current(), silenced_until=timezone.now() + timedelta(hours=hours))
    record(caller, "silenced", finding, f"until {finding.silenced_until:%Y-%m-%d %H:%M} UTC")
    publish({"type": "alert", **finding.to_frame()})
    return finding


@transaction.atomic
def reopen(caller: Caller, finding: Finding) -> Finding:
    """Takes back an acknowledgement and a silence. One that has resolved stays so."""
    _mark(finding, _is_current(), silenced_until=None, acknowledged_by="")
    record(caller, "unsilenced" if finding.resolved_at else "reopened", finding)
    if finding.resolved_at:
        publish({"type": "alert", **finding.to_frame()})
    else:
        notify([finding])
    return finding


def inherit_silences(new: Sequence[Finding]) -> None:
    """A silence moves to the finding that it mutes, so that it is shown and ended in one place."""
    silenced = Finding.objects.in_state("silenced").exclude(resolved_at=None)
    earlier = {(old.audit_id, old.rule_id, old.key): old for old in silenced}
    passed_on = []
    for finding in new:
        if old := earlier.get((finding.audit_id, finding.rule_id, finding.key)):
            finding.silenced_until = old.silenced_until
            passed_on.append(old.pk)
    if passed_on:
        Finding.objects.filter(pk__in=passed_on).update(silenced_until=None)


def end_silences(now: datetime) -> None:
    """What is still open when its silence ends is sent again."""
    ended = Finding.objects.filter(silenced_until__lte=now)
    if not ended.exists():
        return
    with transaction.atomic():
        findings = list(ended.locked())
        for finding in findings:
            finding.silenced_until = None
        Finding.objects.save_fields(findings, ["silenced_until"])
        notify([finding for finding in findings if finding.state == "open"], remind=True)


def _is_current() -> Q:
    return Q(resolved_at=None) | Q(silenced_until__gt=timezone.now())


def _mark(finding: Finding, condition: Q, **marks: object) -> None:
    if not Finding.objects.filter(condition, pk=finding.pk).update(**marks):
        raise InputError("This finding has resolved, so there is nothing left to do.")
    finding.refresh_from_db()
