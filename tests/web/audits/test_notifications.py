"""Every message here goes to a server of the test's own, on loopback."""

from datetime import timedelta

import pytest
from apprise.plugins import pagerduty
from apprise.plugins.slack import NotifySlack
from django.utils import timezone

from kvdash.audits.models import Channel, Delivery, Finding
from kvdash.audits.sending import read_address
from kvdash.audits.services import deliveries, findings
from kvdash_inference.errors import InputError
from support.audited import TOO_LONG, make_audit, run
from support.receivers import mail_server

FITTING = TOO_LONG | {"max_model_len": 100}


def deliver(later_s=0):
    deliveries.deliver_due(timezone.now() + timedelta(seconds=later_s))


@pytest.fixture
def channel(admin_api):
    def add(url, **given):
        answer = admin_api.post("/api/v1/channels", {"url": url, **given})
        assert answer.status_code == 201, answer.text
        return answer.json()

    return add


def titles(hook):
    deliver()
    return [message["title"] for message in hook.received]


def test_a_webhook_hears_once_of_a_finding_and_once_of_its_end(channel, hook, settings):
    settings.KVDASH_URL = "https://kvdash.example"
    channel(f"{hook.url}/in?key=a%20b&template=x")
    run(audit := make_audit(pairs=[TOO_LONG]))
    run(audit)
    assert titles(hook) == ["[critical] long: Would not start"]
    assert hook.paths == ["/in?key=a+b&template=x"]
    assert "Checked remedy: " in hook.received[0]["message"]
    assert hook.received[0]["message"].endswith(f"https://kvdash.example/findings/{Finding.objects.get().pk}")
    run(make_audit(audit, pairs=[FITTING]))
    assert titles(hook)[1:] == ["[resolved] long: Would not start"]


def test_a_pasted_slack_webhook_is_told_of_what_is_open_and_calls_nobody(channel, hook, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", hook.url)
    run(make_audit(pairs=[TOO_LONG | {"name": "<!channel> @everyone"}]))
    assert channel("https://hooks.slack.com/services/T0/B0/SECRET")["name"] == "Slack"
    deliver()
    assert hook.paths == ["/T0/B0/SECRET"]
    sent = str(hook.received)
    assert "Would not start" in sent and "<!channel" not in sent and "@everyone" not in sent


def test_pagerduty_gets_an_incident_and_its_resolution(channel, hook, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", hook.url)
    hook.status = 202
    channel("pagerduty://integration@key", least_severity="critical")
    run(audit := make_audit(pairs=[TOO_LONG]))
    deliver()
    run(make_audit(audit, pairs=[FITTING]))
    deliver()
    assert [event["event_action"] for event in hook.received] == ["trigger", "resolve"]
    assert len({event["dedup_key"] for event in hook.received}) == 1


def test_mail_keeps_a_name_as_text(channel):
    with mail_server() as server:
        channel(f"mailto://127.0.0.1:{server.port}?from=kvdash@example.com&to=ops@example.com")
        run(make_audit(pairs=[TOO_LONG | {"name": "<b>é"}, TOO_LONG | {"gpu": "H100-80GB"}]))
        deliver()
    [mail] = server.received
    assert (mail["To"], mail["Subject"]) == ("ops@example.com", "[critical] <b>é: Would not start")
    assert "It would be refused" in mail.get_body(["plain"]).get_content()


def test_a_message_is_tried_again_in_order_and_at_last_given_up(channel, hook):
    channel(hook.url)
    hook.status = 503
    run(audit := make_audit(pairs=[TOO_LONG]))
    deliver()
    run(make_audit(audit, pairs=[FITTING]))
    hook.status = 200
    assert titles(hook) == []
    assert "503" in Delivery.objects.earliest("pk").error
    deliver(later_s=11)
    assert titles(hook) == ["[critical] long: Would not start", "[resolved] long: Would not start"]
    hook.status = 500
    run(make_audit(audit, pairs=[TOO_LONG]))
    for _ in range(12):
        deliver(later_s=10**4)
    assert list(Delivery.objects.order_by("pk").values_list("state", "attempts")) == [
        ("sent", 2),
        ("sent", 1),
        ("failed", 9),
    ]


def test_what_waits_is_sent_as_soon_as_its_channel_answers_again(channel, hook, admin_api):
    pk, hook.status = channel(hook.url)["id"], 503
    run(make_audit(pairs=[TOO_LONG]))
    for _ in range(7):
        deliver(later_s=10**4)
    hook.status = 200
    admin_api.post(f"/api/v1/channels/{pk}/test")
    assert titles(hook) == ["kvdash test", "[critical] long: Would not start"]


def test_many_findings_are_one_message_and_a_channel_gets_only_its_own(channel, hook):
    channel(hook.url, only=["prod*"])
    names = ["staging", *(f"Production {number}" for number in range(6))]
    run(make_audit(pairs=[TOO_LONG | {"name": name} for name in names]))
    assert titles(hook) == ["Findings: 6 open, 0 resolved"]


def test_a_silence_outlasts_a_relapse_and_ends_with_a_reminder(channel, hook, operator_api):
    channel(hook.url)
    run(audit := make_audit(pairs=[TOO_LONG]))
    silenced = operator_api.post(f"/api/v1/findings/{Finding.objects.get().pk}/silence", {"hours": 2})
    assert silenced.json()["state"] == "silenced"
    run(make_audit(audit, pairs=[FITTING]))
    run(make_audit(audit, pairs=[TOO_LONG]))
    assert list(Delivery.objects.order_by("pk").values_list("tone", flat=True)) == ["critical", "resolved"]
    for _ in range(2):
        findings.end_silences(timezone.now() + timedelta(hours=3))
    assert Delivery.objects.filter(tone="critical").count() == 2


def test_the_test_button_says_what_went_wrong_and_no_page_shows_the_secret(admin, admin_api, hook):
    hook.status = 307
    page = admin.post(
        "/channels", {"url": f"{hook.url}/SECRET", "only": "prod", "least_severity": "warning"}, follow=True
    )
    assert "The test did not reach Webhook" in page.text and "Nothing is named prod yet" in page.text
    assert hook.paths == ["/SECRET"]
    hook.status, pk = 200, Channel.objects.get().pk
    assert admin_api.put(f"/api/v1/channels/{pk}", {"name": "ops"}).status_code == 200
    assert admin_api.post(f"/api/v1/channels/{pk}/test").json()["state"] == "sent"
    paths = ("/channels", f"/channels/{pk}", "/activity", "/audits/export", "/api/v1/channels", "/api/v1/deliveries")
    refused = admin.post("/channels", {"url": "nonsense://SECRET"})
    assert "SECRET" not in "".join([page.text, refused.text, *(admin.get(path).text for path in paths)])


@pytest.mark.parametrize(
    "url",
    [
        *("syslog://", "syslog://user", "dbus://x", "windows://x", "file://x", "", "json://", "json://[", "slack://x"),
        "slack://T0/B0/C0?template=notes.json",
        "slack://T0/B0/C0?to=a;Templ%61te=notes.json",
        "https://hooks.slack.com/services/T0/B0/C0?template=notes.json",
        "mailto://127.0.0.1?to=a@example.com&pgppub=key.asc",
        "json://127.0.0.1?redirect=yes",
        "json://127.0.0.1 syslog://",
    ],
)
def test_an_address_that_acts_locally_or_names_a_file_is_refused(url):
    with pytest.raises(InputError):
        read_address(url)
