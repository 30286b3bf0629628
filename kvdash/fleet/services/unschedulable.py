"""What is said and recorded of a deployment that has no place."""

from collections.abc import Mapping

from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.placement import Rejection
from kvdash.fleet.services.changes import end
from kvdash.fleet.services.checks import store_deployment_check
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.hardware.device import Device

WAITING = "No host can take"
REASONS_SHOWN = 3

Rejections = Mapping[Host, Rejection]


def explain(deployment: Deployment, rejections: Rejections | None, *, has_replicas: bool) -> bool:
    """Sets why a replica has no place, and says whether that is news."""
    before = _gist(deployment)
    if rejections is not None:
        reasons = [(host.name, rejection.reason) for host, rejection in rejections.items()]
        deployment.placement = [{"host": name, "reason": reason} for name, reason in reasons]
        subject = "another replica" if has_replicas else "it"
        deployment.message = f"{WAITING} {subject} yet. {_first_reasons(rejections)}"
    elif deployment.message.startswith(WAITING) or deployment.placement:
        deployment.placement, deployment.message = [], ""
    if _gist(deployment) == before:
        deployment.save(update_fields=["placement", "message"])
        return False
    return True


def describe(rejections: Rejections) -> str:
    """Where the model fits no host's device, this is the message of the best one's check."""
    refusal = _mildest_refusal(rejections)
    if refusal and all(rejection.refusal for rejection in rejections.values()):
        return refusal[1].warnings[0].message
    return f"No host can take it. {_first_reasons(rejections)}"


def refuse(deployment: Deployment, rejections: Rejections) -> None:
    explain(deployment, rejections, has_replicas=False)
    if refusal := _mildest_refusal(rejections):
        deployment.last_check = store_deployment_check(deployment, *refusal)
    end(deployment, Deployment.State.REFUSED, describe(rejections))


def _gist(deployment: Deployment) -> tuple[list[str], bool]:
    """Free memory moves all the time, so only another set of hosts is news."""
    return [entry["host"] for entry in deployment.placement], bool(deployment.message)


def _first_reasons(rejections: Rejections) -> str:
    reasons = [f"{host}: {rejection.reason}" for host, rejection in rejections.items()]
    if len(reasons) > REASONS_SHOWN:
        reasons[REASONS_SHOWN:] = [f"And {len(reasons) - REASONS_SHOWN:,} more."]
    return " ".join(reasons) or "There are no hosts: start `kvdash worker` on one."


def _mildest_refusal(rejections: Rejections) -> tuple[Device, CheckResult] | None:
    refusals = (rejection.refusal for rejection in rejections.values() if rejection.refusal)
    return max(refusals, key=lambda refusal: refusal[1].longest_model_len, default=None)
