from contextlib import suppress
from itertools import product
from math import ceil, inf

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.grid import POPULAR_CARDS, POPULAR_MODELS, ModelGrid
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.plan import search
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB
from support.checks import ask

PRICES = {"L40S": 1.1, "h100": 2.5, "H200": 3.6}


def setups(model="llama-3.3-70b", context=8192, users=200, known=(), **more):
    demand = Demand.from_json({"model": model, "context": context, "users": users, **more})
    return search(demand, Lookup(), known).setups


@pytest.mark.parametrize("engine", SIZED_ENGINES)
@pytest.mark.parametrize(("model", "users"), [("llama-3.3-70b", 200), ("qwen3.5-27b", 3), ("gemma-3-4b", 3000)])
def test_every_set_up_serves_the_users_when_checked_again(engine, model, users):
    found = setups(model, users=users, engine=engine)
    if ask(model, "H100-80GB", engine=engine).objection:
        assert not found
        return
    assert len(found) > 20
    for setup in (each.to_json() for each in found):
        result = check(CheckRequest.from_json(setup["request"]))
        assert (result.verdict, result.max_model_len, result.remedies) == ("fits", 8192, ())
        assert setup["replicas"] * min(int(result.max_concurrency), result.settings["max_num_seqs"]) >= users
        assert (result.users, result.replicas) == (setup["users"], setup["replicas"])


@pytest.mark.parametrize("engine", SIZED_ENGINES)
@pytest.mark.parametrize(("model", "users"), [("llama-3.3-70b", 200), ("qwen3-30b-a3b", 700), ("gemma-3-27b", 90)])
def test_each_cards_first_is_as_cheap_as_any_that_plain_checks_find(engine, model, users):
    demand = {"model": model, "context": 8192, "users": users, "engine": engine, "prices": PRICES}
    plan = search(Demand.from_json(demand), Lookup())
    found = [*plan.cheaper_unusual, *plan.setups]
    priced = [setup.cost_per_hour for setup in found if setup.cost_per_hour]
    assert [setup.cost_per_hour for setup in found[: len(priced)]] == sorted(priced)
    for gpu in PRICES:
        counts = []
        for tp, pp, cache in product((1, 2, 4, 8), range(1, 9), ("auto", "fp8")):
            sizes = {"tensor_parallel_size": tp, "pipeline_parallel_size": pp, "max_num_seqs": min(users, 256)}
            with suppress(InputError):
                result = ask(model, gpu, engine=engine, max_model_len=8192, kv_cache_dtype=cache, **sizes)
                is_placeable = tp * pp <= 8 or SIZED_ENGINES[engine].spans_nodes
                if is_placeable and result.running_users and not result.may_run_out:
                    counts.append(tp * pp * ceil(users / result.running_users))
        on_card = [setup.gpu_count for setup in found if setup.offer.device == find_gpu(gpu)]
        assert min(on_card, default=inf) <= min(counts, default=inf)


def test_ten_l40s_in_five_stages_hold_200_users_of_llama_70b():
    (best, *_) = setups(engine="vllm", owned={"L40S": 10}, only_owned=True)
    assert (best.gpu_count, best.layout) == (10, "TP 2, PP 5")


def test_deepseek_gets_no_pipeline_on_linked_cards_first_but_is_told_that_one_costs_less():
    asked = {"model": "deepseek-ai/DeepSeek-R1", "context": 32768, "users": 100, "engine": "vllm"}
    assert setups(**asked)[0].split.pipeline == 1
    asked["prices"] = {"H200": 3.6}
    answer = search(Demand.from_json(asked), Lookup()).to_json()
    assert [answer[name][0]["layout"] for name in ("setups", "cheaper_unusual")] == ["TP 8, DCP 8", "PP 7"]
    assert "set pipeline_parallel_size to 7" in answer["warnings"][-1]["message"]
    assert setups(**asked, settings={"pipeline_parallel_size": 7})[0].cards == "7 × H200"


def test_a_usual_layout_is_not_worth_several_times_the_price():
    asked = {"model": "llama-3.3-70b", "context": 8192, "users": 200, "engine": "vllm", "prices": {"L4": 0.5}}
    plan = search(Demand.from_json(asked | {"gpus_per_node": 4}), Lookup())
    (best, *others) = plan.setups
    assert best.why_unusual in plan.warnings[-1].message
    assert next(each for each in others if not each.why_unusual).cost_per_hour > 2 * best.cost_per_hour


def test_our_engine_is_not_spread_over_machines():
    assert {setup.nodes_per_replica for setup in setups(engine="kvdash")} == {1}


def test_tensor_parallelism_stays_inside_the_operators_machines():
    found = setups(engine="vllm", owned={"h100": 16}, only_owned=True, gpus_per_node=2)
    assert max(setup.split.tensor for setup in found) == 2
    assert (found[0].layout, found[0].nodes_per_replica, found[0].why_unusual) == ("TP 2, PP 3", 3, None)


