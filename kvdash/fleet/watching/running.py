"""Watched servers as a diff sees them: what each reports of itself, and its peaks of the last week."""

import time
from math import ceil

from kvdash.fleet.history.queries import Summary, summaries
from kvdash.fleet.history.tiers import DAY_S, HOUR_S
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.workloads import WorkloadKey
from kvdash.planning.diffs import running_source
from kvdash_inference.advice.diff.running import RunningServer
from kvdash_inference.advice.diff.server_json import servers_from_json
from kvdash_inference.advice.request import Hardware
from kvdash_inference.engines.metrics import FORMATS


@running_source
def watched_servers(names: set[str]) -> dict[str, RunningServer]:
    """The week's samples are rolled up by the hour, so the newest traffic is only in the hour's."""
    servers = [each for each in WatchedServer.objects.exclude(engine="") if each.name.lower() in names]
    spans = [summaries(span_s, time.time()) for span_s in (7 * DAY_S, HOUR_S)] if servers else []
    running = {}
    for server in servers:
        key = WorkloadKey("server", server.pk)
        if seen := [span[key] for span in spans if key in span]:
            replicas = _replicas_at_peak(server, seen) if server.source_id else None
            running[server.name.lower()] = RunningServer(
                name=server.name,
                url=server.get_absolute_url(),
                engine=server.engine,
                facts=server.facts,
                model=server.model or (server.declared or {}).get("model"),
                hardware=_hardware(server),
                counts_blocks=FORMATS[server.engine].counts_blocks,
                peak_usage=max(each.peak_usage for each in seen),
                peak_running=max(each.peak_running for each in seen) / (replicas or 1),
                observed_s=max(each.observed_s for each in seen),
                replicas=replicas,
            )
    return running


def _replicas_at_peak(server: WatchedServer, seen: list[Summary]) -> int:
    """So many pods, each as full as the fullest ever was, hold the most that was in use at once."""
    engines_a_pod = max(1, len(server.engines) // max(1, sum(pod.answers for pod in server.pod_statuses)))
    fullest, total = max(each.peak_usage for each in seen), max(each.peak_total_usage or 0 for each in seen)
    return max(1, ceil(round(total / fullest / engines_a_pod, 2))) if fullest else server.replicas


def _hardware(server: WatchedServer) -> Hardware | None:
    """The cards of one engine."""
    if not server.has_spec:
        return Hardware(server.gpu, server.gpu_count) if server.gpu else None
    [declared] = servers_from_json([server.declared])
    # A diff takes the part of a card from its own file.
    is_known = server.card and not declared.gpu_part
    return Hardware(server.card, declared.ranks // declared.parallelism.data) if is_known else None
