import re
from contextlib import suppress
from itertools import product
from math import inf

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.plan import search
from kvdash_inference.advice.speed import server_of
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB
from kvdash_inference.replay.traffic import TracedTraffic
from kvdash_inference.speed.limits import holds
from support.traces import chat_rows, row, trace_of

PRICES = {"L40S": 1.1, "H100-80GB": 2.5}
LOAD = {"input_len": 1000, "output_len": 100, "request_rate": 12}


def planned(model="qwen3-32b", load=LOAD, trace=None, owned=8, known=(), **more):
    cards = {"prices": PRICES, "owned": dict.fromkeys(PRICES, owned), "only_owned": True}
    asked = {"model": model, "engine": "vllm", "load": None if trace else load, **cards, **more}
    return search(Demand.from_json(asked, trace and TracedTraffic.of(trace_of(trace))), Lookup(), known)


def cheapest_by_brute_force(demand, most_cards, most_cost):
    """Simulates every layout with every number of replicas, and uses no bound."""
    costs, checker = [], None
    layouts = product(PRICES, (1, 2, 4, 8), range(1, 9), (False, True), ("auto", "fp8"), (2048, 8192), range(1, 9))
    for gpu, tp, pp, experts, cache, step_tokens, replicas in layouts:
        cards = tp * pp * replicas
        if cards > most_cards or PRICES[gpu] * cards > most_cost + 0.001:
            continue
        sizes = {"tensor_parallel_size": tp, "pipeline_parallel_size": pp, "enable_expert_parallel": experts or None}
        batch = {"max_num_seqs": 256, "max_num_batched_tokens": step_tokens, "kv_cache_dtype": cache}
        settings = {"max_model_len": demand.context, **sizes, **batch}
        asked = {"model": demand.model, "engine": demand.engine, "hardware": {"gpu": gpu}, "replicas": replicas}
        request = CheckRequest.from_json(asked | {"settings": settings})
        checker = checker or Checker(request, Lookup())
        with suppress(InputError):
            result = checker.answer(request)
            is_safe = result.is_assured and not result.may_run_out
            if is_safe and holds(server_of(checker, request, result), demand.traffic.load, demand.limits):
                costs.append(PRICES[gpu] * cards)
    return min(costs, default=inf)


@pytest.mark.parametrize(
    "asked",
    [
        {"ttft_ms": 500, "tpot_ms": 50},
        {"ttft_ms": 150, "engine": "kvdash"},
        {"load": {"input_len": 8000, "output_len": 20, "request_rate": 1}, "tpot_ms": 25, "percentile": 50},
        {"tpot_ms": 25, "percentile": 99, "engine": "sglang"},
        {"model": "llama-3.3-70b", "load": LOAD | {"request_rate": 2, "range_ratio": 0.5}, "ttft_ms": 3000},
        {"model": "qwen3-30b-a3b", "load": LOAD | {"request_rate": 60}, "ttft_ms": 300, "tpot_ms": 40},
        {"load": {"input_len": 2000, "output_len": 200, "max_concurrency": 64}, "ttft_ms": 4000, "tpot_ms": 40},
    ],
)
def test_the_first_is_as_cheap_as_any_that_brute_force_finds(asked):
    plan = planned(**asked)
    cost = [*plan.cheaper_unusual, *plan.setups][0].cost_per_hour
    assert cheapest_by_brute_force(plan.demand, 8, cost) >= cost - 0.001


def test_nothing_serves_only_what_brute_force_cannot_serve_either():
    found = [planned(owned=4, tpot_ms=limit_ms) for limit_ms in (6, 12, 24)]
    assert [bool(plan.setups) for plan in found] == [
        cheapest_by_brute_force(plan.demand, 4, inf) < inf for plan in found
    ]
    assert found[-1].setups
    assert "Nothing serves this" in found[0].why_empty
    assert re.search(r"a lone request has a TPOT of [\d.]+ ms on 4 × H100", found[0].why_empty)
    assert re.search(r"would take over \d\d × H100", planned(load=LOAD | {"request_rate": 500}).why_empty)


@pytest.mark.parametrize("engine", SIZED_ENGINES)
def test_every_set_up_holds_the_limits_in_its_check_with_the_same_figures(engine):
    plan = planned(engine=engine, ttft_ms=600, tpot_ms=45, owned=16)
    assert len(plan.setups) > 2
    for setup in plan.to_json()["setups"]:
        speed = check(CheckRequest.from_json(setup["request"])).speed
        assert setup["speed"].items() <= speed.to_json().items()
        assert (speed.is_sustained, speed.ttft_ms.p90 <= 600, speed.tpot_ms.p90 <= 45) == (True, True, True)
        assert setup["cost_per_million_tokens"] == pytest.approx(setup["cost_per_hour"] / 4.32, rel=1e-4)


