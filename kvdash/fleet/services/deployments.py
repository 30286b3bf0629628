"""What people ask of deployments."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from kvdash.accounts.changed_fields import describe_edit
from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.fleet.deployment_request import DeploymentRequest, draft
from kvdash.fleet.models import Deployment, Event, Host
from kvdash.fleet.models.deployments import ENGINE_FIELDS
from kvdash.fleet.services import rollouts, unschedulable
from kvdash.fleet.services.changes import end, fleet_change, record_event, update_state
from kvdash.fleet.services.scheduler import ReplicaScheduler
from kvdash.web.validation import save_valid
from kvdash_inference.errors import InputError


def deploy(caller: Caller, request: DeploymentRequest) -> Deployment:
    deployment = draft(request)
    deployment.created_by = caller.name
    with fleet_change():
        launch(caller, deployment, "deployed")
    return deployment


def launch(caller: Caller, deployment: Deployment, action: str) -> None:
    """Call it inside a `fleet_change`."""
    if Deployment.objects.filter(name=deployment.name, wanted=True).exists():
        message = f"A deployment is named {deployment.name} already. Stop it, or choose another."
        raise InputError(message, field="name")
    save_valid(deployment)
    record(caller, action, deployment, deployment.model)
    ReplicaScheduler(deployment).place()


def change(caller: Caller, deployment: Deployment, **changes: Any) -> None:
    """Sets fields of its `DeploymentRequest`. `settings` are merged, and None unsets one.

    A change that no host could take is refused here, and nothing is stopped.
    """
    while True:
        deployment.refresh_from_db()
        read_spec = deployment.spec
        settings = deployment.settings | changes.get("settings", {})
        request = replace(DeploymentRequest.of(deployment), **changes | {"settings": settings})
        spec = draft(request, deployment).spec
        with fleet_change():
            deployment.refresh_from_db()
            # If another change came first, this one is worked out again on top of it.
            if deployment.spec == read_spec:
                return _apply(caller, deployment, spec)


@fleet_change()
def cancel_change(caller: Caller, deployment: Deployment) -> None:
    deployment.refresh_from_db()
    if deployment.previous_spec:
        _drop_change(caller, deployment)
        update_state(deployment)
        ReplicaScheduler(deployment).place()


@fleet_change()
def dismiss_change_error(caller: Caller, deployment: Deployment) -> None:
    """Its warning and its event remain."""
    deployment.refresh_from_db()
    if deployment.change_error:
        deployment.change_error = ""
        record(caller, "dismissed the rollback of", deployment)
        update_state(deployment)


@fleet_change()
def stop(caller: Caller, deployment: Deployment) -> None:
    deployment.refresh_from_db()
    if deployment.previous_spec:
        _drop_change(caller, deployment)
    if deployment.wanted:
        record(caller, "stopped", deployment)
        deployment.placement = []
        end(deployment, Deployment.State.STOPPED, f"Stopped by {caller.name}.")


@fleet_change()
def start_again(caller: Caller, deployment: Deployment) -> None:
    deployment.refresh_from_db()
    if deployment.wanted:
        return
    deployment.wanted = True
    deployment.started_at = deployment.max_model_len = deployment.last_check = None
    deployment.message = deployment.log_tail = ""
    if deployment.device_kind == "cpu":
        deployment.device_kind = ""  # A GPU may have come since.
    launch(caller, deployment, "started")
    update_state(deployment)


@fleet_change()
def delete(caller: Caller, deployment: Deployment) -> None:
    """Its checks and warnings remain."""
    deployment.refresh_from_db()
    if deployment.wanted or deployment.replicas.filter(host__in=Host.objects.reporting()).exists():
        advice = "Stop it, and wait for its requests to finish."
        raise InputError(f"{deployment} still has an engine. {advice}")
    record(caller, "deleted", deployment)
    deployment.delete()


def _apply(caller: Caller, deployment: Deployment, spec: Mapping[str, Any]) -> None:
    changed = {name: value for name, value in spec.items() if value != deployment.spec[name]}
    if not changed:
        return
    before = copy(deployment)
    deployment.change_error = ""
    if changed.keys().isdisjoint(ENGINE_FIELDS):
        deployment.take(changed)
        if deployment.previous_spec:
            # No start depends on it, so it outlasts a rollback.
            deployment.previous_spec |= changed
    elif deployment.wanted:
        rollouts.begin(deployment, spec)
        if rejections := ReplicaScheduler(deployment).lasting_rejections():
            raise InputError(f"Nothing was changed. {unschedulable.describe(rejections)}")
    else:
        rollouts.begin(deployment, spec)
        deployment.state = Deployment.State.STOPPED
        deployment.message = f"Changed by {caller.name}, and not started since."
        deployment.last_check, deployment.max_model_len, deployment.placement = None, None, []
    description = describe_edit(before, deployment)
    action = "scaled" if changed.keys() == {"replica_count"} else "changed"
    record(caller, action, deployment, description)
    record_event(deployment, Event.Kind.CHANGED, f"{caller.name} changed {description}.")
    update_state(deployment)
    if deployment.wanted:
        ReplicaScheduler(deployment).place()


def _drop_change(caller: Caller, deployment: Deployment) -> None:
    description = deployment.pending_change
    rollouts.restore(deployment)
    record(caller, "rolled back", deployment, description)
    message = f"{caller.name} cancelled the change ({description})."
    record_event(deployment, Event.Kind.ROLLED_BACK, message)
