from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate
from pydantic import BaseModel

from kvdash.accounts.access import UserRequest, requires
from kvdash.accounts.roles import Role
from kvdash.fleet.devices import HostDevice
from kvdash.fleet.models import Host
from kvdash.fleet.services import hosts as services
from kvdash.web.json_body import Body

router = Router(tags=["Hosts"])


class DrainIn(Body):
    is_draining: bool


class DeviceOut(BaseModel):
    id: str = Field(description="A GPU's or MIG slice's UUID, or `cpu`.")
    index: int | None
    name: str
    memory_bytes: int
    claimed_bytes: int = Field(description="Set aside for deployments.")
    others_bytes: int = Field(description="Held by other processes.")
    capability: list[int] | None
    utilization_percent: float | None
    lost: bool


class HostOut(Schema):
    id: int
    name: str
    state: str = Field(description="`online`, `draining`, `broken`, `silent` or `stopped`.")
    problem: str
    is_draining: bool
    address: str
    reported_at: datetime
    devices: list[DeviceOut]

    @staticmethod
    def resolve_devices(host: Host) -> list[dict[str, Any]]:
        def fields_of(each: HostDevice) -> dict[str, Any]:
            return vars(each.device) | vars(each) | {"claimed_bytes": host.claimed[each.id]}

        return [fields_of(each) for each in host.offered_devices]


@router.get("/hosts", response=list[HostOut])
@paginate
def list_hosts(request: UserRequest) -> QuerySet[Host]:
    """Every machine whose worker has registered, by name."""
    return Host.objects.with_claims().order_by("name")


@router.get("/hosts/{int:host_id}", response=HostOut)
def get_host(request: UserRequest, host_id: int) -> Host:
    """One host, as it last reported."""
    return get_object_or_404(Host, pk=host_id)


@router.patch("/hosts/{int:host_id}", response=HostOut)
def drain_host(request: UserRequest, host_id: int, body: DrainIn) -> Host:
    """Drains it: it takes nothing new, and each replica stops once its successor serves."""
    host = get_object_or_404(Host, pk=host_id)
    services.set_draining(request.caller, host, body.is_draining)
    return host


@router.delete("/hosts/{int:host_id}", response={204: None})
@requires(Role.ADMIN)
def remove_host(request: UserRequest, host_id: int) -> Status[None]:
    """Forgets a host that is stopped, silent or broken."""
    services.remove(request.caller, get_object_or_404(Host, pk=host_id))
    return Status(204, None)