def test_a_set_up_with_little_margin_says_how_many_replicas_a_slower_server_takes():
    plan = planned(load=LOAD | {"request_rate": 200}, tpot_ms=50, owned=1000)
    [warning] = [each for each in plan.warnings if each.code == "little_margin"]
    assert int(warning.message.split("would need ")[1].split()[0]) > plan.recommended.replicas
    assert "little_margin" not in [each.code for each in planned(load=LOAD | {"request_rate": 0.01}).warnings]


def test_clients_with_no_limit_on_their_wait_are_not_left_in_a_queue():
    best = planned(load={"input_len": 1000, "output_len": 100, "max_concurrency": 900}, owned=64).setups[0]
    assert best.replicas * best.result.settings["max_num_seqs"] >= 900


def test_no_set_up_has_more_replicas_than_there_are_clients():
    load = {"input_len": 16000, "output_len": 300, "max_concurrency": 10}
    found = planned("gemma-3-27b", load, tpot_ms=30, owned=1000).setups
    assert max(setup.replicas for setup in found) == 10


def test_cards_without_their_link_are_slower_in_the_search_and_in_its_checks():
    asked = {"model": "llama-3.3-70b", "tpot_ms": 60, "owned": 64, "settings": {"tensor_parallel_size": 8}}
    linked, unlinked = (planned(**asked, linked_gpus=each).recommended for each in (8, 1))
    assert unlinked.cost_per_hour > linked.cost_per_hour
    assert check(CheckRequest.from_json(unlinked.request.to_json())).speed.tpot_ms == unlinked.served.tpot_ms


def test_a_card_of_unknown_speed_is_named_and_not_called_unable():
    plan = planned(owned=0, known=[Offer(Device("Big", 500 * GIB), owned=1)])
    assert (plan.setups, plan.is_unknown) == ([], True)
    assert "left out Big" in plan.why_empty


def test_a_trace_is_sized_for_its_busiest_stretch_and_priced_for_all_of_it():
    quiet = [row(1000 * number, [number, -number], 50) for number in range(1, 1001)]
    busy = [row(1_000_000 + 40 * number, [10**6 + number, 1], 50) for number in range(1, 701)]
    peaked, steady = (planned(trace=rows, ttft_ms=800, owned=64).recommended for rows in (quiet + busy, quiet))
    assert (peaked.served.requests_s, steady.served.requests_s) == (25, 1)
    assert peaked.cost_per_hour > 2 * steady.cost_per_hour
    assert peaked.served.output_tokens_s == pytest.approx(1700 * 50 / 1027, rel=0.01)


def test_a_traces_prefix_hits_count():
    on, off = (
        planned(trace=chat_rows(), ttft_ms=900, settings={"enable_prefix_caching": each}) for each in (True, False)
    )
    assert on.setups[0].cost_per_hour < off.setups[0].cost_per_hour


def test_requests_of_a_trace_that_exceed_the_context_are_left_out_and_counted():
    plan = planned(trace=[*chat_rows(), row(30_000, range(100))])
    assert "leaving out 1 for" in str(plan.demand)
    assert plan.demand.context < 10_000


@pytest.mark.parametrize(
    ("asked", "field", "words"),
    [
        ({"users": 5}, "users", "not both"),
        ({"load": None}, "users", "Give a load"),
        ({"load": None, "users": 5, "context": 100, "ttft_ms": 9}, "ttft_ms", "needs a load"),
        ({"tpot_ms": 0}, "tpot_ms", "above 0"),
        ({"percentile": 95}, "percentile", "50, 90, 99 or mean"),
        ({"context": 1000}, "input_len", "1,100 tokens"),
        ({"load": LOAD | {"input_len": 10**6}}, "input_len", "room for 40,960"),
        ({"load": LOAD | {"num_prompts": 9}}, "num_prompts", "load that lasts"),
        ({"trace": [row(0, [1]), row(0, [2])]}, "trace", "two different times"),
    ],
)
def test_a_bad_load_or_limit_names_its_field(asked, field, words):
    with pytest.raises(InputError, match=words) as raised:
        planned(**asked)
    assert raised.value.field == field
