"""Asks a source for its pods, and the pods for their metrics. Nothing is stored here."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from kvdash.fleet.discovery.observed import ObservedPod, ObservedService, observe
from kvdash.fleet.discovery.pods import FoundPod, PodStatus
from kvdash.fleet.discovery.prometheus.listing import ScrapedPod, list_targets
from kvdash.fleet.models import DiscoverySource
from kvdash.fleet.watching.scraping import ScrapeTarget, scrape_all
from kvdash_inference.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceRound:
    pods: list[FoundPod]
    services: dict[str, ObservedService]
    """By their keys."""
    problem: str
    """Why the source gave no list. Then `pods` is its last one."""


def look_at(source: DiscoverySource) -> SourceRound:
    servers = {each.source_key: each for each in source.servers.only("source", "source_key", "api_key", "pods")}
    before = {(key, pod.id): pod for key, server in servers.items() for pod in server.pod_statuses}
    pods, scraped, problem = source.pods, list[ScrapedPod](), ""
    try:
        if source.kind == source.Kind.PROMETHEUS:
            scraped = list_targets(source)
            pods = [pod for pod, _ in scraped]
        else:
            # The client takes most of a second to import, which only its users should wait for.
            from kvdash.fleet.discovery.kubernetes.listing import list_pods

            pods = list_pods(source)
    except Exception as error:
        problem = problem_of(source, error)
    if source.kind == source.Kind.KUBERNETES:
        # An address of an old list may be another pod's by now, so it gets no key.
        keys = {} if problem else {key: server.api_key for key, server in servers.items()}
        scraped = _scrape([pod for pod in pods if pod.service], keys, before)
    observed: dict[str, list[ObservedPod]] = defaultdict(list)
    for pod, answer in scraped:
        observed[str(pod.key)].append(observe(pod, answer, before.get((str(pod.key), pod.id)), time.time()))
    return SourceRound(pods, {key: ObservedService(each) for key, each in observed.items()}, problem)


def problem_of(source: DiscoverySource, error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    logger.error("The source %s could not be read", source, exc_info=error)
    return f"kvdash failed on it with {type(error).__name__}. Its log has the details."


def _scrape(
    pods: list[FoundPod], api_keys: Mapping[str, str], before: Mapping[tuple[str, str], PodStatus]
) -> list[ScrapedPod]:
    def target(pod: FoundPod) -> ScrapeTarget:
        status = before.get((str(pod.key), pod.id))
        return ScrapeTarget(pod.url, api_keys.get(str(pod.key), ""), describe=not (status and status.described))

    answers = iter(scrape_all([target(pod) for pod in pods if pod.url]))
    return [(pod, next(answers) if pod.url else InputError("It has no address yet.")) for pod in pods]
