"""The first page.

It shows what needs attention first, and costs the same queries for any size of fleet.
"""

from collections import Counter

from django.db.models import Case, Exists, OuterRef, Q, When
from django.http import HttpResponse
from django.shortcuts import render

from kvdash.accounts.access import UserRequest
from kvdash.fleet.models import Deployment, Host, Replica
from kvdash.fleet.views.hosts import describe_devices, main_devices, shares
from kvdash.planning.models import StoredWarning

SHOWN_ROWS = 12
RECENT_WARNINGS = 4
_WORST_FIRST = ("broken", "silent", "draining", "stopped", "online")


def overview(request: UserRequest) -> HttpResponse:
    warnings = StoredWarning.objects.order_by("-id")[:RECENT_WARNINGS]
    context = _hosts() | _deployments() | {"warnings": warnings}
    return render(request, "fleet/overview.html", context)


def _hosts() -> dict[str, object]:
    hosts = list(Host.objects.defer("reported_devices", "folders").order_by("name"))
    states = {host.pk: host.state for host in hosts}
    worst = sorted(states, key=lambda pk: _WORST_FIRST.index(states[pk]))[:SHOWN_ROWS]
    shown = Host.objects.with_claims().in_bulk(worst)
    return {
        "host_count": len(hosts),
        "host_states": Counter(states.values()).most_common(),
        "online_count": sum(state == "online" for state in states.values()),
        "gpu_count": sum(host.gpu_count for host in hosts if states[host.pk] == "online"),
        "hosts": [_host_row(shown[pk]) for pk in worst if pk in shown],
    }


def _host_row(host: Host) -> tuple[Host, str, dict[str, object]]:
    return host, describe_devices(host), shares(host, main_devices(host))


def _deployments() -> dict[str, object]:
    heard = Replica.objects.filter(deployment=OuterRef("pk"), host__in=Host.objects.reporting())
    is_well = Q(Exists(heard), state=Deployment.State.RUNNING)
    wanted = Deployment.objects.served().filter(wanted=True)
    is_quiet = Case(When(is_well, message="", change_error="", then=1), default=0)
    worst_first = wanted.listed().order_by(is_quiet, "name")
    is_clamped = Q(last_check__verdict="clamped")
    return {
        "deployment_count": wanted.count(),
        "running_count": wanted.filter(is_well).count(),
        "deployments": worst_first.annotate(is_clamped=is_clamped)[:SHOWN_ROWS],
    }
