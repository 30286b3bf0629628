import gzip
import socket
import threading
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.accounts.models import Activity
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching import scraping
from kvdash.fleet.watching.addresses import base_url
from kvdash.fleet.watching.services.scrapes import scrape_servers
from support.checks import ask
from support.watched import stand_in, vllm_metrics

SERVERS = "/api/v1/watched-servers"


@pytest.fixture
def vllm():
    with stand_in() as server:
        yield server


@pytest.fixture
def watch(admin_api, vllm):
    """Adds the stand-in, and gives a function that scrapes it and reads it back."""

    def add(**fields):
        added = admin_api.post(SERVERS, {"name": "production", "url": vllm.url, **fields})
        assert added.status_code == 201, added.content

        def scraped(part=""):
            scrape_servers()
            return admin_api.get(f"{SERVERS}/{added.json()['id']}{part}").json()

        return scraped

    return add


def test_a_server_shows_its_occupancy_pool_and_settings(watch):
    server = watch()()
    assert (server["state"], server["engine"], server["engine_count"]) == ("online", "vllm", 1)
    assert {"usage": 0.25, "running": 3, "hit_rate": 0.4, "host_usage": None}.items() <= server["occupancy"].items()
    assert {"version": "0.19.0", "model": "Qwen/Qwen3-8B", "kv_tokens": 32_000}.items() <= server["facts"].items()
    assert server["facts"]["settings"]["max_model_len"] == 8192


def test_a_server_that_goes_down_is_stale_and_not_zero(watch, vllm, viewer):
    scraped = watch()
    scraped()
    vllm.shutdown()
    vllm.server_close()
    server = scraped()
    assert (server["state"], server["occupancy"]["usage"]) == ("stale", 0.25)
    assert "cannot be reached" in server["problem"]
    assert "These figures are stale" in viewer.get(f"/watched-servers/{server['id']}").text
    exported = viewer.get("/metrics").text
    assert 'kvdash_up{kind="server",name="production"} 0' in exported
    assert "kvdash_cache_usage_ratio{" not in exported


def test_figures_that_no_worker_renews_are_stale(watch):
    watch()()
    server = WatchedServer.objects.get()
    server.scraped_at -= timedelta(minutes=1)
    assert server.state == "stale"


def test_a_scrape_by_a_clock_far_ahead_is_not_fresh_and_holds_back_no_other(watch, vllm):
    scraped = watch()
    scraped()
    ahead = timezone.now() + timedelta(days=400)
    WatchedServer.objects.update(scraped_at=ahead, described_at=ahead)
    assert WatchedServer.objects.get().state == "stale"
    vllm.answers |= {"/metrics": vllm_metrics(usage=0.5), "/version": {"version": "0.20.0"}}
    server = scraped()
    assert (server["state"], server["occupancy"]["usage"]) == ("online", 0.5)
    assert server["facts"]["version"] == "0.20.0"


def test_a_redirect_is_not_followed(watch, vllm):
    vllm.answers |= {"/metrics": 302, "/elsewhere": vllm_metrics()}
    server = watch()()
    assert (server["state"], server["occupancy"]) == ("unreachable", None)
    assert "redirects are not followed" in server["problem"]
    assert [path for path, _ in vllm.asked] == ["/metrics"]


def test_a_page_that_unpacks_past_the_cap_is_refused(watch, vllm):
    def compressed(handler):
        handler.send_response(200)
        handler.send_header("Content-Encoding", "gzip")
        handler.end_headers()
        handler.wfile.write(gzip.compress(b"#" * (scraping.MAX_BYTES + 1)))

    vllm.answers["/metrics"] = compressed
    assert "larger than 8 MiB" in watch()()["problem"]


def test_a_server_that_trickles_times_out(watch, vllm, monkeypatch):
    def trickle(handler):
        handler.send_response(200)
        handler.end_headers()
        for _ in range(500):
            handler.wfile.write(b"#")
            time.sleep(0.02)

    monkeypatch.setattr(scraping, "TIMEOUT_S", 0.2)
    vllm.answers["/metrics"] = trickle
    assert "did not answer within" in watch()()["problem"]


