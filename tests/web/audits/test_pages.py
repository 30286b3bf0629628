import re
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.audits.models import AlertRule, Audit, Finding, Pair
from kvdash.audits.models.findings import STATES
from kvdash.fleet.models import WatchedServer
from support.audited import TOO_LONG, make_audit, report, run, serving, unresolved

pytestmark = pytest.mark.django_db


def test_a_new_installation_audits_every_deployment_and_has_a_rule_for_each_trouble(defaults):
    metrics = {"occupancy", "queue", "preemptions", "ttft", "clamp", "failure", "pod_failure"}
    assert set(AlertRule.objects.values_list("metric", flat=True)) == metrics
    serving()
    report(others_gib=6)
    run(Audit.objects.get(next_run_at__isnull=False))
    assert set(unresolved()) == {"would_not_start"}


def test_an_audit_is_made_and_given_a_pair_in_the_browser(operator):
    form = {
        "name": "nightly",
        "cron": "0 25 * * *",
        "time_zone": "asia/tokyo",
        "least_headroom": "20%",
        "enabled": "on",
    }
    assert "Bad hour" in operator.post("/audits/new", form).text
    page = operator.post("/audits/new", form | {"cron": "0 6 * * *", "ignore": ["filling"]}, follow=True)
    audit = Audit.objects.get(name="nightly")
    assert "At 06:00 every day (Asia/Tokyo)" in page.text
    assert (audit.next_run_at.hour, audit.policy) == (21, {"least_headroom": 0.2, "ignore": ["filling"]})
    assert "could mean" in operator.post(f"/audits/{audit.pk}/pairs/new", TOO_LONG | {"model": "Qwen3"}).text
    assert "Refused: 40,960 tokens" in operator.post(f"/audits/{audit.pk}/pairs/new", TOO_LONG, follow=True).text
    operator.post(f"/audits/{audit.pk}/edit", form | {"cron": "@daily"})
    assert Pair.objects.get().audit.cron == "0 0 * * *"


def test_run_now_twice_is_one_run(operator_api):
    audit = operator_api.post("/api/v1/audits", {"name": "all"}).json()
    assert (audit["deployments"], audit["servers"]) == (["*"], ["*"])
    first, second = (operator_api.post(f"/api/v1/audits/{audit['id']}/runs").json() for _ in range(2))
    assert first == second and first["status"] == "queued"


@pytest.mark.parametrize("pair", [{"gpu": "Z80"}, {"model": "../outside"}, {"max_model_len": -5}])
def test_an_audit_with_a_bad_pair_is_not_stored(operator_api, pair):
    assert operator_api.post("/api/v1/audits", {"name": "bad", "pairs": [TOO_LONG | pair]}).status_code == 422
    assert not Audit.objects.filter(name="bad").exists()


def test_an_acknowledged_finding_leaves_the_overview_but_not_the_metrics(operator, viewer_api):
    run(make_audit(pairs=[TOO_LONG]))
    url = Finding.objects.get().get_absolute_url()
    assert "Would not start" in operator.get("/").text
    assert "Try it" in operator.post(f"{url}/acknowledge", follow=True).text
    assert "Would not start" not in operator.get("/").text
    assert viewer_api.get("/api/v1/findings?state=acknowledged").json()["items"][0]["acknowledged_by"] == "operator"
    metrics = viewer_api.get("/metrics").text
    assert 'kvdash_findings_open{severity="critical"} 1.0' in metrics
    assert 'kvdash_audit_status{name="nightly",status="findings"} 1.0' in metrics
    operator.post(f"{url}/reopen")
    assert Finding.objects.get().state == "open"


def test_the_gravest_findings_come_first(viewer):
    run(make_audit(pairs=[TOO_LONG, TOO_LONG | {"name": "short", "max_model_len": 16}], policy={"least_context": 32}))
    for page in (viewer.get("/").text, viewer.get("/findings").text):
        assert page.index("Would not start") < page.index("Less context than the policy")


def test_a_servers_page_leads_to_a_channel_for_that_server(admin):
    server = WatchedServer.objects.create(name="a & b")
    link = re.search(r'href="([^"]+)">Notify me', admin.get(server.get_absolute_url()).text)[1]
    assert admin.get(link).context["form"]["only"].value() == "a & b"


def test_a_servers_page_tells_apart_what_two_audits_find(viewer):
    server = WatchedServer.objects.create(name="never scraped")
    for name in ("hourly", "nightly"):
        run(make_audit(name=name, servers=["*"]))
    page = viewer.get(server.get_absolute_url()).text
    assert sorted(re.findall(r"from the audit (\w+)", page)) == ["hourly", "nightly"]


def test_deleting_an_audit_resolves_its_findings(operator):
    run(audit := make_audit(pairs=[TOO_LONG]))
    operator.post(f"/audits/{audit.pk}/delete")
    assert "Its audit was deleted" in operator.get(Finding.objects.get().get_absolute_url()).text


def test_the_list_of_findings_finds_and_sorts_each_by_its_own_state(viewer):
    run(make_audit(pairs=[TOO_LONG | {"name": f"pair {number}"} for number in range(4)]))
    now = timezone.now()
    marks = [{"acknowledged_by": "ada"}, {"resolved_at": now}, {"silenced_until": now + timedelta(hours=1)}]
    for number, mark in enumerate(marks):
        Finding.objects.filter(target=f"pair {number}").update(**mark)

    def states(**query):
        rows = viewer.get("/findings", {"state": "all", **query}).context["table"]["rows"]
        return [finding.state for finding, _ in rows]

    assert states(sort="shown_state") == sorted(STATES)
    assert [states(q=state) for state in STATES] == [[state] for state in STATES]
