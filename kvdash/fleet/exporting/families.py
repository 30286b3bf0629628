"""Every family of /metrics. What cannot be read has no sample, so it shows as a gap, not zero."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from kvdash.fleet.exporting.text import family
from kvdash.fleet.history.queries import counter_totals
from kvdash.fleet.history.readings import combine
from kvdash.fleet.history.requests import request_stats
from kvdash.fleet.history.tiers import MINUTE_S
from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.workloads import read_workloads
from kvdash_inference.metrics.request_stats import RequestStats

WORKLOAD = ("kind", "name")
DEVICE = ("host", "device", "gpu")

GAUGES = {
    "usage": ("cache_usage_ratio", "The share of the pool that running requests hold."),
    "cached_usage": (
        "cache_reusable_ratio",
        "The share of the pool that only keeps a reusable prefix.",
    ),
    "host_usage": ("host_tier_usage_ratio", "The share of the host tier that holds something."),
    "running": ("requests_running", "Requests that are running."),
    "waiting": ("requests_waiting", "Requests that are queued."),
}
COUNTERS = {
    "preemptions": "Requests paused for lack of blocks.",
    "prompt_tokens": "Prompt tokens that were looked up in the prefix cache.",
    "cached_tokens": "Prompt tokens reused from either tier.",
    "host_cached_tokens": "Prompt tokens reused from the host tier.",
    "requests": "Requests that have finished.",
    "input_tokens": "Prompt tokens of finished requests.",
    "output_tokens": "Answer tokens of finished requests.",
}
LATENCIES = {
    "ttft_ms": ("ttft_seconds", "The time to the first token, over the last minute."),
    "tpot_ms": ("tpot_seconds", "The time for each further token, over the last minute."),
}

Source = Callable[[], Iterable[str]]
SOURCES: list[Source] = []


def exported(source: Source) -> Source:
    """Adds a function's families to /metrics."""
    SOURCES.append(source)
    return source


@exported
def workloads() -> Iterator[str]:
    labelled = {(each.kind.name, each.name): each for each in read_workloads()}
    up = ((labels, bool(each.readings)) for labels, each in labelled.items())
    yield family("up", "Whether a deployment or watched server reports.", WORKLOAD, up)

    wholes = {labels: combine(each.readings) for labels, each in labelled.items() if each.readings}
    for figure, (name, description) in GAUGES.items():
        rows = ((labels, getattr(whole, figure)) for labels, whole in wholes.items())
        yield family(name, description, WORKLOAD, rows)
    fullest = ((labels, each.fullest_usage) for labels, each in labelled.items())
    description = "The share in use of the fullest pool of any engine."
    yield family("cache_fullest_usage_ratio", description, WORKLOAD, fullest)

    totals = counter_totals()
    for name, description in COUNTERS.items():
        rows = ((labels, totals.get(each.key, {}).get(name)) for labels, each in labelled.items())
        yield family(name, description, WORKLOAD, rows, counts=True)

    minutes = request_stats(MINUTE_S, time.time())
    counted = {labels: minutes[each.key] for labels, each in labelled.items() if each.readings and each.key in minutes}
    yield from _requests(counted)


def _requests(minutes: Mapping[tuple[str, str], RequestStats]) -> Iterator[str]:
    rates = ((labels, minute.request_rate) for labels, minute in minutes.items())
    yield family("request_rate", "Requests that finish in a second, over the last minute.", WORKLOAD, rates)
    for figure, (name, description) in LATENCIES.items():
        rows = (
            ((*labels, statistic), round(time_ms / 1000, 6))
            for labels, minute in minutes.items()
            if (percentiles := getattr(minute, figure))
            for statistic, time_ms in percentiles._asdict().items()
        )
        yield family(name, description, (*WORKLOAD, "statistic"), rows)


@exported
def deployments() -> Iterator[str]:
    read = ("name", "state", "max_model_len", "last_check__asked_max_model_len", "clamped_from")
    rows = list(Deployment.objects.served().filter(wanted=True).with_clamp().values_list(*read))
    states = (((name, state), 1) for name, state, *_ in rows)
    yield family("deployment_state", "1 for the state that it is in.", ("name", "state"), states)
    granted = (([name], length) for name, _, length, _, _ in rows)
    yield family("deployment_granted_tokens", "The longest request that it takes.", ["name"], granted)
    asked = (([name], length) for name, _, _, length, _ in rows)
    yield family("deployment_asked_tokens", "The length that was asked for.", ["name"], asked)
    clamped = (([name], clamped_from is not None) for name, *_, clamped_from in rows)
    yield family("deployment_clamped", "Whether it runs with less than the asked length.", ["name"], clamped)


@exported
def hosts() -> Iterator[str]:
    present = list(Host.objects.filter(has_left=False).defer("folders"))
    up = (([host.name], not (host.is_silent or host.problem)) for host in present)
    yield family("host_up", "Whether its worker reports, and has its GPUs.", ["host"], up)
    devices = {
        (host.name, device.label, device.device.name): device
        for host in present
        if not host.is_silent
        for device in host.offered_devices
        if not device.lost
    }
    memory = ((name, one.device.memory_bytes) for name, one in devices.items())
    yield family("device_memory_bytes", "A device's memory.", DEVICE, memory)
    others = ((name, one.others_bytes) for name, one in devices.items())
    yield family("device_others_bytes", "What processes other than kvdash's engines hold.", DEVICE, others)
    busy = (
        (name, one.utilization_percent / 100) for name, one in devices.items() if one.utilization_percent is not None
    )
    yield family("device_utilization_ratio", "How busy a GPU is.", DEVICE, busy)
