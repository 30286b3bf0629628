from datetime import datetime
from typing import Annotated, Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.pagination import paginate
from pydantic import AliasPath, BaseModel, ConfigDict, StrictInt

from kvdash.accounts.access import Request
from kvdash.fleet.models import Deployment, Event
from kvdash.fleet.services import deployments as services
from kvdash.fleet.services.traces import replay_traffic
from kvdash.planning.api.checks import CheckOut
from kvdash.web.json_body import Body, example

router = Router(tags=["Deployments"])

HostReference = str | Annotated[StrictInt, Field(ge=1, lt=2**63)] | None


class DeploymentIn(Body):
    model_config = example(
        {"name": "smol", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "settings": {"max_model_len": 4096}}
    )

    name: str = Field(description="What clients of `/v1` give as `model`.")
    model: str | dict[str, Any] = Field(description="A profile, a Hub id or a folder; with `random_weights`, a config.")
    settings: dict[str, Any] | None = Field(None, description="As in a check.")
    host: HostReference = Field(None, description="A host's name or id. By default any host where it fits.")
    devices: StrictInt | str | list[str | StrictInt] | None = Field(
        None, description='How many, or which: `[0, 1]`, UUIDs, or `["cpu"]`.'
    )
    replicas: int = 1
    share_prefix_cache: bool = Field(False, description="Lets one user's requests hit another's prefixes.")
    record_trace: bool = Field(False, description="Keeps lengths and salted block hashes on the host, for replay.")
    random_weights: bool = Field(False, description="Downloads no weights. The engine then takes token ids only.")


class ScaleIn(Body):
    replicas: int


class ReplicaOut(BaseModel):
    # Not a `Schema`, whose way of reading each field costs too much for a list of thousands.
    model_config = ConfigDict(from_attributes=True)

    id: int
    host: str = Field(validation_alias=AliasPath("host", "name"))
    devices: list[str] = Field(validation_alias="device_ids")
    state: str = Field(
        validation_alias="shown_state", description="`waiting`, `starting`, `running`, `stopping` or `stale`."
    )
    claims: dict[str, int] = Field(description="The bytes set aside for it, by device.")
    pid: int | None
    progress: dict[str, Any] | None
    occupancy: dict[str, Any] | None
    started_at: datetime | None
    restarts: int
    retry_at: datetime | None


class RejectionOut(Schema):
    host: str
    reason: str


class DeploymentRowOut(Schema):
    id: int
    name: str
    model: str
    revision: str
    settings: dict[str, Any]
    state: Deployment.State
    is_stale: bool = Field(description="Its hosts have gone silent, so `state` is what was last heard.")
    message: str
    max_model_len: int | None = Field(description="As granted.")
    replica_count: int
    share_prefix_cache: bool
    created_by: str
    created_at: datetime


class DeploymentOut(DeploymentRowOut):
    check: CheckOut | None = Field(description="What the last start measured, or the refusal.")  # type: ignore[valid-type]
    replicas: list[ReplicaOut]
    placement: list[RejectionOut] = Field(description="Why each host cannot take a replica that has no place.")
    log_tail: str = Field(description="The last lines of the last engine that failed.")

    @staticmethod
    def resolve_check(deployment: Deployment) -> dict[str, Any] | None:
        return deployment.last_check.to_json() if deployment.last_check else None


class EventOut(Schema):
    id: int
    kind: Event.Kind
    message: str
    created_at: datetime


@router.post("/deployments", response={201: DeploymentOut})
def deploy(request: Request, body: DeploymentIn) -> Status[Deployment]:
    """Places a model and starts its engines. Read it until `state` is no longer `starting`."""
    order = services.DeploymentRequest(**body.model_dump(exclude_none=True))
    return Status(201, _read(services.deploy(request.caller, order).pk))


@router.get("/deployments", response=list[DeploymentRowOut])
@paginate
def list_deployments(request: Request, state: Deployment.State | None = None) -> QuerySet[Deployment]:
    """Newest first, stopped ones too."""
    deployments = Deployment.objects.served().listed().order_by("-id")
    return deployments.filter(state=state) if state else deployments


@router.get("/deployments/{int:deployment_id}", response=DeploymentOut)
def get_deployment(request: Request, deployment_id: int) -> Deployment:
    """One deployment, with its measured check."""
    return _read(deployment_id)


@router.patch("/deployments/{int:deployment_id}", response=DeploymentOut)
def scale_deployment(request: Request, deployment_id: int, body: ScaleIn) -> Deployment:
    """Changes the number of replicas."""
    services.scale(request.caller, _read(deployment_id), body.replicas)
    return _read(deployment_id)


@router.delete("/deployments/{int:deployment_id}", response=DeploymentOut)
def stop_deployment(request: Request, deployment_id: int) -> Deployment:
    """Stops it. Requests in flight finish, and the record remains."""
    services.stop(request.caller, _read(deployment_id))
    return _read(deployment_id)


@router.post("/deployments/{int:deployment_id}/start", response=DeploymentOut)
def start_deployment(request: Request, deployment_id: int) -> Deployment:
    """Starts one that was stopped or refused, or that failed for good."""
    services.start_again(request.caller, _read(deployment_id))
    return _read(deployment_id)


@router.post("/deployments/{int:deployment_id}/replays", response={202: dict[str, Any]})
def replay_deployment(request: Request, deployment_id: int) -> Status[dict[str, Any]]:
    """Queues a replay of the traffic that it has recorded. Poll `/replays/ID` until it is `done`."""
    return Status(202, replay_traffic(request.caller, _read(deployment_id)).to_json())


@router.get("/deployments/{int:deployment_id}/events", response=list[EventOut])
@paginate
def list_events(request: Request, deployment_id: int) -> QuerySet[Event]:
    """Placements, starts, clamps, restarts and stops, newest first."""
    return _read(deployment_id).events.all()


def _read(deployment_id: int) -> Deployment:
    return get_object_or_404(Deployment.objects.served().with_replicas(), pk=deployment_id)