def test_attention_groups_get_a_whole_number_of_sequences_each():
    grouped = {"attention_data_parallel_size": 8}
    (best, *_) = setups("deepseek-v3", users=50, engine="sglang", settings=grouped, owned={"H200": 8}, only_owned=True)
    assert (best.split.tensor, best.replicas, best.result.settings["max_num_seqs"]) == (8, 1, 56)


def test_without_prices_usual_layouts_come_first_then_fewer_cards_and_then_smaller_ones():
    sizes = [(bool(setup.why_unusual), setup.gpu_count, setup.offer.device.memory_bytes) for setup in setups()]
    assert sizes == sorted(sizes)


def test_a_search_can_be_kept_to_the_cards_that_are_owned():
    found = setups(owned={"h100": 8, "L4": 2}, only_owned=True)
    assert {setup.offer.device.name for setup in found} == {"H100-80GB"}
    assert max(setup.gpu_count for setup in found) == 8


def test_a_card_of_ones_own_is_searched_and_a_demands_price_wins_over_its_known_one():
    known = [Offer(Device("Big", 500 * GIB), price_per_hour=9)]
    (best, *_) = setups(known=known, prices={"big": 2})
    assert (best.offer.device.name, best.gpu_count, best.cost_per_hour) == ("Big", 1, 2)
    assert best.ceiling_tokens_per_s is None


def test_a_setting_that_is_given_is_not_searched():
    found = [setup.to_json() for setup in setups(settings={"kv_cache_dtype": "auto", "pipeline_parallel_size": 1})]
    assert {setup["pipeline_parallel_size"] for setup in found} == {1}
    assert "fp8" not in {setup["kv_cache_dtype"] for setup in found}


def test_the_ceiling_is_somewhat_below_bandwidth_over_the_bytes_of_a_step():
    (best, *_) = setups("llama-3.1-8b", users=10, owned={"h100": 1}, only_owned=True)
    weights_bytes, cache_bytes = 2 * (8_030_261_248 - 128256 * 4096), 8192 * 131072
    assert 0.7 < best.ceiling_tokens_per_s / (10 * 3350e9 / (weights_bytes + 10 * cache_bytes)) < 0.9


@pytest.mark.parametrize("engine", SIZED_ENGINES)
def test_each_point_of_the_reach_holds_when_checked(engine):
    (best, *_) = setups("gemma-3-27b", users=20, engine=engine, owned={"H200": 1}, only_owned=True)
    reach = best.reach()
    assert reach[0][1] > reach[-1][1] >= 8192
    for users, context in reach:
        assert check(best.request.with_settings(max_model_len=context)).max_concurrency >= users


def test_a_grid_counts_users_and_keeps_to_each_models_limit():
    qwen, phi = ModelGrid(["qwen3-32b", "phi-2"], [find_gpu("L4"), find_gpu("H200")], 8192).rows(Lookup())
    assert qwen.cells[0].users == 0
    assert 0 < qwen.cells[1].users <= check(qwen.cells[1].request).max_concurrency
    assert (qwen.context, phi.context) == (8192, 2048)


@pytest.mark.parametrize("engine", SIZED_ENGINES)
@pytest.mark.parametrize("count", [1, 3])
def test_every_cell_of_a_grid_is_the_count_of_its_check(engine, count):
    rows = ModelGrid(POPULAR_MODELS, [find_gpu(name) for name in POPULAR_CARDS], 8192, count, engine).rows(Lookup())
    cells = [cell for row in rows for cell in row.cells]
    results = [Checker(cell.request, Lookup()).attempt(cell.request) for cell in cells]
    assert [cell.users for cell in cells] == [result.users if result else 0 for result in results]
    assert len({cell.users for cell in cells}) > 20


@pytest.mark.parametrize("text", ["L40S=1.1, h100=2.5", "L40S = 1,1; h100 = €2,50;", "L40S=1,1,h100=$2.5"])
def test_prices_are_read_as_people_type_them(text):
    demand = Demand.from_json({"model": "phi-2", "context": 1, "users": 1, "prices": text})
    assert demand.prices == {"L40S": 1.1, "h100": 2.5}


@pytest.mark.parametrize(
    ("asked", "field", "words"),
    [
        ({"context": 200_000}, "context", "limit of 131,072"),
        ({"users": 0}, "users", "from 1 to"),
        ({"prices": {"a100": 1}}, "prices", "could mean"),
        ({"prices": {"h100": 1, "H100-80GB": 2}}, "prices", "two figures"),
        ({"prices": "h100"}, "prices", "as in L40S=2"),
        ({"prices": {"cpu": 1}}, "prices", "GPUs only"),
        ({"owned": {"L4": -1}}, "owned", "negative"),
        ({"gpus_per_node": 0}, "gpus_per_node", "from 1 to"),
        ({"only_owned": True}, "only_owned", "none is listed"),
        ({"settings": {"max_model_len": 5}}, "max_model_len", "as the context"),
        ({"settings": {"tensor_parallel_size": 5}}, "tensor_parallel_size", "does not divide"),
    ],
)
def test_a_bad_demand_names_its_field(asked, field, words):
    with pytest.raises(InputError, match=words) as raised:
        setups(**asked)
    assert raised.value.field == field
