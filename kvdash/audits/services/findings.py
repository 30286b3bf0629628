"""A finding's life: it opens once, may be acknowledged or silenced, and resolves by itself."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.models import Audit, Finding
from kvdash.audits.rules.evaluation import TargetResult
from kvdash.audits.rules.finding import is_at_least
from kvdash.audits.services.notifications import notify
from kvdash.live import publish
from kvdash.web.json_body import storable
from kvdash_inference.errors import InputError

LONGEST_SILENCE_HOURS = 24 * 365
_DESCRIBING = ("target_url", "source", "severity", "message", "evidence", "remedies")


def reconcile(audit: Audit, outcomes: Sequence[TargetResult], *, is_whole: bool) -> list[tuple[str, Finding]]:
    """Makes an audit's findings those of a run, and gives what changed. Call it with the audit locked."""
    before = {finding.key: finding for finding in audit.findings.unresolved().select_for_update()}
    new, worse, redescribed, lasting = [], [], [], []
    for seen in _rows(audit, outcomes):
        if (known := before.pop(seen.key, None)) is None:
            new.append(seen)
            continue
        lasting.append(known)
        if any(getattr(known, name) != getattr(seen, name) for name in _DESCRIBING):
            if not is_at_least(known.severity, seen.severity):
                known.acknowledged_by = ""
                worse.append(known)
            vars(known).update({name: getattr(seen, name) for name in _DESCRIBING})
            redescribed.append(known)
    fields = [*_DESCRIBING, "acknowledged_by"]
    Finding.objects.bulk_create(redescribed, update_conflicts=True, unique_fields=["id"], update_fields=fields)
    unjudged = {(outcome.target.kind, outcome.target.name): outcome.unjudged for outcome in outcomes}
    gone = [old for old in before.values() if is_whole and old.key[:2] not in unjudged]
    mended = [old for old in before.values() if old.kind not in unjudged.get(old.key[:2], [old.kind])]
    close(gone, "It is no longer audited.")
    close(mended, "It is no longer found.")
    open_findings(new)
    untold = [known for known in lasting if known.is_untold]
    notify(list(dict.fromkeys([*new, *worse, *untold, *gone, *mended])))
    changes = {"opened": new, "worsened": worse, "resolved": mended + gone}
    return [(word, finding) for word, findings in changes.items() for finding in findings]


def open_findings(findings: Sequence[Finding]) -> None:
    """One that comes back while its forerunner is silenced stays silent."""
    if not findings:
        return
    silenced = Finding.objects.filter(silenced_until__gt=timezone.now()).defer("evidence", "remedies").order_by("pk")
    silences = {(old.audit_id, old.rule_id, old.key): old.silenced_until for old in silenced}
    for finding in findings:
        finding.silenced_until = silences.get((finding.audit_id, finding.rule_id, finding.key))
    Finding.objects.bulk_create(findings)


def close(findings: Sequence[Finding], resolution: str) -> None:
    ended = {"resolved_at": timezone.now(), "resolution": resolution}
    for finding in findings:
        vars(finding).update(ended)
    if findings:
        Finding.objects.filter(pk__in=[finding.pk for finding in findings]).update(**ended)


def close_all(findings: QuerySet[Finding], resolution: str) -> None:
    unresolved = list(findings.filter(resolved_at=None))
    close(unresolved, resolution)
    notify(unresolved)


@transaction.atomic
def acknowledge(caller: Caller, finding: Finding) -> Finding:
    return _mark(caller, "acknowledged", finding, acknowledged_by=caller.name)


@transaction.atomic
def silence(caller: Caller, finding: Finding, hours: float) -> Finding:
    if not 0 < hours <= LONGEST_SILENCE_HOURS:
        raise InputError(f"hours must be above 0 and at most {LONGEST_SILENCE_HOURS:,}, not {hours:g}.", field="hours")
    return _mark(caller, "silenced", finding, silenced_until=timezone.now() + timedelta(hours=hours))


@transaction.atomic
def reopen(caller: Caller, finding: Finding) -> Finding:
    """Takes back an acknowledgement and a silence, that of its forerunners too."""
    alike = {name: getattr(finding, name) for name in ("audit", "rule", "target_kind", "target", "kind")}
    Finding.objects.filter(**alike).update(silenced_until=None)
    finding = _mark(caller, "reopened", finding, acknowledged_by="", silenced_until=None)
    if finding.is_untold:
        notify([finding])
    return finding


def end_silences(now: datetime) -> None:
    """What is still open when its silence ends is announced again."""
    ended = Finding.objects.filter(silenced_until__lte=now)
    if ended.exists():
        with transaction.atomic():
            findings = list(ended.select_for_update())
            ended.update(silenced_until=None)
            for finding in findings:
                finding.silenced_until = None
            notify([finding for finding in findings if finding.state == "open"])


def _mark(caller: Caller, action: str, finding: Finding, **marks: object) -> Finding:
    if not Finding.objects.unresolved().filter(pk=finding.pk).update(**marks):
        raise InputError("This finding has resolved, so there is nothing left to do.")
    finding.refresh_from_db()
    until = f"until {finding.silenced_until:%Y-%m-%d %H:%M} UTC" if action == "silenced" else ""
    record(caller, action, finding, until)
    publish({"type": "alert", **finding.to_frame()})
    return finding


def _rows(audit: Audit, outcomes: Sequence[TargetResult]) -> Iterable[Finding]:
    for outcome in outcomes:
        target = {"target_kind": outcome.target.kind, "target": outcome.target.name, "target_url": outcome.target.url}
        for found in outcome.findings:
            yield Finding(audit=audit, source=audit.name, **target, **storable(found.to_json()))
