from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from kvdash.audits.declared.schedule import Schedule
from kvdash.audits.models import Audit, Channel, Delivery, Finding, Run
from kvdash.audits.services import findings, runs, scheduling
from kvdash_inference.errors import InputError
from support.audited import TOO_LONG, make_audit, run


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
    scheduling.schedule_runs(back)
    missed = Run.objects.get()
    runs.perform(missed.pk, back)
    assert Run.objects.get().status == "queued"
    runs.perform(missed.pk, back + scheduling.SETTLING)
    scheduling.schedule_runs(back + timedelta(minutes=1))
    assert list(Run.objects.values_list("trigger", "status")) == [("missed", "findings")]
    assert Audit.objects.get().next_run_at == audit.next_run_at + timedelta(days=3, hours=1)


def test_a_clock_that_is_set_back_a_little_repeats_no_run(audit):
    due = audit.next_run_at
    for now in (due, due - timedelta(minutes=2), due):
        scheduling.schedule_runs(now)
        runs.perform(Run.objects.latest("pk").pk, now)
    assert list(Run.objects.values_list("trigger", "attempts")) == [("schedule", 1)]


def test_a_clock_that_jumps_ahead_and_back_pauses_no_audit(audit):
    due = audit.next_run_at
    scheduling.schedule_runs(due + timedelta(days=400))
    for now in (due - timedelta(minutes=30), due):
        scheduling.schedule_runs(now)
        runs.perform(Run.objects.latest("pk").pk, now)
    ran = Run.objects.order_by("pk").values_list("trigger", "status")
    assert list(ran) == [("missed", "findings"), ("schedule", "findings")]


def test_schedulers_and_tasks_at_the_same_time_make_one_run(transactional_db, audit):
    def tick(_):
        scheduling.schedule_runs(audit.next_run_at)
        runs.perform(Run.objects.latest("pk").pk, audit.next_run_at)
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tick, range(8)))
    assert list(Run.objects.values_list("status", "attempts")) == [("findings", 1)]
    assert Finding.objects.count() == 1


def test_a_run_whose_worker_died_is_taken_over_and_at_last_given_up(audit, monkeypatch):
    scheduling.schedule_runs(now := audit.next_run_at)
    monkeypatch.setattr(runs, "read_targets", lambda *arguments: 1 / 0)
    for attempt in range(runs.MOST_ATTEMPTS):
        with pytest.raises(ZeroDivisionError):
            runs.perform(Run.objects.get().pk, now + attempt * runs.LEASE)
    runs.perform(Run.objects.get().pk, now + runs.MOST_ATTEMPTS * runs.LEASE)
    assert (Run.objects.get().status, Finding.objects.get().kind) == ("failed", "could_not_look")


def test_an_audit_that_is_off_does_not_run(audit):
    make_audit(audit, enabled=False)
    scheduling.schedule_runs(timezone.now() + timedelta(days=1))
    assert not Run.objects.exists()


def test_an_audit_that_nothing_runs_does_not_stay_healthy(audit, viewer):
    run(make_audit(audit, pairs=[TOO_LONG | {"max_model_len": 100}]))
    assert 'kvdash_audit_status{name="nightly",status="healthy"}' in viewer.get("/metrics").text
    Audit.objects.update(next_run_at=timezone.now() - timedelta(hours=1))
    assert 'kvdash_audit_status{name="nightly",status="overdue"}' in viewer.get("/metrics").text
    assert "has not run. In a cluster" in viewer.get(audit.get_absolute_url()).text


def test_old_runs_findings_and_deliveries_are_forgotten_but_no_others_by_a_clock_far_ahead(audit, monkeypatch):
    monkeypatch.setattr(runs, "RUNS_KEPT", 2)
    Channel.objects.create(name="ops")
    ran = [run(make_audit(audit, pairs=pairs)) for pairs in ([TOO_LONG], [], [TOO_LONG])]
    assert set(Run.objects.all()) == set(ran[1:])
    now = timezone.now()
    Finding.objects.update(opened_at=now - timedelta(days=200))
    Finding.objects.in_state("resolved").update(resolved_at=now - timedelta(days=100))
    Delivery.objects.filter(tone="resolved").update(created_at=now - timedelta(days=100))
    run(make_audit(audit, pairs=[]))

    findings.forget_old(now + timedelta(days=400))

    assert (Finding.objects.get().resolved_at >= now, Delivery.objects.count()) == (True, 3)
