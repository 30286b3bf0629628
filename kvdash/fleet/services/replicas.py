"""What a worker has seen its engines do. Each of these may be told twice, or too late, and does no harm."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Concatenate, ParamSpec

from django.utils import timezone

from kvdash.fleet.models import Deployment, Event, Replica
from kvdash.fleet.placement import claims_of
from kvdash.fleet.services.changes import end, fleet_change, record_event, update_state
from kvdash.fleet.services.checks import keep_check
from kvdash_inference.capacity.result import CheckResult

HEALTHY_AFTER = timedelta(seconds=60)
LONGEST_BACKOFF_S = 120

Arguments = ParamSpec("Arguments")


def transition(
    change: Callable[Concatenate[Replica, Arguments], None],
) -> Callable[Concatenate[Replica, Arguments], bool]:
    """Applies a change to the row as it now is, and says whether the replica was still wanted."""

    @wraps(change)
    @fleet_change()
    def apply(seen: Replica, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> bool:
        replica = Replica.objects.filter(pk=seen.pk, wanted=True).select_related("deployment", "host").first()
        if replica:
            change(replica, *arguments, **options)
        return replica is not None

    return apply


def backoff_s(failures: int) -> int:
    """The first restart is at once."""
    return 0 if failures < 2 else min(LONGEST_BACKOFF_S, 2 ** min(failures - 1, 10))


@transition
def begin(replica: Replica, api_key: str) -> None:
    if replica.state != Replica.State.WAITING:
        replica.restarts += 1
        record_event(
            replica.deployment, Event.Kind.RESTARTED, f"Its engine on {replica.host} is gone, so it starts again."
        )
    replica.state, replica.api_key = Replica.State.STARTING, api_key
    _clear(replica)
    _save(replica)


@transition
def serve(replica: Replica, url: str, pid: int, result: CheckResult) -> None:
    deployment = replica.deployment
    if replica.state == Replica.State.RUNNING:
        return
    if _is_news(deployment, result):
        keep_check(deployment, replica.device, result)
        if result.verdict == "clamped":
            record_event(deployment, Event.Kind.CLAMPED, result.summary)
    lengths = [result.max_model_len, deployment.max_model_len if deployment.state == Deployment.State.RUNNING else None]
    deployment.max_model_len = min(length for length in lengths if length)
    replica.state, replica.url, replica.pid, replica.progress = Replica.State.RUNNING, url, pid, None
    replica.started_at = deployment.started_at = timezone.now()
    measured = claims_of(result, replica.device_ids)
    replica.claims = {device: max(size, replica.claims[device]) for device, size in measured.items()}
    if not deployment.placement:
        deployment.message = ""
    record_event(deployment, Event.Kind.STARTED, f"Serving {result.max_model_len:,} tokens on {replica.host}.")
    _save(replica)


@transition
def refuse(replica: Replica, result: CheckResult) -> None:
    if _is_news(replica.deployment, result):
        keep_check(replica.deployment, replica.device, result)
    _retry_or_end(replica, result.warnings[0].message, Deployment.State.REFUSED, is_lasting=True)


@transition
def fail(replica: Replica, cause: str, log_tail: str, *, is_bad_input: bool) -> None:
    replica.deployment.log_tail = log_tail
    _retry_or_end(replica, cause, Deployment.State.FAILED, is_lasting=is_bad_input)


@transition
def pause(replica: Replica) -> None:
    """Its worker is stopping. The gateway sends it nothing more, and it starts again with the worker."""
    replica.state = Replica.State.WAITING
    _clear(replica)
    _save(replica)


@fleet_change()
def release(replica: Replica) -> None:
    """Its engine has exited, so its bytes are free."""
    deployment = Deployment.objects.filter(replicas=replica).first()
    if deployment and Replica.objects.filter(pk=replica.pk, wanted=False).delete()[0]:
        update_state(deployment)


def _retry_or_end(replica: Replica, cause: str, state: Deployment.State, *, is_lasting: bool) -> None:
    """What has served before is tried for ever, since the cause may pass: a mount, the Hub, another program."""
    deployment = replica.deployment
    if replica.state == Replica.State.WAITING:
        return
    was_healthy = replica.started_at and timezone.now() - replica.started_at > HEALTHY_AFTER
    replica.failures = 1 if was_healthy else replica.failures + 1
    replica.state = Replica.State.WAITING
    _clear(replica)
    if deployment.is_verification or (is_lasting and not deployment.started_at):
        replica.save()
        end(deployment, state, cause)
        return
    wait_s = backoff_s(replica.failures)
    replica.restarts += 1
    replica.retry_at = timezone.now() + timedelta(seconds=wait_s)
    again = f"It has failed {replica.failures} times in a row, and waits {wait_s} s." if wait_s else "It starts again."
    deployment.message = f"On {replica.host}: {cause} {again}"
    record_event(deployment, Event.Kind.FAILED if wait_s else Event.Kind.RESTARTED, deployment.message)
    _save(replica)


def _is_news(deployment: Deployment, result: CheckResult) -> bool:
    """Restarts and replicas that find the same figures do not repeat the check, or its warning."""
    last = deployment.last_check
    figures = ("verdict", "basis", "max_model_len", "num_blocks")
    return last is None or any(last.result[name] != getattr(result, name) for name in figures)


def _clear(replica: Replica) -> None:
    replica.url = ""
    replica.pid = replica.progress = replica.occupancy = replica.started_at = replica.retry_at = None


def _save(replica: Replica) -> None:
    replica.save()
    update_state(replica.deployment)
