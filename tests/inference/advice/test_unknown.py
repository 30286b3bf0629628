"""A verdict is never more certain than its inputs, and no engine answers for what it cannot run."""

import re
from dataclasses import replace
from math import inf

import pytest

from kvdash_inference.advice.check import check, check_engines
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.grid import ModelGrid
from kvdash_inference.advice.search.plan import search
from kvdash_inference.capacity.result import CheckResult, Uncounted
from kvdash_inference.engines.registry import SIZED_ENGINES
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB

NOT_OURS = "openai/gpt-oss-20b"


def asked(model="qwen3-8b", gpu="H100-80GB", length=8192, **fields):
    settings = {"max_model_len": length, **fields.pop("settings", {})}
    return CheckRequest.from_json({"model": model, "hardware": {"gpu": gpu}, "settings": settings, **fields})


@pytest.fixture
def leaving_out(monkeypatch):
    """A check by an engine that reports these as not counted."""
    engine = SIZED_ENGINES["vllm"]

    def run(*uncounted, measured=None, **fields):
        changed = replace(engine, fit=lambda request: replace(engine.fit(request), uncounted=uncounted))
        monkeypatch.setitem(SIZED_ENGINES, "vllm", changed)
        return check(asked(engine="vllm", **fields), measured=measured)

    return run


def taking(name, gib):
    return Uncounted(name, "a test", takes_bytes=gib * GIB)


def deciding(result):
    return [re.search(r"--\w+", each.message)[0] for each in result.warnings if each.level == "unknown"]


def test_what_may_take_any_memory_voids_a_fit_and_is_named(leaving_out):
    result = leaving_out(taking("--small", 1), taking("--any", inf))

    assert (result.verdict, result.max_model_len, result.users, result.remedies) == ("unknown", None, 0, ())
    assert deciding(result) == ["--any"]
    assert result.summary == "Unknown: kvdash does not count a test (--any), which could change the verdict."
    assert CheckResult.from_json(result.to_json()).to_json() == result.to_json()


def test_a_bounded_effect_leaves_a_fit_with_room_and_lowers_its_users(leaving_out):
    plain, result = leaving_out(), leaving_out(taking("--some", 10))

    assert (result.verdict, result.warnings[-1].level) == ("fits", "note")
    assert result.kv_available_bytes == plain.kv_available_bytes
    assert result.kv_available_range_bytes[0] == plain.kv_available_range_bytes[0] - 10 * GIB
    assert result.users == pytest.approx(plain.users - 10 * GIB / plain.kv_needed_bytes, abs=1)


def test_the_verdict_turns_where_the_room_ends(leaving_out):
    plain = leaving_out()
    room_gib = (plain.kv_available_bytes - plain.kv_needed_bytes) / GIB

    assert leaving_out(taking("--a", room_gib - 0.1)).verdict == "fits"
    assert leaving_out(taking("--a", room_gib + 0.1)).verdict == "unknown"
    assert deciding(leaving_out(taking("--a", 0.6 * room_gib), taking("--b", 0.6 * room_gib))) == ["--a", "--b"]


def test_remedies_for_an_unknown_verdict_fit_even_at_worst(leaving_out):
    result = leaving_out(taking("--some", 2), gpu="L4", length=16384)

    assert result.verdict == "unknown"
    assert {check(CheckRequest.from_json(each.request)).is_assured for each in result.remedies} == {True}


def test_a_refusal_stands_unless_enough_could_be_freed(leaving_out):
    tight = {"gpu": "L4", "length": 40960}

    assert leaving_out(taking("--any", inf), **tight).verdict == "refused"
    assert leaving_out(Uncounted("--a", "a test", 0, 0.1 * GIB), **tight).verdict == "refused"
    assert leaving_out(Uncounted("--a", "a test", 0, 4 * GIB), **tight).verdict == "unknown"


def test_no_memory_lengthens_the_model_but_another_config_may(leaving_out):
    assert leaving_out(Uncounted("--a", "a test", inf, inf), length=10**6).verdict == "refused"
    assert leaving_out(Uncounted("--a", "a test", changes_need=True), length=10**6).verdict == "unknown"


def test_a_given_cache_must_leave_room_for_it(leaving_out):
    given = {"settings": {"kv_cache_memory_bytes": "50GiB"}}

    assert leaving_out(taking("--a", 1), **given).verdict == "fits"
    assert leaving_out(taking("--a", 20), **given).verdict == "unknown"


def test_only_a_start_with_the_flag_measures_it(leaving_out):
    own = Measurement(40 * GIB)

    assert leaving_out(taking("--any", inf), measured=own).verdict == "fits"
    assert leaving_out(taking("--any", inf), measured=replace(own, settings=asked().settings)).verdict == "unknown"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "Qwen/Qwen3.5-27B", "length": 32768}, "max_num_seqs (1,024)"),
        ({"length": 10**6}, "the model takes at most 40,960"),
        ({"model": "qwen3-32b", "gpu": "L4"}, "of weights leave no room"),
        ({"settings": {"kv_cache_memory_bytes": "70GiB"}}, "a cache of 70"),
        ({"gpu": "L4", "length": 40960}, "40,960 tokens were asked for, and at most"),
    ],
)
def test_a_refusals_headline_gives_its_cause(fields, cause):
    result = check(asked(engine="vllm", engine_version="0.33.0", **fields))

    assert result.summary.startswith("Refused: ")
    assert cause in result.summary


def test_no_remedy_takes_seconds_for_a_token():
    remedies = check(asked("llama-3.3-70b", "L4", engine="vllm")).remedies

    assert remedies
    assert not any("cpu_offload_gb" in each.request["settings"] for each in remedies)


def test_our_engine_refuses_what_it_cannot_run_and_gives_its_sizes():
    result = check(asked(NOT_OURS, engine="kvdash"))

    assert (result.verdict, result.warnings[0].code, result.users) == ("refused", "engine_cannot_run", 0)
    assert result.weights_bytes > 10 * GIB
    assert [(each.summary, each.request["engine"]) for each in result.remedies] == [("Use vLLM.", "vllm")]


@pytest.mark.parametrize("fields", [{"model": NOT_OURS}, {"gpu": "MI300X"}, {"settings": {"enable_lora": True}}])
def test_with_no_engine_named_the_answer_is_for_one_that_can_run_it(fields):
    result = check(asked(**fields))

    assert (result.engine, result.warns_of("engine_chosen")) == ("vllm", True)
    first, *others = check_engines(asked(**fields))
    assert (first.engine, any(each.starts or each.remedies for each in others)) == ("vllm", False)
    assert check(asked()).engine == "kvdash"


def test_a_search_and_a_grid_follow_the_same_rule():
    demand = {"model": NOT_OURS, "context": 8192, "users": 5}
    ours = search(Demand.from_json(demand | {"engine": "kvdash"}), Lookup())
    grid = ModelGrid(["qwen3-8b", NOT_OURS], [find_gpu("H100-80GB")], 8192)

    assert search(Demand.from_json(demand), Lookup()).setups[0].command.startswith("vllm serve")
    assert (ours.setups, ours.warnings[0].code) == ([], "engine_cannot_run")
    assert [row.engines for row in grid.rows(Lookup()) if row.cells[0].users] == ["kvdash", "vLLM"]
    assert [bool(row.cells[0].users) for row in replace(grid, engine="kvdash").rows(Lookup())] == [True, False]
