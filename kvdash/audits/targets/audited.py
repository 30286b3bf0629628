"""An audit's targets, in a fixed number of queries."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial

from django.db.models import Q

from kvdash.audits.models import Audit, Finding
from kvdash.audits.rules.evaluation import could_not_look
from kvdash.audits.rules.finding import COULD_NOT_LOOK, RuleResult
from kvdash.audits.rules.manifests import manifest_targets, missing_manifest
from kvdash.audits.rules.target import Offers, Target, matches
from kvdash.audits.targets.setups import SETUP_READERS, RunLookup, of_pair
from kvdash.audits.targets.traffic import read_traffic
from kvdash.fleet.models import Host
from kvdash.fleet.workloads import KINDS, Workload, read_workloads
from kvdash.planning.models import StoredManifest
from kvdash_inference.advice.search.offers import Offer

# The pages call a host silent after seconds. A finding outlives the moment, so it waits longer.
SILENT_AFTER = timedelta(seconds=30)


def read_targets(audit: Audit, now: datetime) -> tuple[list[Target], Offers]:
    lookup = RunLookup()
    targets = list(_workloads(audit, lookup, now))
    if audit.deployments:
        targets += _hosts(audit, targets, now)
    url = audit.get_absolute_url()
    for pk, name, request in audit.pairs.order_by("pk").values_list("pk", "name", "request"):
        targets.append(Target("pair", name, pk, url, partial(of_pair, request, lookup)))
    targets += _manifests(audit.manifests, lookup)
    offers = [Offer(each.device, each.price_per_hour) for each in lookup.profiles.values()]
    return targets, offers


def audits_with_recovered_targets(now: datetime) -> set[int]:
    """The ids of those whose last run found a workload or a host down that no longer is."""
    was_down = Q(kind=COULD_NOT_LOOK, evidence__has_key="state") | Q(target_kind="host")
    findings = Finding.objects.unresolved().filter(was_down, audit__enabled=True)
    if not (rows := list(findings.values_list("audit", "target_kind", "target_id"))):
        return set()
    down: set[tuple[str, int]] = {each.key for each in read_workloads() if not each.is_serving}
    hosts = Host.objects.filter(has_left=False).defer("folders")
    down |= {("host", host.pk) for host in hosts if _host_findings(host, now)}
    return {audit_id for audit_id, kind, target_id in rows if (kind, target_id) not in down}


def _workloads(audit: Audit, lookup: RunLookup, now: datetime) -> Iterator[Target]:
    chosen = {kind: patterns for kind, patterns in audit.patterns.items() if patterns}
    traffic = read_traffic(now) if chosen else {}
    for kind, patterns in chosen.items():
        present = (each for each in KINDS[kind].read() if not each.has_ended)
        workloads = [each for each in present if matches(each.name, patterns)]
        setups = SETUP_READERS[kind]([each.id for each in workloads], lookup)
        for each in workloads:
            seen = () if each.is_serving else (_not_serving(each),)
            read_setup = setups.get(each.id)
            yield Target(kind, each.name, each.id, each.url, read_setup, traffic.get(each.key), seen)
        yield from _missing(kind, patterns, workloads)


def _manifests(patterns: Sequence[str], lookup: RunLookup) -> Iterator[Target]:
    stored = list(StoredManifest.objects.prefetch_related("servers").order_by("name")) if patterns else []
    for each in stored:
        if matches(each.name, patterns):
            ids, url = {row.name: row.pk for row in each.servers.all()}, each.get_absolute_url()
            yield from manifest_targets(each.name, each.declared_servers(), each.diff_options, lookup, ids, url)
    for pattern in patterns:
        if not pattern.endswith("*") and not any(matches(each.name, [pattern]) for each in stored):
            yield missing_manifest(pattern)


def _not_serving(workload: Workload) -> RuleResult:
    """Its check may well say that it fits, but that does not make it healthy."""
    if workload.outage and workload.state != "starting":
        return could_not_look(workload.outage, state=workload.state)
    reason = "It does not report yet. The audit runs again as soon as it does."
    return could_not_look(reason, "info", state=workload.state)


def _missing(kind: str, patterns: Sequence[str], found: Sequence[Workload]) -> Iterator[Target]:
    """A target that is named outright and is not there must not pass for healthy."""
    names = {workload.name.casefold() for workload in found}
    for pattern in patterns:
        if not pattern.endswith("*") and pattern.casefold() not in names:
            reason = f"No {kind} has this name now. Bring it back, or edit the audit's targets."
            yield Target(kind, pattern, seen=(could_not_look(reason),))


def _hosts(audit: Audit, workloads: Sequence[Target], now: datetime) -> list[Target]:
    """Those of its deployments. `*` covers all, since a silent host has lost its replicas."""
    hosts = Host.objects.filter(has_left=False).defer("folders").order_by("name")
    if "*" not in audit.deployments:
        ids = [each.id for each in workloads if each.kind == "deployment"]
        hosts = hosts.filter(replicas__deployment__in=ids).distinct()
    return [
        Target("host", host.name, host.pk, host.get_absolute_url(), seen=_host_findings(host, now)) for host in hosts
    ]


def _host_findings(host: Host, now: datetime) -> tuple[RuleResult, ...]:
    found = []
    if now - host.reported_at > SILENT_AFTER:
        since = f"{host.reported_at:%Y-%m-%d %H:%M:%S} UTC"
        message = (
            f"Its worker has not reported since {since}. "
            "Start `kvdash worker` on it, or remove the host if it is gone for good."
        )
        found.append(RuleResult("host_silent", "critical", message, {"reported_at": since}))
    if host.problem:
        evidence = {"lost_devices": sum(device.lost for device in host.devices)}
        found.append(RuleResult("host_broken", "critical", host.problem, evidence))
    return tuple(found)
