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
from kvdash.audits.rules.target import Target, matches
from kvdash.audits.services.findings import reconcile
from kvdash.audits.targets.audited import read_targets
from kvdash.celery import app, send_soon
from kvdash.live import publish
from kvdash.web.json_body import storable

LEASE = timedelta(minutes=5)
MOST_ATTEMPTS = 3
RUNS_KEPT = 200


def lock_audit(audit: Audit) -> Audit:
    """The row as it is now. Whatever changes an audit's runs, pairs or findings holds this lock."""
    return Audit.objects.select_for_update(no_key=True).get(pk=audit.pk)


@transaction.atomic
def run_now(caller: Caller, audit: Audit) -> Run:
    """The run that is under way, if there is one."""
    runs = lock_audit(audit).runs
    run, is_new = runs.get_or_create(finished_at=None, defaults={"trigger": Run.Trigger.MANUAL})
    if is_new:
        record(caller, "ran", audit)
    queue_run(run.pk)
    return run


def restart_run(audit: Audit) -> None:
    """A run that is under way has read what has just changed, so its worker's result is dropped."""
    running = audit.runs.filter(status="running")
    running.update(status="queued", attempts=0, claimable_at=timezone.now())


def recheck_manifest(sender: object, name: str, **details: object) -> None:
    """The audits that cover a manifest run when it changes, since their findings are of what it was."""
    for audit in Audit.objects.filter(enabled=True).order_by("pk"):
        if matches(name, audit.manifests):
            restart_run(lock_audit(audit))
            run, _ = audit.runs.get_or_create(finished_at=None, defaults={"trigger": Run.Trigger.RECHECK})
            queue_run(run.pk)


def queue_run(run_id: int) -> None:
    send_soon(app.signature("kvdash.audits.tasks.perform_run"), run_id, expires=60)


def perform(run_id: int, now: datetime) -> None:
    """Does nothing unless this call is the one that claims the run."""
    claimable = Run.objects.filter(pk=run_id, finished_at=None, claimable_at__lte=now)
    if (run := claimable.first()) is None:
        return
    run.attempts, run.claimable_at = run.attempts + 1, now + LEASE
    if not claimable.update(status="running", attempts=run.attempts, claimable_at=run.claimable_at):
        return
    if (audit := Audit.objects.filter(pk=run.audit_id).first()) is None:
        return
    if run.attempts > MOST_ATTEMPTS:
        _finish(run, [_given_up(audit)], is_whole=False)
        return
    targets, offers = read_targets(audit, now)
    policy = Policy.from_json(audit.policy)
    _finish(run, [audit_target(target, policy, offers) for target in targets], is_whole=True)


@transaction.atomic
def _finish(run: Run, results: list[TargetResult], *, is_whole: bool) -> None:
    """A run that is not whole has failed, and what was open stays open."""
    audit = Audit.objects.select_for_update(no_key=True).filter(pk=run.audit_id).first()
    still_ours = Run.objects.filter(pk=run.pk, status="running", claimable_at=run.claimable_at)
    if not (audit and still_ours.exists()):
        return  # It was deleted or restarted, or took so long that another worker has it.
    run.status = status_of(results) if is_whole else "failed"
    run.targets = storable([result.to_json() for result in results])
    changed = reconcile(audit, results, is_whole=is_whole)
    run.changes = [_change(word, finding) for word, finding in changed]
    run.changes += _changed_verdicts(audit, run.targets)
    run.target_count, run.change_count = len(results), len(run.changes)
    run.finding_count = sum(len(result.findings) for result in results)
    run.finished_at = timezone.now()
    run.save()
    old_ids = list(audit.runs.order_by("-pk").values_list("pk", flat=True)[RUNS_KEPT:])
    audit.runs.filter(pk__in=old_ids).only("pk").delete()
    frame = {"name": audit.name, "id": audit.pk, "run": run.pk, "status": run.status}
    publish({"type": "audit", **frame})


def _given_up(audit: Audit) -> TargetResult:
    found = could_not_look(f"The run was cut off {MOST_ATTEMPTS} times. Look in the workers' logs.")
    target = Target("audit", audit.name, audit.pk, audit.get_absolute_url())
    return TargetResult(target, None, (found,), frozenset())


def _change(word: str, finding: Finding) -> dict[str, Any]:
    return {
        "change": word,
        "kind": finding.target_kind,
        "name": finding.target,
        "what": finding.title,
        "severity": finding.severity,
        "finding": finding.pk,
    }


def _changed_verdicts(audit: Audit, targets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    finished = audit.runs.exclude(finished_at=None).order_by("-pk")
    last = finished.values_list("targets", flat=True).first() or ()
    # The runs of 0.1.0 have no ids.
    before = {(each["kind"], each.get("id") or each["name"]): each["verdict"] for each in last}
    changes = []
    for target in targets:
        kind, name, verdict = target["kind"], target["name"], target["verdict"]
        was = before.get((kind, target["id"])) or before.get((kind, name))
        if was and verdict and was != verdict:
            what = f"From {was} to {verdict}"
            changes.append({"change": "verdict", "kind": kind, "name": name, "what": what})
    return changes
