"""From series to the targets that they were scraped from, each in its service."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from kvdash.fleet.discovery.pods import FoundPod
from kvdash.fleet.discovery.prometheus.queries import TimeSeries
from kvdash.fleet.watching.metrics_page import MAX_VALUE
from kvdash.fleet.watching.scraping import Scrape, read_families
from kvdash_inference.errors import InputError
from kvdash_inference.metrics import facts
from kvdash_inference.metrics.exposition import Exposition, MetricSample

Labels = Mapping[str, str]

_POD_LABELS = ("pod", "kubernetes_pod_name")
_NAMESPACE_LABELS = ("namespace", "kubernetes_namespace")
# A pod is named after its controller. Kubernetes makes hashes and random suffixes from these characters.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_POD_NAME = re.compile(rf"(?P<service>.+?)(-(?P<revision>{_RANDOM}{{6,10}})-{_RANDOM}{{5}}|-{_RANDOM}{{5}}|-\d+)?")
_FAMILY = re.compile(r"(?:ray_)?([a-z]+)[:_](.*)")


def target_id(labels: Labels) -> str:
    parts = (labels.get(name, "") for name in (*_NAMESPACE_LABELS, *_POD_LABELS, "instance"))
    return _text("/".join(filter(None, parts)))


def by_target(series: Iterable[TimeSeries]) -> dict[str, list[TimeSeries]]:
    """A target that two jobs scrape counts once."""
    jobs: dict[str, dict[str, list[TimeSeries]]] = defaultdict(lambda: defaultdict(list))
    for each in series:
        jobs[target_id(each.metric)][each.metric.get("job", "")].append(each)
    return {target: by_job[min(by_job)] for target, by_job in jobs.items()}


def pod_of(series: Sequence[TimeSeries], group_by: str) -> FoundPod:
    """Pods are grouped by their names, and other targets by their job and model."""
    labels = min((each.metric for each in series), key=lambda each: each.get("model_name") or "\uffff")
    pod_label, namespace_label = _first(labels, _POD_LABELS), _first(labels, _NAMESPACE_LABELS) or "job"
    named = _POD_NAME.fullmatch(_text(labels[pod_label])) if pod_label else None
    if group_by in labels:
        service, matcher = labels[group_by], _matcher(group_by, labels[group_by])
    elif named:
        service, matcher = named["service"], _matcher(pod_label, named["service"], "(-.*)?")
    elif model := labels.get("model_name"):
        # Some families have no such label.
        service, matcher = model, _matcher("model_name", model, "|")
    else:
        service, matcher = labels.get("job", ""), ""
    namespace = labels.get(namespace_label, "")
    return FoundPod(
        id=target_id(labels),
        name=_text(labels.get(pod_label or "instance")),
        namespace=_text(namespace),
        service=_text(service) or "unnamed",
        revision=(named and named["revision"]) or "",
        matchers=",".join(filter(None, [_matcher(namespace_label, namespace), matcher])),
    )


def scrapes_of(series: Sequence[TimeSeries]) -> Iterator[tuple[float, Scrape | InputError]]:
    """One target's at each time, read as its own page would be."""
    pages: dict[float, dict[tuple[str, str], list[MetricSample]]] = defaultdict(lambda: defaultdict(list))
    for each in series:
        if family := _FAMILY.fullmatch(each.metric.get("__name__", "")):
            for time_s, text in each.points:
                if 0 <= (value := float(text)) < MAX_VALUE:
                    pages[time_s][family[1], family[2]].append(MetricSample(each.metric, value))
    for time_s, page in pages.items():
        try:
            yield time_s, read_families(partial(_families, page))
        except InputError as error:
            yield time_s, error


def _families(page: Mapping[tuple[str, str], list[MetricSample]], prefix: str, names: Iterable[str]) -> Exposition:
    """The query has asked for no other names."""
    return Exposition({name: samples for (own, name), samples in page.items() if own == prefix})


def _first(labels: Labels, names: Sequence[str]) -> str:
    return next((name for name in names if name in labels), "")


def _matcher(label: str, value: str, pattern_after: str = "") -> str:
    return f"{label}=~{json.dumps(re.escape(value) + pattern_after, ensure_ascii=False)}"


def _text(value: object) -> str:
    return facts.text(value) or ""
