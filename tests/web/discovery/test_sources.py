"""Adding and changing sources. The only server that they name is a stand-in."""

import pytest

from kvdash.audits.models import Channel, Finding
from kvdash.fleet.discovery import answers
from kvdash.fleet.discovery.services import following
from kvdash.fleet.models import DiscoverySource, WatchedServer
from support.watched import stand_in

SOURCES = "/api/v1/sources"
KINDS = ["kubernetes", "prometheus"]


class Always(dict):
    def get(self, path, default):
        return self["answer"]


@pytest.fixture
def other():
    """A server that gives one answer to every request."""
    with stand_in() as server:
        server.answers = Always(answer=404)
        yield server


@pytest.mark.parametrize(
    ("kind", "field", "given", "stored"),
    [
        ("kubernetes", "url", " 127.0.0.1:6443/ ", "https://127.0.0.1:6443"),
        ("prometheus", "url", "127.0.0.1:9090/prom/api/v1/query", "http://127.0.0.1:9090/prom"),
        ("Kubernetes", "namespaces", ["LLM, test;llm"], ["llm", "test"]),
        ("prometheus", "selector", ' {job="a,b", x=~"}.*",} ', 'job="a,b", x=~"}.*"'),
    ],
)
def test_what_is_typed_is_read_as_it_is_meant(admin_api, kind, field, given, stored):
    added = admin_api.post(SOURCES, {"name": "a", "kind": kind, "url": "127.0.0.1:1", field: given})
    assert added.json()[field] == stored


@pytest.mark.parametrize(
    ("kind", "field", "given"),
    [
        ("consul", "kind", "consul"),
        ("kubernetes", "url", ""),
        ("kubernetes", "url", "file:///tmp/config"),
        ("prometheus", "url", "http://me:password@127.0.0.1:1"),
        ("kubernetes", "token", "two\nlines"),
        ("kubernetes", "username", "me"),
        ("kubernetes", "ca_certificate", "not one"),
        ("kubernetes", "ca_certificate", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"),
        ("kubernetes", "namespaces", ["../nodes"]),
        ("kubernetes", "selector", 'app="vllm"'),
        ("prometheus", "selector", "job=vllm"),
        ("prometheus", "selector", 'a="b"} or {c="d"'),
        ("prometheus", "group_by", "app.kubernetes.io/name"),
    ],
)
def test_a_mistake_is_refused_at_its_field(admin_api, kind, field, given):
    answer = admin_api.post(SOURCES, {"name": "a", "kind": kind, "url": "127.0.0.1:1", field: given})
    assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, field)


def test_secrets_are_never_shown_and_do_not_follow_a_new_url(admin, admin_api, other, add_source):
    follow = add_source(kind="prometheus", url=other.url, username="me", token="s3cret")
    source = DiscoverySource.objects.get()
    WatchedServer.objects.create(name="chat", source=source, api_key="s3cret")
    same, path = {"name": "a", "kind": "prometheus", "url": other.url}, f"{SOURCES}/{source.pk}"
    follow()
    admin_api.put(path, same)
    follow()
    for page in (path, "/api/v1/activity", f"/sources/{source.pk}", f"/sources/{source.pk}/edit"):
        assert "s3cret" not in admin.get(page).text
    admin_api.put(path, same | {"url": f"{other.url}/elsewhere"})
    follow()
    assert [sent for _, sent in other.asked] == ["Basic bWU6czNjcmV0", "Bearer s3cret", None]
    assert WatchedServer.objects.get().api_key == ""


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (302, "It redirects"),
        (503, "It answers 503."),
        ("<html>private</html>", "Its answer is not that of"),
        ({"private": 1}, "Its answer is not that of"),
        (" " * 2000, "Its answer is larger than"),
    ],
    ids=["redirect", "error", "page", "other JSON", "large"],
)
def test_another_servers_answer_is_a_finding_and_is_not_quoted(other, add_source, monkeypatch, kind, answer, problem):
    monkeypatch.setattr(answers, "MAX_BYTES", 1000)
    other.answers["answer"] = answer
    assert add_source(kind=kind, url=other.url)() == {}
    message = Finding.objects.get().message
    assert (problem in message, "private" in message, len(other.asked)) == (True, False, 1)


def test_a_prometheus_that_scrapes_nothing_is_a_finding(other, add_source):
    other.answers["answer"] = {"data": {"result": []}}
    add_source(kind="prometheus", url=other.url)()
    assert "has scraped no target" in Finding.objects.get().message


def test_a_source_that_is_being_asked_is_not_asked_again(other, add_source, monkeypatch):
    follow, look_at = add_source(kind="prometheus", url=other.url), following.look_at
    monkeypatch.setattr(following, "look_at", lambda source: following.follow_source(source.pk) or look_at(source))
    follow()
    follow()
    assert len(other.asked) == 2


def test_a_channel_follows_a_renamed_source_and_its_alert_ends_with_it(admin_api, other, add_source):
    follow = add_source(kind="prometheus", url=other.url)
    channel = Channel.objects.create(name="team", url=f"json://{other.url[7:]}", only=["production"])
    follow()
    path = f"{SOURCES}/{DiscoverySource.objects.get().pk}"
    admin_api.put(path, {"name": "monitoring", "kind": "prometheus", "url": other.url})
    channel.refresh_from_db()
    assert (channel.only, Finding.objects.get().target) == (["monitoring"], "monitoring")
    admin_api.delete(path)
    follow()
    assert not Finding.objects.unresolved().exists()
