from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from kvdash.audits.declared.schedule import Schedule
from kvdash.audits.models import Audit, Finding, Run
from kvdash.audits.services import runs
from kvdash_inference.errors import InputError
from support.audited import TOO_LONG, make_audit


def times(cron, after, count):
    schedule, moment = Schedule.read(cron, "europe/berlin"), datetime.fromisoformat(after).replace(tzinfo=UTC)
    return [f"{(moment := schedule.next_after(moment)):%d %H:%M}" for _ in range(count)]


def test_a_time_that_the_clocks_skip_comes_as_they_jump():
    assert times("30 2 * * *", "2027-03-27 00:00", 3) == ["27 01:30", "28 01:00", "29 00:30"]


def test_a_time_that_the_clocks_repeat_comes_once():
    assert times("30 2 * * *", "2027-10-30 00:00", 3) == ["30 00:30", "31 00:30", "01 01:30"]
    assert times("30 2 * * *", "2027-10-31 01:10", 1) == ["01 01:30"]


def test_an_hourly_audit_runs_every_real_hour():
    assert times("@hourly", "2027-10-30 23:30", 3) == ["31 00:00", "31 01:00", "31 02:00"]


@pytest.mark.parametrize("cron", ["6am", "* * * * * *", "61 * * * *", "0 0 31 2 *", "*/0 * * * *", "² * * * *", 5])
def test_a_bad_cron_line_is_named(cron):
    with pytest.raises(InputError, match="cron"):
        Schedule.read(cron)


@pytest.fixture
def audit(db):
    Audit.objects.all().delete()
    return make_audit(cron="0 * * * *", pairs=[TOO_LONG])


def test_runs_missed_for_days_happen_once(audit):
    back = audit.next_run_at + timedelta(days=3, minutes=10)
    runs.schedule_runs(back)
    run = Run.objects.get()
    runs.perform(run.pk, back)
    assert Run.objects.get().status == "queued"
    runs.perform(run.pk, back + runs.SETTLING)
    runs.schedule_runs(back + timedelta(minutes=1))
    assert list(Run.objects.values_list("trigger", "status")) == [("missed", "findings")]
    assert Audit.objects.get().next_run_at == audit.next_run_at + timedelta(days=3, hours=1)


def test_a_clock_that_is_set_back_repeats_no_run(audit):
    due = audit.next_run_at
    for now in (due, due - timedelta(hours=2), due):
        runs.schedule_runs(now)
        runs.perform(Run.objects.latest("pk").pk, now)
    assert list(Run.objects.values_list("trigger", "attempts")) == [("schedule", 1)]


def test_schedulers_and_tasks_at_the_same_time_make_one_run(transactional_db, audit):
    def tick(_):
        runs.schedule_runs(audit.next_run_at)
        runs.perform(Run.objects.latest("pk").pk, audit.next_run_at)
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tick, range(8)))
    assert list(Run.objects.values_list("status", "attempts")) == [("findings", 1)]
    assert Finding.objects.count() == 1


def test_a_run_whose_worker_died_is_taken_over_and_at_last_given_up(audit, monkeypatch):
    runs.schedule_runs(now := audit.next_run_at)
    monkeypatch.setattr(runs, "gather", lambda *arguments: 1 / 0)
    for attempt in range(runs.MOST_ATTEMPTS):
        with pytest.raises(ZeroDivisionError):
            runs.perform(Run.objects.get().pk, now + attempt * runs.LEASE)
    runs.perform(Run.objects.get().pk, now + runs.MOST_ATTEMPTS * runs.LEASE)
    assert (Run.objects.get().status, Finding.objects.get().kind) == ("failed", "could_not_look")


def test_an_audit_that_is_off_does_not_run(audit):
    make_audit(audit, enabled=False)
    runs.schedule_runs(timezone.now() + timedelta(days=1))
    assert not Run.objects.exists()
