"""Findings named their targets, and nothing recorded which channel had heard of which."""

import re
from typing import Any

from django.db import migrations
from django.db.models import Q

from kvdash.audits.rules.finding import is_at_least
from kvdash.audits.rules.target import matches


def fill(apps: Any, schema_editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model(model).objects.using(schema_editor.connection.alias)

    findings = rows("audits.Finding")
    _fill_resolved(findings)
    _fill_current(findings, rows("audits.Pair"), rows("fleet.Deployment"))
    _open_incidents(findings, rows("audits.Channel"), rows("audits.Incident"))


def _id_in(url: str) -> int | None:
    found = re.search(r"/(\d+)$", url)
    return int(found[1]) if found else None


def _fill_resolved(findings: Any) -> None:
    """A pair's address is its audit's, so it gives no id."""
    resolved = findings.exclude(resolved_at=None).exclude(target_kind="pair")
    for url in list(resolved.values_list("target_url", flat=True).distinct()):
        resolved.filter(target_url=url).update(target_id=_id_in(url))


def _fill_current(findings: Any, pairs: Any, deployments: Any) -> None:
    """A relapse used to copy its silence. Now only the newest finding keeps it."""
    pair_ids = {(audit, name): pk for pk, audit, name in pairs.values_list("pk", "audit", "name")}
    deployment_ids = dict(deployments.filter(wanted=True).values_list("name", "pk"))
    current = findings.filter(Q(resolved_at=None) | Q(silenced_until__isnull=False))
    seen = set()
    for finding in list(current.order_by("-pk")):
        target_id = _id_in(finding.target_url)
        if finding.target_kind == "pair":
            target_id = pair_ids.get((finding.audit_id, finding.target))
        elif finding.target_kind == "deployment" and target_id:
            # An alert went on, with its first address, when its deployment was replaced.
            target_id = deployment_ids.get(finding.target, target_id)
        owner = finding.audit_id, finding.rule_id
        key = (*owner, finding.target_kind, target_id or finding.target, finding.kind)
        if key not in seen:
            findings.filter(pk=finding.pk).update(target_id=target_id)
        elif finding.resolved_at:
            findings.filter(pk=finding.pk).update(silenced_until=None)
        seen.add(key)


def _open_incidents(findings: Any, channels: Any, incidents: Any) -> None:
    """A channel that is on has heard of what it wants. The others hear when they are turned on."""
    announced = findings.filter(resolved_at=None).exclude(announced_as="")
    told = list(announced.values_list("pk", "target", "announced_as"))
    incidents.bulk_create(
        incidents.model(channel_id=channel.pk, finding_id=pk, severity=severity)
        for channel in channels.filter(enabled=True)
        for pk, target, severity in told
        if is_at_least(severity, channel.least_severity) and matches(target, channel.only or ["*"])
    )


class Migration(migrations.Migration):
    dependencies = [("audits", "0003_targets_by_id"), ("fleet", "0001_initial")]
    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
