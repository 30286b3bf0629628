import csv
from html import unescape

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import MULTIPART_CONTENT

from support.shapes import TINY
from support.traces import as_jsonl, chat_rows

DEMAND = {"model": "llama-3.3-70b", "context": 8192, "users": 200, "engine": "vllm"}
PROMISE = {
    "model": "qwen3-8b",
    "engine": "vllm",
    "load": {"input_len": 1000, "output_len": 200, "request_rate": 20},
    "ttft_ms": 400,
    "percentile": 99,
    "prices": {"L40S": 1.1, "H100": 2.5},
    "owned": {"L40S": 16, "H100": 8},
    "only_owned": True,
}


@pytest.fixture
def priced(operator_api):
    for card in ({"gpu": "L40S", "price_per_hour": 0.5}, {"gpu": "h100", "price_per_hour": 2.5, "owned": 8}):
        assert operator_api.post("/api/v1/hardware-profiles", card).status_code == 201


def best(client, **changes):
    return client.post("/api/v1/plans?limit=1", DEMAND | changes).json()["setups"][0]


def test_stored_prices_and_counts_rank_the_set_ups_unless_the_request_has_its_own(priced, viewer_api):
    assert best(viewer_api)["gpu"] == "L40S"
    assert best(viewer_api, only_owned=True)["gpu"] == "H100-80GB"
    assert best(viewer_api, prices={"H100": 0.1})["gpu"] == "H100-80GB"


def test_a_changed_price_changes_the_same_search(priced, operator_api):
    assert best(operator_api)["gpu"] == "L40S"
    operator_api.post("/api/v1/hardware-profiles", {"gpu": "H200", "price_per_hour": 0.1})
    assert best(operator_api)["gpu"] == "H200"


@pytest.mark.parametrize("asked", [{"prices": {"H200": 0.25}}, {"model": TINY, "context": 1024}])
def test_an_answers_links_lead_to_the_same_search_and_to_a_check_that_fits(viewer_api, viewer, asked):
    plan = viewer_api.post("/api/v1/plans?limit=20", DEMAND | asked).json()
    first = plan["setups"][0]
    page = viewer.get(plan["url"])
    assert page.context["setup_count"] == plan["count"] > len(plan["setups"])
    assert first["command"] in unescape(page.text)
    assert "Fits" in viewer.get(first["url"]).text


def test_the_page_answers_for_both_engines_and_draws_the_reach(viewer):
    page = viewer.get("/search", DEMAND | {"engine": ""})
    for words in ("kvdash serve", "vllm serve", "Ceiling", "data-plot", "Set your prices"):
        assert words in page.text
    chart = page.context["chart"]
    [asked] = chart.annotations
    assert (asked.x, asked.y) == (DEMAND["users"], DEMAND["context"])
    for trace in chart.traces:
        assert any(users >= asked.x and context >= asked.y for users, context in trace.points), trace


def test_the_list_narrows_sorts_and_exports(viewer):
    rows = [row["setup"] for row in viewer.get("/search", DEMAND | {"card": "H200", "sort": "users"}).context["rows"]]
    assert {setup.offer.device.name for setup in rows} == {"H200"}
    assert rows[0].users > rows[-1].users
    exported = list(csv.DictReader(viewer.get("/search", DEMAND | {"format": "csv"}).text[1:].splitlines()))
    assert len(exported) == viewer.get("/search", DEMAND).context["setup_count"]
    assert exported[0]["command"].startswith("vllm serve")
    narrowed = viewer.get("/search", DEMAND | {"card": "H200", "sort": "users", "format": "csv"}).text[1:]
    assert [(row["gpu"], int(row["users"])) for row in csv.DictReader(narrowed.splitlines())] == [
        ("H200", setup.users) for setup in rows
    ]


def test_a_row_and_the_check_that_it_opens_count_the_same_users(viewer):
    rows = viewer.get("/search", DEMAND | {"users": 3000}).context["rows"]
    assert len({row["setup"].replicas for row in rows}) > 2
    for row in rows:
        page = viewer.get(row["check_url"])
        [answer] = page.context["answers"]
        assert answer.result.users == row["setup"].users
        assert sorted(answer.command.split(" --")) == sorted(row["setup"].command.split(" --"))
        assert f"<dd>{answer.result.users:,}<small>of 8,192 tokens" in page.text


