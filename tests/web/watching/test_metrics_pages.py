from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash.fleet.history.readings import combine
from kvdash.fleet.watching.scraping import read_metrics
from kvdash_inference.errors import InputError
from kvdash_inference.metrics.reading import COUNTERS, Reading
from support.watched import vllm_metrics

SGLANG_RANK = """\
sglang:token_usage{{{labels}}} {usage}
sglang:num_running_reqs{{{labels}}} 10
sglang:num_queue_reqs{{{labels}}} 4
sglang:max_total_num_tokens{{{labels}}} 50000
sglang:kv_evictable_tokens{{{labels}}} 5000
sglang:num_retracted_requests_total{{{labels}}} 7
"""
SGLANG_FRONT = """\
sglang:prompt_tokens_total{model_name="m",is_streaming="true"} 600
sglang:prompt_tokens_total{model_name="m",is_streaming="false"} 400
sglang:cached_tokens_total{model_name="m",cache_source="device"} 200
sglang:cached_tokens_total{model_name="m",cache_source="host"} 50
"""


def sglang_rank(dp, tp, usage):
    return SGLANG_RANK.format(labels=f'model_name="m",dp_rank="{dp}",tp_rank="{tp}"', usage=usage)


def test_of_an_old_and_a_new_name_only_one_counts(shared_data):
    scrape = read_metrics((shared_data / "metrics/vllm_v1.prom").read_text())
    [reading] = scrape.readings
    assert reading.usage == pytest.approx(1 / 850)
    assert reading.counters == {"preemptions": 0, "prompt_tokens": 246, "cached_tokens": 80}
    assert (scrape.facts.num_blocks, scrape.facts.kv_tokens) == (850, 13_600)
    assert scrape.facts.settings["gpu_memory_utilization"] == 0.9


def test_what_an_old_server_does_not_report_is_not_zero(shared_data):
    [vllm] = read_metrics((shared_data / "metrics/vllm_v0.prom").read_text()).readings
    [sglang] = read_metrics((shared_data / "metrics/sglang.prom").read_text()).readings
    assert (vllm.usage, vllm.pool_size, vllm.hit_rate) == (0, 7281, None)
    assert (sglang.usage, sglang.running, sglang.waiting, sglang.counters) == (0.28, 162, 2826, {})
    assert sglang.hit_rate == pytest.approx(0.0075, abs=1e-4)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("vllm:", "vllm_"),
        lambda text: text.replace("vllm:", "ray_vllm_"),
        lambda text: text.replace(":kv_cache_usage", ":gpu_cache_usage").replace(":prefix", ":gpu_prefix"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text + text.replace(":kv_cache_usage", ":gpu_cache_usage").replace(":prefix", ":gpu_prefix"),
    ],
)
def test_other_spellings_read_the_same(respell):
    assert read_metrics(respell(vllm_metrics())) == read_metrics(vllm_metrics())


def test_data_parallel_engines_add_up_and_share_their_summed_blocks():
    scrape = read_metrics(vllm_metrics(usage=0.2, blocks=4000) + vllm_metrics(usage=0.6, blocks=4000, engine=1))
    whole = combine(scrape.readings)
    assert (whole.usage, whole.running, whole.counters["cached_tokens"]) == (pytest.approx(0.4), 6, 800)
    assert scrape.facts.num_blocks == 2000


def test_the_ranks_of_one_sglang_engine_count_once():
    ranks = sglang_rank(0, 0, 0.5) + sglang_rank(0, 1, 0.5) + sglang_rank(1, 2, 0.1) + sglang_rank(1, 3, 0.1)
    scrape = read_metrics(ranks + SGLANG_FRONT)
    whole = combine(scrape.readings)
    assert (whole.usage, whole.cached_usage, whole.running) == pytest.approx((0.3, 0.1, 20))
    assert [whole.counters[name] for name in COUNTERS] == [14, 1000, 250, 50]
    assert scrape.facts.kv_tokens == 50_000


def vllm_reading(*lines):
    [reading] = read_metrics(vllm_metrics() + "".join(f"vllm:{line}\n" for line in lines)).readings
    return reading


def test_vllms_host_tier_is_as_full_as_what_it_holds_and_not_as_what_is_pinned():
    pinned = "kv_offload_cpu_cache_usage_perc 0"
    assert vllm_reading(pinned, "kv_offload_cpu_cache_resident_perc 1").host_usage == 1
    assert vllm_reading(pinned).host_usage is None


def test_a_hit_through_a_connector_is_the_host_tiers_only_where_it_is_known_to_be():
    external, tier = "external_prefix_cache_hits_total 90", "kv_offload_cpu_cache_usage_perc 0"
    by_source = 'prompt_tokens_cached_by_source_total{source="host"} 60'
    counters = [vllm_reading(external, *more).counters for more in ([], [tier], [tier, by_source])]
    assert [each.get("host_cached_tokens") for each in counters] == [None, 90, 60]
    assert {each["cached_tokens"] for each in counters} == {490}


def test_sglangs_pools_are_told_apart():
    pools = "sglang:full_token_usage 0.2\nsglang:swa_token_usage 0\nsglang:mamba_usage 0.95\n"
    [hybrid] = read_metrics(sglang_rank(0, 0, 0.95) + pools).readings
    assert (hybrid.usage, hybrid.other_pools, hybrid.fullest_usage) == (0.2, {"Mamba": 0.95}, 0.95)
    [plain] = read_metrics(sglang_rank(0, 0, 0.5) + "sglang:mamba_usage 0\n").readings
    assert (plain.usage, plain.other_pools) == (0.5, {})


def test_an_sglang_host_tier_that_has_never_hit_counts_zero():
    [reading] = read_metrics(sglang_rank(0, 0, 0.5) + "sglang:hicache_host_total_tokens 9\n").readings
    assert reading.counters["host_cached_tokens"] == 0


def test_each_share_is_weighed_by_its_own_pool():
    large = Reading(1, 0, 0, host_usage=1, pool_size=300, host_pool_size=50)
    whole = combine([large, Reading(0, 0, 0, host_usage=0, pool_size=100, host_pool_size=50)])
    assert (whole.usage, whole.host_usage) == (0.75, 0.5)


@pytest.mark.parametrize("text", ["", "<html>Welcome</html>", "node_load1 0.5\n", vllm_metrics(usage="NaN")])
def test_a_page_without_a_cache_is_refused(text):
    with pytest.raises(InputError, match="says nothing of a vLLM or SGLang cache"):
        read_metrics(text)


def test_too_many_engines_are_refused():
    with pytest.raises(InputError, match="more than 256 engines"):
        read_metrics("".join(vllm_metrics(engine=engine) for engine in range(300)))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 700), st.integers(0, 20), st.text('{}",=\\ \n#e9-.\0é', max_size=8))
def test_a_damaged_page_is_read_or_refused(at, cut, noise):
    text = vllm_metrics()
    with suppress(InputError):
        assert all(0 <= one.usage <= 1 for one in read_metrics(text[:at] + noise + text[at + cut :]).readings)


def test_the_block_of_deepseek_v4s_smallest_group_is_not_taken_for_its_setting():
    assert "block_size" not in read_metrics(vllm_metrics().replace('size="16"', 'size="4"')).facts.settings
