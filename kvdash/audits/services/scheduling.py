"""Which audits are due, decided every few seconds."""

from datetime import datetime, timedelta

from django.db import transaction

from kvdash.audits.models import Audit, Run
from kvdash.audits.services.runs import LEASE, queue_run
from kvdash.audits.targets.audited import audits_with_recovered_targets

MISSED_AFTER = timedelta(minutes=1)
# After an outage every host looks silent and every server stale, until each has reported.
SETTLING = timedelta(seconds=20)
# Targets that keep going down and coming back must not keep an audit running. After a restart they
# come back one by one, though, so the wait is short.
BETWEEN_RECHECKS = timedelta(seconds=10)
# A clock that is set back by less than this repeats no run.
CLOCK_SLACK = timedelta(minutes=5)


def schedule_runs(now: datetime) -> None:
    _follow_a_clock_set_back(now)
    due = set(Audit.objects.filter(next_run_at__lte=now).values_list("pk", flat=True))
    for audit_id in sorted(due | audits_with_recovered_targets(now)):
        _start(audit_id, now, may_recheck=audit_id not in due)
    claimable = Run.objects.filter(finished_at=None, claimable_at__lte=now)
    for run_id in claimable.values_list("pk", flat=True):
        queue_run(run_id)


@transaction.atomic
def _start(audit_id: int, now: datetime, *, may_recheck: bool) -> None:
    """However often an audit was due, it runs once. One that is running is due again at its end."""
    audit = Audit.objects.select_for_update(no_key=True).filter(pk=audit_id).first()
    if not (audit and audit.next_run_at) or audit.runs.filter(finished_at=None).exists():
        return
    if audit.next_run_at <= now:
        is_missed = now - audit.next_run_at > MISSED_AFTER
        audit.runs.create(
            trigger=Run.Trigger.MISSED if is_missed else Run.Trigger.SCHEDULE,
            due_at=audit.next_run_at,
            claimable_at=now + SETTLING if is_missed else now,
        )
        Audit.objects.filter(pk=audit_id).update(next_run_at=audit.schedule.next_after(now))
    elif may_recheck:
        rechecks = audit.runs.filter(trigger=Run.Trigger.RECHECK)
        if not rechecks.filter(due_at__range=(now - BETWEEN_RECHECKS, now + CLOCK_SLACK)).exists():
            audit.runs.create(trigger=Run.Trigger.RECHECK, due_at=now, claimable_at=now)


def _follow_a_clock_set_back(now: datetime) -> None:
    """Nothing waits for a time that was worked out while the clock ran ahead."""
    for audit in Audit.objects.filter(next_run_at__gt=now + CLOCK_SLACK).defer("policy"):
        if audit.next_run_at and audit.next_run_at > audit.schedule.next_after(now + CLOCK_SLACK):
            unchanged = Audit.objects.filter(pk=audit.pk, next_run_at=audit.next_run_at)
            unchanged.update(next_run_at=audit.schedule.next_after(now))
    stuck = Run.objects.filter(finished_at=None, claimable_at__gt=now + LEASE + CLOCK_SLACK)
    if stuck.exists():
        stuck.update(claimable_at=now)