def test_the_key_is_sent_and_never_shown(watch, vllm, admin, admin_api):
    server = watch(api_key="sk-private")()
    assert {key for _, key in vllm.asked} == {"Bearer sk-private"}
    assert server["has_api_key"]
    page = f"/watched-servers/{server['id']}"
    shown = [admin.get(path).text for path in (page, f"{page}/edit", "/watched-servers", SERVERS)]
    assert "sk-private" not in str([*shown, *Activity.objects.values()])

    def replace(url):
        return admin_api.put(f"{SERVERS}/{server['id']}", {"name": "production", "url": url}).json()

    assert replace(vllm.url)["has_api_key"]
    assert {"has_api_key": False, "occupancy": None}.items() <= replace(f"{vllm.url}/other").items()


def test_sglangs_own_key_is_not_kept_from_its_description(watch, vllm):
    vllm.answers["/metrics"] = 'sglang:token_usage{model_name="m"} 0.5\n'
    vllm.answers["/get_server_info"] = {"api_key": "sk-its-own", "max_total_num_tokens": 9000, "tp_size": 2}
    facts = watch()()["facts"]
    assert (facts["kv_tokens"], facts["settings"]["tensor_parallel_size"]) == (9000, 2)
    assert "sk-its-own" not in str(list(WatchedServer.objects.values()))


def test_an_sglang_pool_is_compared_by_sglangs_rules_with_its_own_flags(watch, vllm):
    # A real start of Qwen3-8B on an L4.
    info = {"version": "0.5.22", "model_path": "Qwen/Qwen3-8B", "mem_fraction_static": 0.85, "context_length": None}
    vllm.answers["/metrics"] = "sglang:token_usage 0.5\n"
    vllm.answers["/server_info"] = info | {"max_total_num_tokens": 22939}
    assert {"measured": 22939, "agrees": True}.items() <= watch(gpu="L4")("/comparison").items()
    vllm.answers["/server_info"] = info | {"max_total_num_tokens": 9000, "max_total_tokens": 9000}
    assert watch(name="limited", url=f"{vllm.url}/", gpu="L4")("/comparison")["predicted"] == 9000


def test_a_hybrid_models_fullest_pool_is_named_and_alerted_on(watch, vllm, viewer):
    usages = {"token_usage": 0.95, "full_token_usage": 0.2, "mamba_usage": 0.95}
    vllm.answers["/metrics"] = "".join(f"sglang:{name} {usage}\n" for name, usage in usages.items())
    server = watch()()
    assert server["occupancy"]["usage"] == 0.2
    assert "Mamba pool 95%" in viewer.get(f"/watched-servers/{server['id']}").text
    assert 'kvdash_cache_fullest_usage_ratio{kind="server",name="production"} 0.95' in viewer.get("/metrics").text


