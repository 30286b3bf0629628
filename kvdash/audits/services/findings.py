"""A finding opens once, may change while it lasts, and resolves by itself."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.utils import timezone

from kvdash.audits.models import Audit, Delivery, Finding
from kvdash.audits.models.findings import FindingQuerySet
from kvdash.audits.rules.evaluation import TargetResult
from kvdash.audits.rules.finding import is_at_least
from kvdash.audits.services.notifications import notify
from kvdash.audits.services.silences import inherit_silences
from kvdash.web.json_body import storable
from kvdash.web.retention import expired

_WORDING = ("target", "source", "title", "severity", "message", "evidence", "remedies")


def reconcile(audit: Audit, results: Sequence[TargetResult], *, is_whole: bool) -> list[tuple[str, Finding]]:
    """Makes an audit's findings those of a run, and gives what changed. Lock the audit first."""
    before = {finding.key: finding for finding in audit.findings.unresolved().locked()}
    new, lasting = [], {}
    for seen in _rows(audit, results):
        if known := before.pop(seen.key, None):
            lasting[known] = {name: getattr(seen, name) for name in _WORDING}
        else:
            new.append(seen)
    severities = {known: known.severity for known in lasting}
    revise(lasting)
    worse = [known for known, was in severities.items() if not is_at_least(was, known.severity)]

    unjudged = {result.target.key: result.unjudged for result in results}
    gone, mended = [], []
    for old in before.values():
        if old.target_key not in unjudged:
            if is_whole:
                gone.append(old)
        elif old.kind not in unjudged[old.target_key]:
            mended.append(old)
    close(gone, "It is no longer audited.")
    close(mended, "It is no longer found.")
    open_findings(new)
    untold = [known for known in lasting if known.is_untold]
    notify(list(dict.fromkeys([*new, *worse, *untold, *gone, *mended])))
    changes = {"opened": new, "worsened": worse, "resolved": mended + gone}
    return [(word, finding) for word, findings in changes.items() for finding in findings]


def open_findings(findings: Sequence[Finding]) -> None:
    if findings:
        inherit_silences(findings)
        Finding.objects.bulk_create(findings)


def revise(wordings: Mapping[Finding, Mapping[str, Any]]) -> list[Finding]:
    """Gives those that changed. One that gets worse is no longer acknowledged."""
    changed = []
    for finding, wording in wordings.items():
        if any(getattr(finding, name) != value for name, value in wording.items()):
            if not is_at_least(finding.severity, wording["severity"]):
                finding.acknowledged_by = ""
            vars(finding).update(wording)
            changed.append(finding)
    Finding.objects.save_fields(changed, [*_WORDING, "acknowledged_by"])
    return changed


def close(findings: Sequence[Finding], resolution: str) -> None:
    ended = {"resolved_at": timezone.now(), "resolution": resolution}
    for finding in findings:
        vars(finding).update(ended)
    if findings:
        Finding.objects.filter(pk__in=[finding.pk for finding in findings]).update(**ended)


def close_all(findings: FindingQuerySet, resolution: str) -> None:
    unresolved = list(findings.unresolved().locked())
    close(unresolved, resolution)
    notify(unresolved)


def forget_old(now: datetime) -> None:
    expired(Finding.objects.all(), "resolved_at", now).filter(silenced_until=None).delete()
    expired(Delivery.objects.all(), "created_at", now).delete()


def _rows(audit: Audit, results: Sequence[TargetResult]) -> Iterator[Finding]:
    for result in results:
        target = result.target
        for found in result.findings:
            yield Finding(
                audit=audit,
                source=audit.name,
                target_kind=target.kind,
                target_id=target.id,
                target=target.name,
                target_url=target.url,
                **storable(found.to_json()),
            )
