"""Every message here goes to a server of the test's own, on loopback."""

import threading
from datetime import timedelta

import pytest
from apprise.plugins import pagerduty
from apprise.plugins.slack import NotifySlack
from django.utils import timezone

from kvdash.audits import sending
from kvdash.audits.models import Channel, Delivery, Finding
from kvdash.audits.sending import read_address
from kvdash.audits.services import deliveries, silences
from kvdash_inference.errors import InputError
from support.audited import TOO_LONG, make_audit, run
from support.receivers import mail_server
from support.watched import stand_in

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


def test_a_message_is_tried_again_in_order_and_given_up_only_once_its_finding_has_ended(channel, hook):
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
    attempts = Delivery.objects.order_by("pk").values_list("state", "attempts")
    assert list(attempts.all()) == [("sent", 2), ("sent", 1), ("queued", 12)]
    run(make_audit(audit, pairs=[FITTING]))
    for _ in range(12):
        deliver(later_s=10**4)
    assert list(attempts.all())[2:] == [("failed", 13), ("failed", 9)]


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
        silences.end_silences(timezone.now() + timedelta(hours=3))
    assert Delivery.objects.filter(tone="critical").count() == 2


def test_a_silence_is_shown_and_can_be_ended_after_its_finding_resolves(channel, hook, operator):
    channel(hook.url)
    run(audit := make_audit(pairs=[TOO_LONG]))
    url = Finding.objects.get().get_absolute_url()
    operator.post(f"{url}/silence", {"hours": 2})
    run(make_audit(audit, pairs=[FITTING]))
    assert url in operator.get("/findings?state=silenced").text
    assert "It is still silenced" in operator.get(url).text
    operator.post(f"{url}/reopen")
    assert Finding.objects.get().state == "resolved"
    run(make_audit(audit, pairs=[TOO_LONG]))
    assert Delivery.objects.filter(tone="critical").count() == 2


def test_a_silence_that_is_shortened_after_a_relapse_stays_short(operator_api):
    run(audit := make_audit(pairs=[TOO_LONG]))
    for hours in (100, 1):
        pk = Finding.objects.unresolved().get().pk
        operator_api.post(f"/api/v1/findings/{pk}/silence", {"hours": hours})
        run(make_audit(audit, pairs=[FITTING]))
        run(make_audit(audit, pairs=[TOO_LONG]))
    assert Finding.objects.in_state("silenced").count() == 1
    silences.end_silences(timezone.now() + timedelta(hours=2))
    assert not Finding.objects.in_state("silenced")


@pytest.mark.parametrize("deaf", [{"enabled": False}, {"only": ["other"]}, {"least_severity": "critical"}])
def test_a_channel_hears_once_of_what_it_has_missed(channel, hook, admin_api, deaf):
    pk = channel(hook.url, **deaf)["id"]
    run(make_audit(pairs=[FITTING], policy={"least_context": 200}))
    assert titles(hook) == []
    for _ in range(2):
        admin_api.put(f"/api/v1/channels/{pk}", {})
    assert titles(hook) == ["[warning] long: Less context than the policy"]


@pytest.mark.parametrize("deaf", [{"enabled": False}, {"only": ["other"]}])
def test_a_channel_that_heard_of_a_finding_hears_of_its_end(channel, hook, admin_api, deaf):
    pk = channel(hook.url)["id"]
    run(audit := make_audit(pairs=[TOO_LONG]))
    deliver()
    admin_api.put(f"/api/v1/channels/{pk}", deaf)
    run(make_audit(audit, pairs=[FITTING]))
    admin_api.put(f"/api/v1/channels/{pk}", {})
    assert titles(hook) == ["[critical] long: Would not start", "[resolved] long: Would not start"]


def test_a_channel_hears_of_no_end_whose_start_it_missed(channel, hook, operator_api):
    run(audit := make_audit(pairs=[TOO_LONG]))
    operator_api.post(f"/api/v1/findings/{Finding.objects.get().pk}/acknowledge")
    channel(hook.url)
    run(make_audit(audit, pairs=[FITTING]))
    assert titles(hook) == []


def test_a_new_address_hears_of_what_is_open(channel, hook, admin_api):
    pk = channel(f"{hook.url}/old")["id"]
    run(make_audit(pairs=[TOO_LONG]))
    deliver()
    admin_api.put(f"/api/v1/channels/{pk}", {"url": f"{hook.url}/new"})
    deliver()
    assert hook.paths == ["/old", "/new"]


@pytest.mark.parametrize(
    ("host", "listened_at", "expected"),
    [
        ("dash.example:81", "http://127.0.0.1:9000", "http://dash.example:81"),
        ("localhost:8000", "http://127.0.0.1:9000", "http://127.0.0.1:9000"),
        ("localhost:7000", None, "http://localhost:7000"),
    ],
    ids=["by a host name", "since moved to another port", "a worker on another machine"],
)
def test_a_message_has_a_link_with_no_setting(admin_api, settings, tmp_path, host, listened_at, expected):
    settings.KVDASH_HOME, settings.ALLOWED_HOSTS = tmp_path, ["*"]
    if listened_at:
        (tmp_path / "address").write_text(listened_at)
    admin_api.post("/api/v1/channels", {"url": "http://127.0.0.1:1"}, HTTP_HOST=host)
    run(make_audit(pairs=[TOO_LONG]))
    assert Delivery.objects.get().body.endswith(f"\n{expected}/findings/{Finding.objects.get().pk}")


def test_a_service_that_trickles_is_given_up_on_and_holds_up_no_other(channel, hook, monkeypatch):
    is_over, heard_meanwhile = threading.Event(), []

    def trickle(handler):
        while not is_over.wait(0.05):
            handler.wfile.write(b"H")
            heard_meanwhile[:] = hook.received

    monkeypatch.setattr(sending, "SEND_TIMEOUT_S", 2)
    with stand_in() as slow:
        slow.answers["/hook"] = trickle
        channel(f"{slow.url}/hook")
        channel(hook.url)
        run(make_audit(pairs=[TOO_LONG]))
        deliver()
        is_over.set()
    assert heard_meanwhile
    assert list(Delivery.objects.order_by("pk").values_list("state", flat=True)) == ["queued", "sent"]


def test_a_retry_that_was_timed_by_a_clock_far_ahead_is_sent(channel, hook):
    channel(hook.url)
    run(make_audit(pairs=[TOO_LONG]))
    Delivery.objects.update(next_attempt_at=timezone.now() + timedelta(days=400))
    assert titles(hook) == ["[critical] long: Would not start"]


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


@pytest.mark.parametrize("is_digest_first", [True, False])
def test_no_resolution_overtakes_a_message_that_is_being_tried_again(channel, hook, is_digest_first):
    channel(hook.url)
    pairs = [TOO_LONG | {"name": f"pair {number}"} for number in range(6)]
    steps = [pairs, pairs[1:]] if is_digest_first else [pairs[:3], pairs, []]
    hook.status, audit = 503, None
    for step in steps[:-1]:
        run(audit := make_audit(audit, pairs=step))
    for _ in range(6):
        deliver()
    hook.status = 200
    run(make_audit(audit, pairs=steps[-1]))
    assert titles(hook) == []

    for _ in range(7):
        deliver(later_s=10**4)
    assert titles(hook) == list(Delivery.objects.order_by("pk").values_list("title", flat=True))
