"""The servers that a Prometheus scrapes now, with what it last read from each."""

import time
from collections.abc import Iterator
from dataclasses import replace

from kvdash.fleet.discovery.pods import FoundPod, demand_few
from kvdash.fleet.discovery.prometheus.queries import engine_series, query, selected
from kvdash.fleet.discovery.prometheus.targets import by_target, pod_of, scrapes_of
from kvdash.fleet.models import DiscoverySource
from kvdash.fleet.watching.scraping import Scrape
from kvdash_inference.errors import InputError

ScrapedPod = tuple[FoundPod, Scrape | InputError]

_NO_METRICS = "Prometheus has no figures of its cache."


def list_targets(source: DiscoverySource) -> list[ScrapedPod]:
    """Prometheus does not know a target's age, so that counts from when it was first listed."""
    known = {pod.id: pod for pod in source.pods}
    scraped: dict[str, ScrapedPod] = {}
    for target, series in demand_few(list(by_target(query(source, engine_series(source))).items())):
        _, scrape = next(scrapes_of(series), (0, InputError(_NO_METRICS)))
        scraped[target] = pod_of(series, source.group_by), scrape
    listed = [*scraped.values(), *_silent(source, {pod.id: pod for pod, _ in scraped.values()}, known)]
    if not listed and not query(source, "count(up)"):
        raise InputError("It answers, but has scraped no target at all lately.")
    deleted, now_s = _deleted_pods(source), time.time()

    def as_it_is_now(pod: FoundPod) -> FoundPod:
        before = known.get(pod.id, replace(pod, created_s=now_s))
        # Its target outlasts the pod, and so the series that told of its deletion. A StatefulSet reuses names.
        is_stopping = (pod.namespace, pod.name) in deleted or (before.is_stopping and bool(pod.revision))
        return replace(pod, created_s=before.created_s, is_stopping=is_stopping)

    return [(as_it_is_now(pod), scrape) for pod, scrape in listed]


def _deleted_pods(source: DiscoverySource) -> set[tuple[str, str]]:
    """By namespace and name. Only kube-state-metrics tells them from pods that have failed."""
    deleted = (each.metric for each in query(source, "kube_pod_deletion_timestamp"))
    return {(labels.get("namespace", ""), labels.get("pod", "")) for labels in deleted}


def _silent(source: DiscoverySource, scraped: dict[str, FoundPod], known: dict[str, FoundPod]) -> Iterator[ScrapedPod]:
    """A target that fails loses all its series but `up`. That tells it from one that is gone."""
    services = {str(pod.key) for pod in scraped.values()} | set(source.servers.values_list("source_key", flat=True))
    pod_names = {(pod.namespace, pod.name) for pod in scraped.values()}
    # A selector may name a label that `up` lacks, such as the model's.
    failing = {target: known[target] for target in by_target(query(source, "up == 0")) if target in known}
    starting = by_target(query(source, f"up{selected(source)} == 0"))
    for pod in ({target: pod_of(series, source.group_by) for target, series in starting.items()} | failing).values():
        # Another port of a pod that reports is a sidecar's.
        if str(pod.key) in services and (pod.namespace, pod.name) not in pod_names:
            yield pod, InputError("Prometheus cannot scrape it.")
