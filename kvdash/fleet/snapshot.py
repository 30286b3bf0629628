"""The fleet's part of what a websocket client is told when it connects."""

from typing import Any

from kvdash.fleet.models import Deployment, Host, Replica
from kvdash.fleet.occupancy import with_shares
from kvdash.live.snapshot import snapshot_part
from kvdash.planning.models import StoredWarning

RECENT_WARNINGS = 20


@snapshot_part("deployments")
def deployments() -> list[dict[str, Any]]:
    wanted = Deployment.objects.served().filter(wanted=True).defer("shape", "config")
    return [deployment.to_frame() for deployment in wanted.order_by("name")]


@snapshot_part("occupancy")
def occupancy() -> list[dict[str, Any]]:
    serving = Replica.objects.filter(
        wanted=True,
        state=Replica.State.RUNNING,
        deployment__is_verification=False,
    )
    fresh = serving.filter(host__in=Host.objects.reporting(), occupancy__isnull=False)
    rows: Any = fresh.values_list("deployment__name", "deployment_id", "pk", "occupancy")
    return [
        {"name": name, "deployment": owner, "replica": pk, **with_shares(sample)} for name, owner, pk, sample in rows
    ]


@snapshot_part("warnings")
def warnings() -> list[dict[str, Any]]:
    recent = StoredWarning.objects.order_by("-id")[:RECENT_WARNINGS]
    return [warning.to_json() for warning in recent]
