"""A change of a deployment, from its start until its engines serve or it is rolled back.

Until then the deployment keeps the spec that last served, and the bytes that served it. So the way
back is open even after an old engine has stopped to make room. Call these inside a `fleet_change`.
"""

from collections.abc import Mapping
from typing import Any

from django.db.models import Max

from kvdash.fleet.models import Deployment, Event, Replica
from kvdash.fleet.models.deployments import DEVICE_FIELDS, ENGINE_FIELDS
from kvdash.fleet.services.changes import record_event, retire, update_state
from kvdash.planning.models import Check
from kvdash.planning.services.checks import store_warning
from kvdash_inference.capacity.result import Notice

ROLLED_BACK_CODE = "change_rolled_back"


def begin(deployment: Deployment, spec: Mapping[str, Any]) -> None:
    """Gives it a spec that takes new engines, which the scheduler then starts."""
    if deployment.wanted and deployment.started_at and not deployment.previous_spec:
        state = {"generation": deployment.generation, "device_kind": deployment.device_kind}
        deployment.previous_spec = deployment.spec | state
        if not deployment.is_changing:
            held = deployment.replicas.filter(wanted=True).values_list("host_id", "claims")
            deployment.reserved_claims = [list(each) for each in held]
    is_moved = any(spec[name] != deployment.spec[name] for name in DEVICE_FIELDS)
    if is_moved and deployment.device_kind == "cpu":
        deployment.device_kind = ""
    previous = deployment.previous_spec
    if previous and all(spec[name] == previous[name] for name in ENGINE_FIELDS):
        restore(deployment)  # Changed back, so the engines that still serve will do.
    else:
        newest = deployment.replicas.aggregate(newest=Max("generation", default=0))["newest"]
        deployment.generation = max(newest, deployment.generation) + 1
    deployment.take(spec)
    deployment.message = deployment.log_tail = ""
    _retire_unstarted(deployment)


def finish_if_served(deployment: Deployment) -> bool:
    """Ends the rollout once enough of its new engines serve, and says whether it did."""
    current = deployment.replicas.filter(generation=deployment.generation, wanted=True)
    serving = current.filter(state=Replica.State.RUNNING)
    if not deployment.is_changing or serving.count() < deployment.fewest_replicas:
        return False
    if deployment.previous_spec:
        record_event(deployment, Event.Kind.CHANGED, "The change is complete.")
    deployment.previous_spec = deployment.reserved_claims = None
    return True


def roll_back(deployment: Deployment, cause: str, *, refusal: Check | None = None) -> None:
    """For a change that cannot start.

    Nobody may be looking, so a warning is stored and streamed.
    """
    change = f"The change was {deployment.pending_change}."
    deployment.change_error = f"A change could not start, and was rolled back. {cause} {change}"
    restore(deployment)
    record_event(deployment, Event.Kind.ROLLED_BACK, deployment.change_error)
    notice = Notice(ROLLED_BACK_CODE, deployment.change_error)
    store_warning(deployment.name, notice, raised_by=refusal)
    update_state(deployment)


def restore(deployment: Deployment) -> None:
    """Back to the spec that last served. Its bytes stay reserved until its engines serve again."""
    deployment.take(deployment.previous_spec or {})
    deployment.previous_spec = None
    deployment.message, deployment.placement = "", []
    _retire_unstarted(deployment)


def _retire_unstarted(deployment: Deployment) -> None:
    """An outdated replica is worth keeping only while it serves."""
    outdated = deployment.replicas.filter(wanted=True).exclude(generation=deployment.generation)
    for replica in outdated.exclude(state=Replica.State.RUNNING).select_related("host"):
        retire(replica)
