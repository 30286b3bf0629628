from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Router, Status
from ninja.pagination import paginate

from kvdash.accounts.access import UserRequest
from kvdash.fleet.api.deployment_schemas import DeploymentIn, DeploymentOut, DeploymentPatch, DeploymentRowOut, EventOut
from kvdash.fleet.deployment_request import DeploymentRequest
from kvdash.fleet.models import Deployment, Event
from kvdash.fleet.services import deployments as services
from kvdash.fleet.services.traces import replay_traffic

router = Router(tags=["Deployments"])


@router.post("/deployments", response={201: DeploymentOut})
def deploy(request: UserRequest, body: DeploymentIn) -> Status[Deployment]:
    """Places a model and starts its engines. Read it until `state` is no longer `starting`."""
    asked = DeploymentRequest(**body.model_dump(exclude_none=True))
    return Status(201, _read(services.deploy(request.caller, asked).pk))


@router.get("/deployments", response=list[DeploymentRowOut])
@paginate
def list_deployments(
    request: UserRequest,
    state: Deployment.State | None = None,
) -> QuerySet[Deployment]:
    """Newest first, stopped ones too."""
    deployments = Deployment.objects.served().listed().order_by("-id")
    return deployments.filter(state=state) if state else deployments


@router.get("/deployments/{int:deployment_id}", response=DeploymentOut)
def get_deployment(request: UserRequest, deployment_id: int) -> Deployment:
    """One deployment, with its measured check."""
    return _read(deployment_id)


@router.patch("/deployments/{int:deployment_id}", response=DeploymentOut)
def change_deployment(request: UserRequest, deployment_id: int, body: DeploymentPatch) -> Deployment:
    """Scales or changes it.

    Read it until `is_changing` is false; `change_error` then tells of a rollback.
    """
    services.change(request.caller, _read(deployment_id), **body.model_dump(exclude_unset=True))
    return _read(deployment_id)


@router.post("/deployments/{int:deployment_id}/rollback", response=DeploymentOut)
def cancel_deployment_change(request: UserRequest, deployment_id: int) -> Deployment:
    """Cancels a change that is still under way."""
    services.cancel_change(request.caller, _read(deployment_id))
    return _read(deployment_id)


@router.delete("/deployments/{int:deployment_id}", response=DeploymentOut)
def stop_deployment(request: UserRequest, deployment_id: int) -> Deployment:
    """Stops it. Requests in flight finish, and the record remains."""
    services.stop(request.caller, _read(deployment_id))
    return _read(deployment_id)


@router.post("/deployments/{int:deployment_id}/start", response=DeploymentOut)
def start_deployment(request: UserRequest, deployment_id: int) -> Deployment:
    """Starts one that was stopped or refused, or that failed for good."""
    services.start_again(request.caller, _read(deployment_id))
    return _read(deployment_id)


@router.post("/deployments/{int:deployment_id}/replays", response={202: dict[str, Any]})
def replay_deployment(request: UserRequest, deployment_id: int) -> Status[dict[str, Any]]:
    """Queues a replay of the traffic that it has recorded.

    Poll `/replays/ID` until it is `done`.
    """
    return Status(202, replay_traffic(request.caller, _read(deployment_id)).to_json())


@router.get("/deployments/{int:deployment_id}/events", response=list[EventOut])
@paginate
def list_events(request: UserRequest, deployment_id: int) -> QuerySet[Event]:
    """Placements, starts, changes, clamps, restarts and stops, newest first."""
    return _read(deployment_id).events.all()


def _read(deployment_id: int) -> Deployment:
    return get_object_or_404(Deployment.objects.served().with_replicas(), pk=deployment_id)
