import csv
from html import unescape

import pytest

from support.shapes import TINY

DEMAND = {"model": "llama-3.3-70b", "context": 8192, "users": 200, "engine": "vllm"}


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
    plan = viewer_api.post("/api/v1/plans", DEMAND | asked).json()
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


def test_empty_states_say_what_to_do(viewer):
    assert "Name a model, a context" in viewer.get("/search", {"model": "phi-2"}).text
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
