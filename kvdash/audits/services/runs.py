"""A run is a row before it is a task, so a task that is lost, late or doubled changes nothing."""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.audits.models import Audit, Finding, Run
from kvdash.audits.rules.evaluation import TargetResult, audit_target, could_not_look, status_of
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import Target
from kvdash.audits.services.findings import reconcile
from kvdash.audits.targets.audited import read_targets
from kvdash.celery import app, send_soon
from kvdash.live import publish
from kvdash.web.json_body import storable

MISSED_AFTER = timedelta(minutes=1)
# After an outage every host looks silent and every server stale, until they have had time to report.
SETTLING = timedelta(seconds=20)
LEASE = timedelta(minutes=5)
MOST_ATTEMPTS = 3
RUNS_KEPT = 200


def schedule_runs(now: datetime) -> None:
    """However many times an audit was due, it runs once. One that is still running is due again when it ends."""
    for pk in list(Audit.objects.filter(next_run_at__lte=now).values_list("pk", flat=True)):
        with transaction.atomic():
            audit = Audit.objects.select_for_update().filter(pk=pk, next_run_at__lte=now).first()
            if not (audit and audit.next_run_at) or audit.runs.filter(finished_at=None).exists():
                continue
            is_missed = now - audit.next_run_at > MISSED_AFTER
            trigger = Run.Trigger.MISSED if is_missed else Run.Trigger.SCHEDULE
            audit.runs.create(trigger=trigger, due_at=audit.next_run_at, claimable_at=now + is_missed * SETTLING)
            Audit.objects.filter(pk=pk).update(next_run_at=audit.schedule.next_after(now))
    for pk in Run.objects.filter(finished_at=None, claimable_at__lte=now).values_list("pk", flat=True):
        _queue(pk)


@transaction.atomic
def run_now(caller: Caller, audit: Audit) -> Run:
    """The run that is under way, if there is one."""
    Audit.objects.select_for_update().get(pk=audit.pk)
    run, is_new = audit.runs.get_or_create(finished_at=None, defaults={"trigger": Run.Trigger.MANUAL})
    if is_new:
        record(caller, "ran", audit)
        _queue(run.pk)
    return run


def perform(run_id: int, now: datetime) -> None:
    """Does nothing unless this call is the one that claims the run."""
    claimable = Run.objects.filter(pk=run_id, finished_at=None, claimable_at__lte=now)
    if (run := claimable.select_related("audit").first()) is None:
        return
    run.attempts += 1
    if not claimable.update(status="running", attempts=run.attempts, claimable_at=now + LEASE):
        return
    if run.attempts > MOST_ATTEMPTS:
        _finish(run, None)
        return
    targets, offers = read_targets(run.audit, now)
    policy = Policy.from_json(run.audit.policy)
    _finish(run, [audit_target(target, policy, offers) for target in targets])


def _queue(run_id: int) -> None:
    send_soon(app.signature("kvdash.audits.tasks.perform_run"), run_id, expires=60)


@transaction.atomic
def _finish(run: Run, outcomes: list[TargetResult] | None) -> None:
    """With no outcomes the run has failed, and what was open stays open."""
    audit = Audit.objects.select_for_update().filter(pk=run.audit_id).first()
    if not (audit and audit.runs.filter(pk=run.pk, attempts=run.attempts, finished_at=None).exists()):
        return  # It was deleted, or took so long that another worker has it.
    run.status = "failed" if outcomes is None else status_of(outcomes)
    is_whole = outcomes is not None
    outcomes = [_given_up(audit)] if outcomes is None else outcomes
    run.targets = storable([outcome.to_json() for outcome in outcomes])
    changed = reconcile(audit, outcomes, is_whole=is_whole)
    run.changes = [_change(word, finding) for word, finding in changed] + _changed_verdicts(audit, run.targets)
    run.target_count, run.change_count = len(outcomes), len(run.changes)
    run.finding_count = sum(len(outcome.findings) for outcome in outcomes)
    run.finished_at = timezone.now()
    run.save()
    audit.runs.filter(pk__in=list(audit.runs.order_by("-pk").values_list("pk", flat=True)[RUNS_KEPT:])).only(
        "pk"
    ).delete()
    publish({"type": "audit", "name": audit.name, "id": audit.pk, "run": run.pk, "status": run.status})


def _given_up(audit: Audit) -> TargetResult:
    found = could_not_look(f"The run was cut off {MOST_ATTEMPTS} times. Look in the workers' logs.")
    return TargetResult(Target("audit", audit.name, audit.get_absolute_url()), None, (found,), frozenset())


def _change(word: str, finding: Finding) -> dict[str, Any]:
    target = {"kind": finding.target_kind, "name": finding.target}
    return {"change": word, **target, "what": finding.title, "severity": finding.severity, "finding": finding.pk}


def _changed_verdicts(audit: Audit, targets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    last = audit.runs.exclude(finished_at=None).order_by("-pk").values_list("targets", flat=True).first()
    before = {(target["kind"], target["name"]): target["verdict"] for target in last or ()}
    return [
        {"change": "verdict", "kind": target["kind"], "name": target["name"], "what": f"From {was} to {verdict}"}
        for target in targets
        if (was := before.get((target["kind"], target["name"]))) and (verdict := target["verdict"]) and was != verdict
    ]