def test_its_pool_is_compared_with_the_check(watch, vllm, admin_api, viewer):
    request = {"model": "Qwen/Qwen3-8B", "engine": "vllm", "engine_version": "0.19.0", "hardware": {"gpu": "L40S"}}
    settings = {"max_model_len": 8192, "gpu_memory_utilization": 0.9}
    predicted = admin_api.post("/api/v1/checks", request | {"settings": settings}).json()["num_blocks"]
    scraped = watch(gpu="l40s")
    vllm.answers["/metrics"] = vllm_metrics(blocks=predicted + 1)
    assert {"predicted": predicted, "agrees": True}.items() <= scraped("/comparison").items()
    vllm.answers["/metrics"] = vllm_metrics(blocks=predicted // 2)
    assert scraped("/comparison")["difference"] == pytest.approx(-0.5, abs=0.001)
    assert "outside the range" in viewer.get(f"/watched-servers/{scraped()['id']}/comparison").text


def test_data_parallel_ranks_with_an_extensible_cache_are_compared_one_by_one(watch, vllm):
    predicted = ask("Qwen/Qwen3-8B", "L40S", version="0.36.0", max_model_len=8192, block_size=16).num_blocks
    ranks = (vllm_metrics(blocks=2 * predicted, engine=rank) for rank in range(2))
    vllm.answers["/metrics"] = "".join(ranks).replace('utilization="0.9"', 'utilization="None"')
    vllm.answers["/version"] = {"version": "0.36.0"}
    compared = watch(gpu="l40s", gpu_count=2)("/comparison")
    assert (compared["measured"], compared["predicted"]) == (predicted, predicted)


def test_a_comparison_says_what_it_lacks(watch):
    assert "which GPUs" in watch()("/comparison")["detail"]


def test_only_an_admin_names_a_url(operator_api, vllm):
    assert operator_api.post(SERVERS, {"name": "x", "url": vllm.url}).status_code == 403


@pytest.mark.parametrize("typed", ["gpu-1:8000", " http://GPU-1:8000/ ", "gpu-1:8000/metrics", "http://gpu-1:8000/v1/"])
def test_an_address_may_be_copied_from_anywhere(typed):
    assert base_url(typed) == "http://gpu-1:8000"


@pytest.mark.parametrize(
    "fields",
    [
        *({"url": url} for url in ("", "ftp://gpu-1", "http://", "http://a b", "gpu-1:99999", "http://me:pw@gpu-1")),
        {"name": " "},
        {"api_key": "two\nlines"},
        {"gpu": "no such card"},
        {"gpu": "L4", "gpu_count": 0},
    ],
)
def test_bad_input_stores_nothing(admin_api, fields):
    assert admin_api.post(SERVERS, {"name": "x", "url": "gpu-1:8000", **fields}).status_code == 422
    assert not WatchedServer.objects.exists()


def test_the_form_adds_a_server_and_shows_what_it_refuses(admin, vllm):
    assert "takes no password" in admin.post("/watched-servers/new", {"name": "x", "url": "me:pw@gpu-1"}).text
    page = admin.post("/watched-servers/new", {"name": "<b>x</b>", "url": vllm.url}, follow=True).text
    assert "&lt;b&gt;x" in page
    assert "Waiting for the first scrape" in page


def test_a_fault_with_one_server_is_its_own_problem(watch, admin_api, monkeypatch):
    read_metrics = scraping.read_metrics
    monkeypatch.setattr(scraping, "read_metrics", lambda text: 1 / 0 if text == "odd" else read_metrics(text))
    with stand_in("odd") as odd:
        admin_api.post(SERVERS, {"name": "odd", "url": odd.url})
        assert watch()()["state"] == "online"
    assert "ZeroDivisionError" in WatchedServer.objects.get(name="odd").problem


def test_a_name_server_that_hangs_holds_up_no_round(monkeypatch):
    may_answer, has_answered = threading.Event(), threading.Event()

    def hang(*arguments, **options):
        may_answer.wait(60)
        has_answered.set()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    monkeypatch.setattr(scraping, "TIMEOUT_S", 0.1)
    [problem] = scraping.scrape_all([scraping.ScrapeTarget("http://localhost", "", describe=False)])
    assert "did not answer within" in str(problem) and not has_answered.is_set()
    may_answer.set()


def test_what_a_server_said_of_itself_outlasts_an_answer_that_fails(watch, vllm):
    scraped = watch()
    facts = scraped()["facts"]
    WatchedServer.objects.update(described_at=None)
    vllm.answers["/v1/models"] = 503
    assert (scraped()["state"], scraped()["facts"]) == ("online", facts)


def test_a_length_that_is_not_known_is_not_taken_for_the_models_own(watch, vllm):
    vllm.answers["/v1/models"] = 401
    assert "does not give its context length" in watch(gpu="L4")("/comparison")["detail"]


def test_a_name_may_have_joiners_and_any_other_hidden_character_is_named(watch, admin_api):
    name = "prod \N{WOMAN}\N{ZWJ}\N{ROCKET}"
    assert watch(name=name)()["name"] == name
    assert admin_api.post("/api/v1/audits", {"name": name, "servers": [name]}).status_code == 201
    refused = admin_api.post(SERVERS, {"name": "prod\N{ZERO WIDTH SPACE}", "url": "gpu-1:8000"})
    assert "hidden character U+200B" in refused.json()["detail"]
