"""Every family of /metrics. What cannot be read now has no sample, so that Prometheus shows a gap and not a zero."""

from collections.abc import Callable, Iterable, Iterator

from kvdash.fleet.exporting.text import family
from kvdash.fleet.history.readings import combine
from kvdash.fleet.history.services.sampling import Key, current_readings
from kvdash.fleet.models import Deployment, Host, Series, WatchedServer

SUBJECT = ("kind", "name")
DEVICE = ("host", "device", "gpu")

GAUGES = {
    "usage": ("cache_usage_ratio", "The share of the pool that running requests hold."),
    "cached_usage": ("cache_reusable_ratio", "The share of the pool that only keeps a reusable prefix."),
    "host_usage": ("host_tier_usage_ratio", "The share of the host tier that holds something."),
    "running": ("requests_running", "Requests that are running."),
    "waiting": ("requests_waiting", "Requests that are queued."),
}
COUNTERS = {
    "preemptions": "Requests paused for lack of blocks.",
    "prompt_tokens": "Prompt tokens that were looked up in the prefix cache.",
    "cached_tokens": "Prompt tokens reused from either tier.",
    "host_cached_tokens": "Prompt tokens reused from the host tier.",
}

Source = Callable[[], Iterable[str]]
SOURCES: list[Source] = []


def exported(source: Source) -> Source:
    """Adds a function's families to /metrics."""
    SOURCES.append(source)
    return source


@exported
def subjects() -> Iterator[str]:
    deployments = Deployment.objects.served().filter(wanted=True).values_list("pk", "name")
    names: dict[Key, tuple[str, str]] = {(pk, None): ("deployment", name) for pk, name in deployments}
    names |= {(None, pk): ("server", name) for pk, name in WatchedServer.objects.values_list("pk", "name")}
    readings = {key: combine(engines) for key, engines in current_readings().items() if key in names}
    up = ((name, key in readings) for key, name in names.items())
    yield family("up", "Whether a deployment or watched server reports.", SUBJECT, up)
    for figure, (name, description) in GAUGES.items():
        yield family(name, description, SUBJECT, ((names[key], getattr(one, figure)) for key, one in readings.items()))
    series = Series.objects.values_list("deployment", "server", "totals")
    totals = {names[deployment, server]: total for deployment, server, total in series if (deployment, server) in names}
    for name, description in COUNTERS.items():
        rows = ((subject, total.get(name)) for subject, total in totals.items())
        yield family(name, description, SUBJECT, rows, counts=True)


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
