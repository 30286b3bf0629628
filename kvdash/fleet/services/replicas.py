"""What a worker has seen its engines do. Each may be told twice, or too late, and does no harm."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from django.utils import timezone

from kvdash.fleet.models import Deployment, Event, Replica
from kvdash.fleet.placement import claims_of
from kvdash.fleet.services import rollouts
from kvdash.fleet.services.changes import end, fleet_change, record_event, retire, update_state
from kvdash.fleet.services.checks import is_news, store_deployment_check
from kvdash.fleet.services.scheduler import ReplicaScheduler
from kvdash.planning.models import Check
from kvdash_inference.capacity.result import CheckResult

HEALTHY_AFTER = timedelta(seconds=60)
LONGEST_BACKOFF_S = 120

Arguments = ParamSpec("Arguments")


def transition(
    change: Callable[Concatenate[Replica, Arguments], None],
) -> Callable[Concatenate[Replica, Arguments], Replica | None]:
    """Applies a change to the row as it now is, and gives that row if it is still wanted."""

    @wraps(change)
    @fleet_change()
    def apply(
        seen: Replica,
        /,
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Replica | None:
        wanted = Replica.objects.filter(pk=seen.pk, wanted=True)
        if replica := wanted.select_related("deployment", "host").first():
            change(replica, *arguments, **options)
        return replica if replica and replica.wanted else None

    return apply


def backoff_s(failures: int) -> int:
    """The first restart is at once."""
    return 0 if failures < 2 else min(LONGEST_BACKOFF_S, 2 ** min(failures - 1, 10))


@transition
def begin(replica: Replica, api_key: str) -> None:
    if replica.is_outdated:
        return _drop(replica)
    if replica.state != Replica.State.WAITING:
        replica.restarts += 1
        message = f"Its engine on {replica.host} is gone, so it starts again."
        record_event(replica.deployment, Event.Kind.RESTARTED, message)
    replica.api_key = api_key
    _reset(replica, Replica.State.STARTING)
    return _save(replica)


@transition
def serve(replica: Replica, url: str, pid: int, result: CheckResult, commit: str = "") -> None:
    """`commit` is that of the weights, where they came from the Hub."""
    deployment = replica.deployment
    if replica.state == Replica.State.RUNNING:
        return
    if deployment.repository and not deployment.revision:
        deployment.revision = commit  # Later starts load the same weights.
    if is_news(deployment, replica.device, result):
        deployment.last_check = store_deployment_check(deployment, replica.device, result)
        if result.verdict == "clamped":
            record_event(deployment, Event.Kind.CLAMPED, result.summary)
    replica.state, replica.url, replica.pid = Replica.State.RUNNING, url, pid
    replica.max_model_len, replica.progress = result.max_model_len, None
    replica.started_at = deployment.started_at = timezone.now()
    measured = claims_of(result, replica.device_ids)
    replica.claims = {name: max(size, replica.claims[name]) for name, size in measured.items()}
    if not deployment.placement:
        deployment.message = ""
    message = f"Serving {result.max_model_len:,} tokens on {replica.host}."
    record_event(deployment, Event.Kind.STARTED, message)
    _save(replica)
    if deployment.is_changing:
        ReplicaScheduler(deployment).place()


@transition
def refuse(replica: Replica, result: CheckResult) -> None:
    deployment, cause = replica.deployment, result.warnings[0].message
    if replica.state == Replica.State.WAITING:
        return
    if deployment.previous_spec:
        _roll_back(replica, cause, store_deployment_check(deployment, replica.device, result))
        return
    if is_news(deployment, replica.device, result):
        deployment.last_check = store_deployment_check(deployment, replica.device, result)
    _retry_or_end(replica, cause, Deployment.State.REFUSED, is_lasting=True)


@transition
def fail(replica: Replica, cause: str, log_tail: str, *, is_bad_input: bool) -> None:
    if replica.state == Replica.State.WAITING:
        return
    deployment = replica.deployment
    deployment.log_tail = log_tail
    if replica.is_outdated:
        message = f"On {replica.host}: {cause} Its successor takes its place."
        record_event(deployment, Event.Kind.RESTARTED, message)
        _drop(replica)
    elif deployment.previous_spec:
        _roll_back(replica, cause)
    else:
        _retry_or_end(replica, cause, Deployment.State.FAILED, is_lasting=is_bad_input)


@transition
def pause(replica: Replica) -> None:
    """Its worker is stopping.

    The gateway sends it nothing more, and it starts again with the worker.
    """
    _reset(replica, Replica.State.WAITING)
    _save(replica)


@fleet_change()
def release(replica: Replica) -> None:
    """Its engine has exited, so its bytes are free."""
    deployment = Deployment.objects.filter(replicas=replica).first()
    if deployment and Replica.objects.filter(pk=replica.pk, wanted=False).delete()[0]:
        update_state(deployment)


def store_figures(replica: Replica, kind: str, figures: dict[str, Any]) -> None:
    """Its engine's last `occupancy`, or the `progress` of its start. One write, with no lock."""
    if getattr(replica, kind) != figures:
        Replica.objects.filter(pk=replica.pk, api_key=replica.api_key).update(**{kind: figures})


def _retry_or_end(
    replica: Replica,
    cause: str,
    state: Deployment.State,
    *,
    is_lasting: bool,
) -> None:
    """What has served is tried for ever, since a cause such as a lost mount may pass."""
    deployment = replica.deployment
    was_healthy = replica.started_at and timezone.now() - replica.started_at > HEALTHY_AFTER
    replica.failures = 1 if was_healthy else replica.failures + 1
    _reset(replica, Replica.State.WAITING)
    if deployment.is_verification or (is_lasting and not deployment.started_at):
        replica.save()
        end(deployment, state, cause)
        return
    wait_s = backoff_s(replica.failures)
    replica.restarts += 1
    replica.retry_at = timezone.now() + timedelta(seconds=wait_s)
    if wait_s:
        kind = Event.Kind.FAILED
        outlook = f"It has failed {replica.failures} times in a row, and waits {wait_s} s."
    else:
        kind, outlook = Event.Kind.RESTARTED, "It starts again."
    deployment.message = f"On {replica.host}: {cause} {outlook}"
    record_event(deployment, kind, deployment.message)
    _save(replica)


def _roll_back(replica: Replica, cause: str, refusal: Check | None = None) -> None:
    _reset(replica, Replica.State.WAITING)
    replica.save()
    rollouts.roll_back(replica.deployment, f"On {replica.host}: {cause}", refusal=refusal)
    ReplicaScheduler(replica.deployment).place()


def _drop(replica: Replica) -> None:
    """It has no engine, and the spec that it was started with is gone."""
    replica.state, replica.wanted = Replica.State.WAITING, False
    retire(replica)
    update_state(replica.deployment)


def _reset(replica: Replica, state: Replica.State) -> None:
    replica.state, replica.url = state, ""
    replica.pid = replica.max_model_len = replica.progress = replica.occupancy = None
    replica.started_at = replica.retry_at = None


def _save(replica: Replica) -> None:
    replica.save()
    update_state(replica.deployment)
