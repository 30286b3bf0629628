import time
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.audits.models import AlertRule, Channel, Delivery, Finding
from kvdash.audits.services import alerts, rules
from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.models import Deployment, Replica
from kvdash.fleet.services import deployments, replicas
from kvdash.live.models import StoredFrame
from support.audited import occupy, serving, unresolved


@pytest.fixture
def rule(db):
    AlertRule.objects.all().delete()
    return lambda metric, **given: rules.save_rule(COMMAND_LINE, AlertRule(), name=metric, metric=metric, **given)


def firing(usages, step_s=10):
    """After each usage, a 1 if the alert is open."""
    start, states = timezone.now(), ""
    for index, usage in enumerate(usages):
        occupy(usage) if usage else Replica.objects.update(occupancy=None)
        alerts.evaluate(start + timedelta(seconds=index * step_s))
        states += str(len(unresolved()))
    return states


@pytest.mark.parametrize(
    ("usages", "states"),
    [
        ([0.95, 0.95, 0.5, 0.95, 0.95, 0.95], "000001"),
        ([0.95] * 3 + [0.85, 0.89, 0.85, 0.85], "0011111"),
        ([0.95] * 3 + [0.5, 0.85, 0.5, 0.5, 0.5], "00111110"),
        ([0.95] * 3 + [None] * 4, "0011111"),
    ],
    ids=["a spike does not fire", "hovering does not clear", "clearing takes as long", "no figure is no recovery"],
)
def test_an_alert_has_a_duration_and_hysteresis(rule, usages, states):
    serving()
    rule("occupancy", fires_at="90%", clears_at=0.8, duration_s=20)
    assert firing(usages) == states
    assert Finding.objects.count() == 1


def test_time_in_which_nobody_looked_is_no_duration(rule):
    serving()
    rule("occupancy", fires_at=0.9, duration_s=20)
    assert firing([0.95] * 3, step_s=600) == "000"


def test_a_queue_preemptions_and_a_clamp_each_fire_and_are_streamed(rule, django_capture_on_commit_callbacks):
    serving(max_model_len=40960, cpu_offload_gb=0.1)
    for metric in ("queue", "preemptions", "clamp", "failure"):
        rule(metric, fires_at=5, duration_s=0)
    rule("occupancy", fires_at=0.01, duration_s=0, only="other*")
    take_samples(time.time() - 10)
    occupy(0.5, waiting=7, preemptions=9)
    take_samples(time.time())
    with django_capture_on_commit_callbacks(execute=True):
        alerts.evaluate(timezone.now())
    frames = [stored.frame for stored in StoredFrame.objects.all()]
    assert [(frame["type"], frame["name"], frame["kind"]) for frame in frames] == [
        ("alert", "chat", metric) for metric in ("queue", "preemptions", "clamp")
    ]
    assert unresolved()["preemptions"].evidence == {"occupancy": 0.5, "queue": 7, "preemptions": 9}


def test_a_failure_names_its_cause_and_ends_when_the_deployment_is_stopped(rule):
    deployment = serving()
    rule("failure", duration_s=0)
    replicas.fail(Replica.objects.get(), "It was killed.", "", is_bad_input=False)
    alerts.evaluate(timezone.now())
    assert "It was killed." in unresolved()["failure"].message
    deployments.stop(COMMAND_LINE, deployment)
    alerts.evaluate(timezone.now())
    assert Finding.objects.get().resolution == "It is no longer watched."


def test_a_name_that_is_in_use_again_is_one_subject(rule):
    wanted = serving()
    rule("failure", duration_s=0)
    failed = Deployment.objects.create(name="chat", shape=wanted.shape, wanted=False, state="failed")
    failed.events.create(kind="failed")
    assert firing([0.5, None]) == "01"
    assert Finding.objects.get().target_url == wanted.get_absolute_url()


def test_a_change_to_a_rule_reaches_its_firing_alert(rule, operator_api):
    serving()
    Channel.objects.create(name="pager", least_severity="critical")
    pk = rule("occupancy", fires_at=0.9, duration_s=0).pk
    firing([0.95])
    operator_api.post(f"/api/v1/findings/{Finding.objects.get().pk}/acknowledge")
    changed = {"name": "Full", "metric": "occupancy", "fires_at": 0.7, "severity": "critical"}
    operator_api.put(f"/api/v1/alert-rules/{pk}", changed)
    firing([0.95])
    alert = Finding.objects.get()
    assert (alert.state, alert.severity, alert.title) == ("open", "critical", "Full")
    assert "fires at 70%" in alert.message
    assert Delivery.objects.get().title == "[critical] chat: Full"
    operator_api.put(f"/api/v1/alert-rules/{pk}", changed | {"severity": "info"})
    assert (Finding.objects.get().severity, Delivery.objects.count()) == ("info", 1)


def test_a_deployments_page_has_its_own_alerts(rule, viewer):
    page = serving().get_absolute_url()
    rule("occupancy", fires_at=0.9, duration_s=0)
    firing([0.95])
    link = Finding.objects.get().get_absolute_url()
    assert link in viewer.get(page).text
    firing([0.1])
    assert link not in viewer.get(page).text


def test_a_rule_shows_its_levels_as_they_are(rule):
    assert rule("queue", fires_at=1).condition.endswith(": 1, until back at 0.8")
    assert rule("occupancy", fires_at=0.995, clears_at=0.9).condition.endswith(": 99.5%, until back at 90%")


@pytest.mark.parametrize(
    ("given", "field"),
    [({"fires_at": 90}, "fires_at"), ({"fires_at": 0.8, "clears_at": 0.9}, "clears_at"), ({}, "fires_at")],
)
def test_a_rule_that_could_never_work_is_refused(operator_api, given, field):
    answer = operator_api.post("/api/v1/alert-rules", {"name": "full", "metric": "occupancy", **given})
    assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, field)
