"""Watched servers as workloads."""

from collections.abc import Iterator

from kvdash.fleet.models import WatchedServer
from kvdash.fleet.workloads.base import Kind, Workload


def read() -> Iterator[Workload]:
    servers = WatchedServer.objects.only("name", "engines", "problem", "scraped_at")
    for server in servers.order_by("name"):
        state = server.state
        readings = server.readings if state == "online" else []
        outage = _outage(server) if state in ("stale", "unreachable") else ""
        yield Workload(SERVERS, server.pk, server.name, state, readings, outage)


def _outage(server: WatchedServer) -> str:
    if server.problem:
        advice = "If it has moved or is gone for good, change its URL or stop watching it."
        return f"{server.problem} {advice}"
    advice = "In a cluster, see that `kvdash beat` and a worker are running."
    return f"No worker has scraped it lately. {advice}"


SERVERS = Kind("server", WatchedServer, "watching:server", read)
