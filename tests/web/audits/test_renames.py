"""A target is its id, so a new name ends nothing."""

import pytest
from django.utils import timezone

from kvdash.audits.models import AlertRule, Channel, Delivery, Finding
from kvdash.audits.services import alerts
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.services.scrapes import scrape_servers
from support.audited import make_audit, occupy, run, serving
from support.watched import stand_in, vllm_metrics


@pytest.fixture
def vllm(db):
    AlertRule.objects.all().delete()
    with stand_in(vllm_metrics(usage=0.97)) as server:
        WatchedServer.objects.create(name="prod", url=server.url, gpu="L40S")
        yield server


@pytest.fixture
def rename(admin_api, vllm):
    def put(name):
        path = f"/api/v1/watched-servers/{WatchedServer.objects.get().pk}"
        assert admin_api.put(path, {"name": name, "url": vllm.url, "gpu": "L40S"}).status_code == 200

    return put


def add_rule(only):
    levels = {"fires_at": 0.9, "clears_at": 0.8, "duration_s": 0}
    return AlertRule.objects.create(name="Full", metric="occupancy", severity="warning", only=only, **levels)


def told():
    scrape_servers()
    alerts.evaluate(timezone.now())
    return list(Delivery.objects.order_by("pk").values_list("title", flat=True))


@pytest.mark.parametrize(
    ("before", "after"), [([], []), (["PROD"], ["live"]), (["pr*"], ["pr*", "live"]), (["*"], ["*"])]
)
def test_a_renamed_server_keeps_its_alert_its_rule_and_its_channel(vllm, rename, viewer, before, after):
    add_rule(before)
    Channel.objects.create(name="ops", only=before)
    assert told() == ["[warning] prod: Full"]
    rename("live")
    assert told() == ["[warning] prod: Full"]
    assert Channel.objects.get().only == AlertRule.objects.get().only == after
    page = viewer.get(WatchedServer.objects.get().get_absolute_url())
    assert Finding.objects.get(target="live").get_absolute_url() in page.text
    vllm.answers["/metrics"] = vllm_metrics(usage=0.1)
    assert told()[1:] == ["[resolved] live: Full"]


def test_a_renamed_server_keeps_its_audit_and_its_silence(rename, admin_api):
    scrape_servers()
    run(audit := make_audit(servers="prod"))
    admin_api.post(f"/api/v1/findings/{Finding.objects.get().pk}/silence", {"hours": 1})
    rename("live")
    assert run(audit).changes == []
    assert [(each.target, each.state) for each in Finding.objects.all()] == [("live", "silenced")]


def test_a_channel_for_the_new_name_hears_of_what_is_open(rename):
    add_rule([])
    Channel.objects.create(name="ops", only=["live"])
    assert told() == []
    rename("live")
    assert told() == ["[warning] live: Full"]


def test_a_name_that_a_deployment_shares_stays_chosen(rename):
    serving()
    rename("chat")
    Channel.objects.create(name="ops", only=["chat"])
    rename("live")
    assert Channel.objects.get().only == ["chat", "live"]


def test_a_renamed_deployment_keeps_its_alert(db):
    AlertRule.objects.all().delete()
    deployment = serving()
    occupy(0.95)
    add_rule(["chat"])
    alerts.evaluate(timezone.now())
    deployment.refresh_from_db()
    deployment.name = "talk"
    deployment.save()
    alerts.evaluate(timezone.now())
    assert [(each.target, each.state) for each in Finding.objects.all()] == [("talk", "open")]