def test_a_load_gives_the_same_figures_in_the_api_the_row_and_its_check(viewer, viewer_api):
    plan = viewer_api.post("/api/v1/plans", PROMISE).json()
    page = viewer.get(plan["url"])
    assert plan["setups"][0]["command"] in unescape(page.text)
    assert page.context["rows"][0]["check_url"] == plan["setups"][0]["url"]
    for setup in plan["setups"]:
        [answer] = viewer.get(setup["url"]).context["answers"]
        assert setup["speed"].items() <= answer.result.speed.to_json().items()
    exported = next(csv.DictReader(viewer.get(plan["url"] + "&format=csv").text[1:].splitlines()))
    assert float(exported["ttft_ms"]) == plan["setups"][0]["speed"]["ttft_ms"]["p99"] <= 400


def test_the_frontier_holds_what_nothing_beats_and_the_knee_lies_on_the_curve(viewer, viewer_api):
    plan = viewer_api.post("/api/v1/plans", PROMISE).json()
    context = viewer.get(plan["url"]).context
    frontier, others = (trace.points for trace in context["cost_chart"].traces)
    assert len(frontier) > 1
    assert len(frontier) < len(frontier) + len(others) <= plan["count"]
    for speed, cost, name in (*frontier, *others):
        is_beaten = any(other[0] > speed and other[1] <= cost for other in (*frontier, *others))
        assert not (is_beaten and (speed, cost, name) in frontier)
        assert any(other[0] >= speed and other[1] <= cost for other in frontier)
    knee = context["load_chart"].annotations[-1]
    assert (knee.x, knee.y) in context["load_chart"].traces[0].points[1:-1]
    assert knee.x == plan["load_curve"]["knee"]["requests_s"]


def test_a_replay_links_to_the_search_for_its_trace(operator_api, viewer, viewer_api):
    trace = SimpleUploadedFile("chat.jsonl", as_jsonl(chat_rows()))
    fields = {"trace": trace, "model": "qwen3-8b", "gpu": "L40S", "engine": "vllm", "serial": "true"}
    replay = operator_api.post("/api/v1/replays", fields, content_type=MULTIPART_CONTENT).json()
    assert "The load is the trace" in viewer.get(viewer.get(replay["url"]).context["search_url"]).text

    plan = viewer_api.post("/api/v1/plans", PROMISE | {"load": None, "replay": replay["id"]}).json()
    assert plan["load"]["request_rate"] == 5
    assert plan["setups"][0]["command"] in unescape(viewer.get(plan["url"]).text)
    missing = viewer_api.post("/api/v1/plans", PROMISE | {"load": None, "replay": replay["id"] + 1})
    assert (missing.status_code, "There is no replay" in missing.text) == (422, True)


def test_empty_states_say_what_to_do(viewer):
    assert "Name a model, and a load" in viewer.get("/search", {"model": "phi-2"}).text
    assert "Nothing serves this" in viewer.get("/search", DEMAND | {"owned": "T4=1", "only_owned": "on"}).text


def test_bad_input_shows_at_its_field_and_is_a_problem_in_the_api(viewer, viewer_api):
    page = viewer.get("/search", DEMAND | {"prices": "<b>=1"})
    assert "No GPU named" in page.context["form"].errors["prices"][0]
    assert "<b>" not in page.text
    answer = viewer_api.post("/api/v1/plans", DEMAND | {"context": "1m"})
    assert (answer.status_code, answer["Content-Type"]) == (422, "application/problem+json")


def test_the_grid_starts_with_the_cards_that_are_owned_and_links_each_check(priced, viewer):
    page = viewer.get("/grid")
    assert page.context["grid"].devices[0].name == "H100-80GB"
    _, ((cell, url), *_) = page.context["rows"][0]
    assert cell.users
    assert "Fits" in viewer.get(url).text


def test_the_grid_is_the_same_in_the_api_and_the_export(viewer, viewer_api):
    (row,) = viewer_api.get("/api/v1/grid", {"models": "qwen3-32b", "gpus": ["L4", "H200"], "count": 2}).json()["items"]
    exported = viewer.get("/grid", {"models": "qwen3-32b", "gpus": "L4, H200", "count": 2, "format": "csv"}).text
    assert exported.splitlines()[1] == f"qwen3-32b,8192,0,{row['cells'][1]['users']},kvdash"


def test_a_grid_past_its_limit_is_refused(viewer, viewer_api):
    assert "gpus" in viewer.get("/grid", {"gpus": "cpu"}).context["form"].errors
    answer = viewer_api.get("/api/v1/grid", {"gpus": [str(number) for number in range(33)]})
    assert "at most 32" in answer.json()["detail"]
