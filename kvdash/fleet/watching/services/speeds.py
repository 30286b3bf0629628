"""What a watched server's steady traffic saw corrects the predicted speed of its set-up."""

import logging
import random
from datetime import UTC, datetime, timedelta
from math import isclose

from kvdash.fleet.history.steady import SteadyLoad, steady_loads
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.measured_speed import calibrate_server
from kvdash.fleet.workloads import WorkloadKey
from kvdash.planning.services.speeds import save_speeds
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import SpeedMeasurement
from kvdash_inference.advice.promise import load_of
from kvdash_inference.errors import InputError
from kvdash_inference.metrics.request_stats import RequestStats
from kvdash_inference.speed.calibration import Observation

SOURCE = SpeedMeasurement.Source.WATCHED_SERVER
SERVERS_A_ROUND = 50
REPEAT_AFTER = timedelta(days=1)
_ALIKE_WITHIN = 0.25

logger = logging.getLogger(__name__)


def measure_speeds(now_s: float) -> None:
    """Loads like one that was stored lately are passed over, so that the stored ones cover a day's range."""
    steady, due = steady_loads(now_s), []
    since = datetime.fromtimestamp(now_s, UTC) - REPEAT_AFTER
    recent = SpeedMeasurement.objects.filter(source=SOURCE, saved_at__gt=since)
    for server in WatchedServer.objects.filter(pk__in=[key.id for key in steady if key.kind == "server"]):
        load = steady[WorkloadKey("server", server.pk)]
        observed = _observation(load.stats) if _is_unchanged(server, load) else None
        if observed and not any(_is_alike(observed, each.observed) for each in recent.filter(origin=server.name)):
            due.append((server, observed))
    # At random, or servers that can never be measured would keep the others from their turn.
    for server, observed in random.sample(due, min(len(due), SERVERS_A_ROUND)):
        try:
            save_speeds(calibrate_server(server, observed, StoredLookup()), SOURCE, server.name)
        except InputError as error:
            logger.debug("The speed of %s corrects no prediction. %s", server, error)


def _is_unchanged(server: WatchedServer, load: SteadyLoad) -> bool:
    """Whether the pods that it has now are those that served the load."""
    rollouts_since = server.rollouts.exclude(finished_at__lt=datetime.fromtimestamp(load.since_s, UTC))
    return server.replicas == load.replicas and not rollouts_since.exists()


def _observation(stats: RequestStats) -> Observation | None:
    if not (stats.ttft_ms and stats.tpot_ms and stats.request_rate and stats.has_lengths):
        return None
    return Observation(load_of(stats, stats.request_rate), stats.ttft_ms.mean, stats.tpot_ms.mean)


def _is_alike(one: Observation, other: Observation) -> bool:
    figures = [
        (each.load.request_rate or 0, each.load.input_len, each.load.output_len, each.tpot_ms) for each in (one, other)
    ]
    return all(isclose(*pair, rel_tol=_ALIKE_WITHIN) for pair in zip(*figures, strict=True))
