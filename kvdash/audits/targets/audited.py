"""An audit's targets, in a fixed number of queries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from kvdash.audits.models import Audit
from kvdash.audits.rules.evaluation import could_not_look
from kvdash.audits.rules.finding import RuleResult
from kvdash.audits.rules.target import Offers, Target, Traffic, matches
from kvdash.audits.targets import setups
from kvdash.audits.targets.traffic import read_traffic
from kvdash.fleet.history.queries import key_of
from kvdash.fleet.history.services.sampling import Key
from kvdash.fleet.models import Deployment, Host, WatchedServer
from kvdash_inference.advice.search.offers import Offer

# The pages call a host silent after seconds. A finding outlives the moment, so it waits longer.
SILENT_AFTER = timedelta(seconds=30)


def read_targets(audit: Audit, now: datetime) -> tuple[list[Target], Offers]:
    lookup = setups.RunLookup()
    loads = read_traffic(now) if audit.deployments or audit.servers else {}
    url = audit.get_absolute_url()
    pairs = audit.pairs.order_by("pk").values_list("name", "request")
    targets = [
        *(_deployments(audit.deployments, loads, lookup, now) if audit.deployments else ()),
        *(_servers(audit.servers, loads, lookup) if audit.servers else ()),
        *(Target("pair", name, url, partial(setups.of_pair, request, lookup)) for name, request in pairs),
    ]
    return targets, [Offer(profile.device, profile.price_per_hour) for profile in lookup.profiles.values()]


def _deployments(
    patterns: Sequence[str], loads: Mapping[Key, Traffic], lookup: setups.RunLookup, now: datetime
) -> Iterator[Target]:
    """And their hosts. `*` covers every host, since a silent one has lost its replicas to the others."""
    wanted = Deployment.objects.served().filter(wanted=True).select_related("last_check").prefetch_related("replicas")
    deployments = [each for each in wanted.order_by("name") if matches(each.name, patterns)]
    hosts = Host.objects.with_claims().order_by("name").in_bulk()
    for each in deployments:
        read_setup = partial(setups.of_deployment, each, hosts, lookup)
        named = "deployment", each.name, each.get_absolute_url()
        yield Target(*named, read_setup, loads.get(key_of(each)), tuple(_not_serving(each)))
    yield from _missing("deployment", patterns, (each.name for each in deployments))
    used = {replica.host_id for each in deployments for replica in each.replicas.all()}
    for host in hosts.values():
        if not host.has_left and ("*" in patterns or host.pk in used):
            yield Target("host", host.name, host.get_absolute_url(), seen=tuple(_host_findings(host, now)))


def _servers(patterns: Sequence[str], loads: Mapping[Key, Traffic], lookup: setups.RunLookup) -> Iterator[Target]:
    servers = [server for server in WatchedServer.objects.order_by("name") if matches(server.name, patterns)]
    for server in servers:
        named = "server", server.name, server.get_absolute_url()
        if server.state == "online":
            yield Target(*named, partial(setups.of_server, server, lookup), loads.get(key_of(server)))
        elif server.state == "waiting":
            yield Target(
                *named, seen=(could_not_look("It has not been scraped yet, so it waits for a later run.", "info"),)
            )
        else:
            evidence = {"url": server.url, "last_answer": _moment(server.scraped_at) if server.scraped_at else "never"}
            yield Target(*named, seen=(could_not_look(server.why_unseen, **evidence),))
    yield from _missing("server", patterns, (server.name for server in servers))


def _missing(kind: str, patterns: Sequence[str], names: Iterable[str]) -> Iterator[Target]:
    """A target that is named outright and is not there must not pass for healthy."""
    present = {name.casefold() for name in names}
    for pattern in patterns:
        if not pattern.endswith("*") and pattern.casefold() not in present:
            reason = f"No {kind} has this name now. Bring it back, or edit the audit's targets."
            yield Target(kind, pattern, seen=(could_not_look(reason),))


def _not_serving(deployment: Deployment) -> Iterator[RuleResult]:
    """Its check may well say that it fits, but that does not make it healthy."""
    if deployment.state == Deployment.State.FAILED:
        reason = f"It keeps failing. Its page has the engine's last log lines. {deployment.message}"
        yield could_not_look(reason, state=deployment.state)
    elif deployment.state != Deployment.State.RUNNING:
        yield could_not_look("It is starting, so its traffic waits for a later run.", "info", state=deployment.state)


def _host_findings(host: Host, now: datetime) -> Iterator[RuleResult]:
    if now - host.reported_at > SILENT_AFTER:
        message = (
            f"Its worker has not reported since {_moment(host.reported_at)}. "
            "Start `kvdash worker` on it, or remove the host if it is gone for good."
        )
        yield RuleResult("host_silent", "critical", message, {"reported_at": _moment(host.reported_at)})
    if host.problem:
        yield RuleResult(
            "host_broken", "critical", host.problem, {"lost_devices": sum(each.lost for each in host.devices)}
        )


def _moment(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"
