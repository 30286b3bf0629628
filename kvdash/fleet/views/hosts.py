from collections import Counter

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.devices import HostDevice
from kvdash.fleet.models import Host
from kvdash.fleet.services import hosts as services
from kvdash.web.figures import badge, size
from kvdash.web.listing import Column, Listing
from kvdash_inference.errors import InputError


def describe_devices(host: Host) -> str:
    counts = Counter(each.device.name for each in host.offered_devices)
    kinds = ("CPU" if name == "cpu" else f"{count} × {name}" for name, count in counts.items())
    return ", ".join(kinds)


def main_devices(host: Host) -> list[HostDevice]:
    """The GPUs, or the CPU where it has none."""
    return [each for each in host.offered_devices if not (host.gpu_count and each.device.is_cpu)]


def shares(host: Host, devices: list[HostDevice]) -> dict[str, object]:
    """The memory of some devices together, and the widths of its bar."""
    total_bytes = sum(each.device.memory_bytes for each in devices)
    claimed_bytes = sum(host.claimed[each.id] for each in devices)
    others_bytes = sum(each.others_bytes for each in devices)
    return {
        "total_bytes": total_bytes,
        "claimed_bytes": claimed_bytes,
        "others_bytes": others_bytes,
        "free_bytes": sum(each.free_bytes(host.claimed) for each in devices if not each.lost),
        "claimed_share": claimed_bytes / (total_bytes or 1),
        "others_share": others_bytes / (total_bytes or 1),
    }


HOSTS = Listing(
    "hosts",
    [
        Column("Name", "name", link=Host.get_absolute_url),
        Column("State", lambda host: host.state, show=badge),
        Column("Devices", describe_devices),
        Column("GPUs", "gpu_count", numeric=True),
        Column(
            "Free",
            lambda host: shares(host, main_devices(host))["free_bytes"],
            show=size,
            numeric=True,
        ),
        Column("Replicas", lambda host: len(host.replicas.all()), numeric=True),
        Column("Address", "address"),
        Column("Last report", "reported_at"),
    ],
    search=["problem"],
    order="name",
)


def index(request: UserRequest) -> HttpResponse:
    return HOSTS.respond(request, Host.objects.with_claims(), "fleet/hosts.html")


def detail(request: UserRequest, host_id: int) -> HttpResponse:
    host = get_object_or_404(Host, pk=host_id)
    replicas = host.replicas.select_related("deployment").defer("deployment__shape")
    context = {
        "host": host,
        "neighbours": host.neighbours.order_by("name").values_list("name", flat=True),
        "devices": [(each, shares(host, [each])) for each in host.devices],
        "replicas": replicas.order_by("pk"),
    }
    return render(request, "fleet/host.html", context)


@require_POST
def drain(request: UserRequest, host_id: int) -> HttpResponse:
    host = get_object_or_404(Host, pk=host_id)
    services.set_draining(request.caller, host, "resume" not in request.POST)
    return redirect(host)


@require_POST
@requires(Role.ADMIN)
def remove(request: UserRequest, host_id: int) -> HttpResponse:
    host = get_object_or_404(Host, pk=host_id)
    try:
        services.remove(request.caller, host)
    except InputError as error:
        messages.error(request, str(error))
        return redirect(host)
    return redirect("fleet:hosts")
