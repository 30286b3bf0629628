"""What is recorded of a deployment that has no place."""

from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.placement import Rejection
from kvdash.fleet.services.changes import end
from kvdash.fleet.services.checks import keep_check

WAITING = "No host can take"


def explain(deployment: Deployment, rejections: dict[Host, Rejection] | None, *, has_replicas: bool) -> bool:
    """Sets why a replica has no place, and says whether that is news."""
    before = deployment.placement, deployment.message
    if rejections is not None:
        deployment.placement = [{"host": host.name, "reason": each.reason} for host, each in rejections.items()]
        subject = "another replica" if has_replicas else "it"
        deployment.message = f"{WAITING} {subject} yet. {_first_reasons(rejections)}"
    elif deployment.message.startswith(WAITING) or deployment.placement:
        deployment.placement, deployment.message = [], ""
    # Free memory moves all the time, so only another set of hosts is news.
    hosts_before, hosts_now = ([entry["host"] for entry in each] for each in (before[0], deployment.placement))
    if hosts_before == hosts_now and bool(before[1]) == bool(deployment.message):
        deployment.save(update_fields=["placement", "message"])
        return False
    return True


def _first_reasons(rejections: dict[Host, Rejection], most: int = 3) -> str:
    reasons = [f"{host}: {rejection.reason}" for host, rejection in rejections.items()]
    if len(reasons) > most:
        reasons[most:] = [f"And {len(reasons) - most:,} more."]
    return " ".join(reasons) or "There are no hosts: start `kvdash worker` on one."


def refuse(deployment: Deployment, rejections: dict[Host, Rejection]) -> None:
    message = f"No host can take it. {_first_reasons(rejections)}"
    if refusals := [rejection.refusal for rejection in rejections.values() if rejection.refusal]:
        device, result = max(refusals, key=lambda refusal: refusal[1].longest_model_len)
        keep_check(deployment, device, result)
        if len(refusals) == len(rejections):
            message = result.warnings[0].message
    end(deployment, Deployment.State.REFUSED, message)
