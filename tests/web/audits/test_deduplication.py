"""One trouble is one message, whoever finds it."""

import time

import pytest
from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.audits.models import AlertRule, Channel, Delivery, Finding
from kvdash.audits.services import alerts, audits, notifications, rules
from kvdash.audits.services.deduplication import ALERT_COUNTS_FOR, LONGEST_WAIT
from kvdash.fleet.history.services.sampling import take_samples
from support.audited import TOO_LONG, make_audit, occupy, report, run, serving, unresolved


@pytest.fixture(autouse=True)
def channel(db):
    AlertRule.objects.all().delete()
    return Channel.objects.create(name="ops")


def fire(metric, **given):
    rules.save_rule(COMMAND_LINE, AlertRule(), name=metric, metric=metric, duration_s=0, **given)
    alerts.evaluate(timezone.now())


def wait():
    notifications.notify_after_waiting(timezone.now() + LONGEST_WAIT)


def told():
    return list(Delivery.objects.order_by("pk").values_list("title", flat=True))


def test_a_clamp_is_told_by_its_alert_which_leads_to_the_remedies(viewer):
    serving(max_model_len=40960, cpu_offload_gb=0.1)
    fire("clamp")
    run(make_audit(deployments="*", policy={"ignore": "offload_adds_no_context"}))
    assert told() == ["[warning] chat: clamp"]
    assert unresolved()["clamped"].get_absolute_url() in viewer.get(unresolved()["clamp"].get_absolute_url()).text


def test_a_full_cache_is_told_by_the_audit_only_if_it_is_found_long_after_its_alert():
    serving()
    occupy(0.95)
    take_samples(time.time())
    fire("occupancy", fires_at=0.9)
    occupy(0.1)
    alerts.evaluate(timezone.now())
    run(audit := make_audit(deployments="*"))
    assert told() == ["[warning] chat: occupancy", "[resolved] chat: occupancy"]
    Finding.objects.in_state("resolved").update(resolved_at=timezone.now() - ALERT_COUNTS_FOR)
    for _ in range(2):
        run(audit)
        wait()
    assert told()[2:] == ["[warning] chat: Cache is saturated or preempting"]


@pytest.mark.parametrize(("usage", "title"), [(0.95, "full"), (0.1, "Cache is saturated or preempting")])
def test_an_audit_that_runs_first_waits_to_see_whether_the_alert_fires(usage, title):
    serving()
    occupy(0.95)
    take_samples(time.time())
    rules.save_rule(COMMAND_LINE, AlertRule(), name="full", metric="occupancy", fires_at=0.9, duration_s=0)
    for name in ("first", "second"):
        run(make_audit(name=name, deployments="*"))
    notifications.notify_after_waiting(timezone.now())
    assert told() == []
    occupy(usage)
    alerts.evaluate(timezone.now())
    wait()
    assert told() == [f"[warning] chat: {title}"]


def test_a_milder_alert_holds_nothing_back():
    serving(max_model_len=40960, cpu_offload_gb=0.1)
    fire("clamp", severity="info")
    run(make_audit(deployments="*"))
    assert "[warning] chat: Clamped" in told()


def test_a_second_audit_tells_of_a_deployment_once_the_first_is_gone():
    serving()
    report(others_gib=6)
    first, second = (make_audit(name=name, deployments="*") for name in ("first", "second"))
    run(first)
    run(second)
    assert told() == ["[critical] chat: Would not start"]
    audits.delete_audit(COMMAND_LINE, first)
    run(second)
    assert told()[1:] == ["[resolved] chat: Would not start", "[critical] chat: Would not start"]


def test_pairs_of_one_name_in_two_audits_are_both_told():
    for name in ("first", "second"):
        run(make_audit(name=name, pairs=[TOO_LONG]))
    assert len(told()) == 2
