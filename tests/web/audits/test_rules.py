"""Each kind of finding, with its remedies checked again from scratch."""

import pytest

from kvdash.audits.declared.definition import DeclaredPair
from kvdash.audits.rules.evaluation import audit_target
from kvdash.audits.rules.policy import Policy
from kvdash.audits.rules.target import AuditedSetup, Target, Traffic
from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB

WEEK = {"week_observed_s": 7 * 86400}


def asked(**pair):
    return DeclaredPair.from_json({"model": "Qwen/Qwen3-8B", "gpu": "L4", "max_model_len": 8192} | pair).request


def found(policy=None, traffic=None, offers=(), measurement=None, **pair):
    target = Target(
        "pair", "chat", read_setup=lambda: AuditedSetup(asked(**pair), Lookup(), measurement), traffic=traffic
    )
    return {each.kind: each for each in audit_target(target, Policy.from_json(policy), offers).findings}


def rechecked(finding, **settings):
    assert finding.remedies
    results = [check(CheckRequest.from_json(each.request).with_settings(**settings)) for each in finding.remedies]
    assert {result.verdict for result in results} == {"fits"}
    return results


def test_a_set_up_that_fits_has_no_finding():
    assert found({"least_context": "4k", "least_users": 2, "least_headroom": "10%"}, Traffic(hour_usage=0.5)) == {}


def test_an_upgrade_to_a_version_that_is_not_known_is_no_pass_even_for_a_measured_server():
    findings = found({"upgrade_to": "0.99"}, measurement=Measurement(3 * GIB), engine="vllm", engine_version="0.19")
    assert "on vLLM 0.99.0 is unknown" in findings["could_not_look"].message


def test_an_upgrade_that_removes_a_flag_is_found():
    findings = found({"upgrade_to": "0.19"}, engine="vllm", engine_version="0.17.1", flags="--swap-space 4")
    assert [each.summary for each in findings["upgrade_would_not_fit"].remedies] == ["Leave out --swap-space."]


def test_a_refusal_is_critical_and_hides_the_policy():
    findings = found({"least_users": 100}, max_model_len=40960)
    assert list(findings) == ["would_not_start"]
    refusal = findings["would_not_start"]
    assert refusal.severity == "critical"
    assert refusal.evidence["kv_needed_bytes"] == 40960 * 36 * 8 * 128 * 2 * 2
    rechecked(refusal)


def test_no_remedy_shortens_the_context_below_the_policy():
    def shortest(policy):
        return min(each.max_model_len for each in rechecked(found(policy, max_model_len=40960)["would_not_start"]))

    assert shortest({}) < 32768 <= shortest({"least_context": 32768})


def test_a_card_of_the_same_size_is_no_remedy_for_a_cache_that_measures_small():
    small = Measurement(4 * GIB)
    saturated = found(traffic=Traffic(hour_usage=1), measurement=small, engine="vllm", gpu="L40S")["saturated"]
    cards = {remedy.request["hardware"]["gpu"] for remedy in saturated.remedies} - {"L40S"}
    assert cards and all(find_gpu(card).memory_bytes > find_gpu("L40S").memory_bytes + 2 * GIB for card in cards)


def test_a_clamp_is_found_unless_the_length_is_auto():
    assert set(found(max_model_len=40960, cpu_offload_gb=0.1)) == {"clamped", "offload_adds_no_context"}
    assert found(max_model_len="auto") == {}


def test_every_remedy_meets_the_whole_policy():
    policy = {"least_context": 16384, "least_users": 6, "least_headroom": 0.25}
    findings = found(policy)
    assert set(findings) == {"context_too_short", "too_few_users"}
    assert all(result.max_concurrency >= 8 for result in rechecked(findings["too_few_users"]))
    for remedy in findings["context_too_short"].remedies:
        assert found(policy, gpu=None, max_model_len=None, **remedy.request) == {}


def test_users_are_counted_at_the_least_context_and_limited_by_max_num_seqs():
    assert found({"least_context": 1024, "least_users": 12}) == {}
    limited = found({"least_context": 1024, "least_users": 12}, max_num_seqs=4)["too_few_users"]
    assert [remedy.summary for remedy in limited.remedies] == ["Set max_num_seqs to 12."]


@pytest.mark.parametrize("engine", ["kvdash", "vllm"])
def test_a_finding_counts_the_users_of_all_replicas_as_its_check_does(engine):
    finding = found({"least_users": 50}, engine=engine, replicas=3)["too_few_users"]
    assert finding.evidence["users"] == check(asked(engine=engine, replicas=3)).users
    assert finding.evidence["users"] == 3 * check(asked(engine=engine)).users > 0
    assert all(result.running_users >= 50 for result in rechecked(finding))


def test_headroom_is_what_the_users_leave():
    tight = found({"least_headroom": "60%"}, kv_cache_memory_bytes=2 * 8192 * 147456)["too_little_headroom"]
    assert tight.evidence["headroom"] == pytest.approx(0.5, abs=0.005)


def test_an_upgrade_is_refused_where_the_new_version_has_less():
    pair = {"engine": "vllm", "engine_version": "0.19.0", "gpu_memory_utilization": 0.9}
    longest = check(asked(**pair)).longest_model_len
    assert found({"upgrade_to": "0.33"}, **pair) == {}
    upgrade = found({"upgrade_to": "0.33"}, **pair, max_model_len=longest)["upgrade_would_not_fit"]
    assert {result.engine_version for result in rechecked(upgrade)} == {"0.33.0"}


def test_an_upgrade_starts_from_the_measured_cache():
    pair = {"engine": "vllm", "engine_version": "0.19.0", "gpu_memory_utilization": 0.9}
    barely_enough = Measurement(check(asked(**pair)).kv_needed_bytes + GIB // 100)
    assert "upgrade_would_not_fit" in found({"upgrade_to": "0.33"}, measurement=barely_enough, **pair)


def test_drift_is_measured_against_the_estimate():
    predicted_bytes = check(asked(engine="vllm")).kv_available_bytes
    assert found(measurement=Measurement(predicted_bytes - GIB // 20), engine="vllm") == {}
    drift = found(measurement=Measurement(predicted_bytes // 2), engine="vllm")["capacity_drift"]
    assert (drift.severity, drift.evidence["predicted_bytes"]) == ("warning", predicted_bytes)


def test_offload_is_a_finding_only_where_it_buys_no_context():
    assert "offload_adds_no_context" in found(max_model_len=40960, kv_offloading_size=64)
    assert rechecked(found(cpu_offload_gb=4)["offload_adds_no_context"])[0].host_weights_bytes == 0
    assert found(max_model_len=40960, cpu_offload_gb=4) == {}
    assert found(kv_offloading_size=64) == {}


def test_a_saturated_cache_gets_remedies_with_half_as_much_again():
    assert found(traffic=Traffic(hour_usage=0.5, hour_preemptions=3))["saturated"].severity == "warning"
    saturated = found(traffic=Traffic(hour_usage=0.97, hour_preemptions=3))["saturated"]
    assert saturated.severity == "critical"
    assert all(result.held_requests >= 1.5 * check(asked()).held_requests for result in rechecked(saturated))


def test_a_trend_needs_a_steady_rise_that_ends_in_time():
    rising = Traffic(daily_peaks={day: 0.7 + 0.03 * day for day in range(-6, 1)})
    assert found(traffic=rising)["filling"].evidence["days_left"] == 10
    assert found({"fills_within_days": 9}, rising) == {}
    assert found(traffic=Traffic(daily_peaks=dict(enumerate([0.2, 0.9, 0.3, 0.2, 0.9, 0.5], -5)))) == {}
    assert found(traffic=Traffic(daily_peaks=dict.fromkeys(range(-6, 1), 0.8))) == {}


def test_a_host_tier_is_idle_only_after_enough_traffic():
    idle = found(traffic=Traffic(**WEEK, week_prompt_tokens=10**6, week_host_hit_tokens=0), kv_offloading_size=64)
    assert rechecked(idle["host_tier_idle"])[0].host_cache_bytes == 0
    for tokens, hits in ((10, 0), (10**6, 16), (10**6, None)):
        assert found(traffic=Traffic(**WEEK, week_prompt_tokens=tokens, week_host_hit_tokens=hits)) == {}


def test_the_cheapest_set_up_that_holds_the_peak_is_proposed():
    offers = [Offer(find_gpu(name), price) for name, price in (("H100-80GB", 4), ("L40S", 1.9), ("L4", 0.5))]

    def proposed(policy=None, **traffic):
        finding = found(policy, Traffic(**WEEK | traffic), offers, gpu="H100-80GB").get("cheaper_setup")
        return finding and finding.remedies[0].request["hardware"]

    assert proposed(week_peak_usage=0.02) == {"gpu": "L4", "count": 1}
    assert proposed(week_peak_usage=0.2) == {"gpu": "L4", "count": 2}
    assert proposed({"least_users": 10}, week_peak_usage=0.02) == {"gpu": "L4", "count": 2}
    assert proposed(week_peak_usage=0.02, week_preemptions=1) is None
    assert proposed(week_peak_usage=0.02, week_observed_s=600) is None


def test_an_ignored_kind_is_not_found():
    assert found({"ignore": "would_not_start"}, max_model_len=40960) == {}


def test_a_fault_in_one_target_is_its_finding_and_leaves_its_traffic_judged():
    outcome = audit_target(Target("server", "chat", read_setup=lambda: 1 / 0, traffic=Traffic(hour_usage=1)), Policy())
    assert [each.kind for each in outcome.findings] == ["could_not_look", "saturated"]
    assert "would_not_start" in outcome.unjudged


def test_an_upgrade_of_sglang_that_needs_other_flags_is_found():
    pair = {"engine": "sglang", "engine_version": "0.5.9", "gpu": "H200", "enforce_eager": True}
    assert found({"upgrade_to": "0.36"}, **pair) == {}
    finding = found({"upgrade_to": "0.36, sglang 1.0.1"}, **pair)["upgrade_would_not_fit"]
    assert "SGLang 1.0.1 has no --disable-cuda-graph" in finding.message


def test_too_few_users_on_sglang_has_remedies_that_fit():
    finding = found({"least_users": 4}, engine="sglang", gpu_memory_utilization=0.85)["too_few_users"]
    assert min(result.users for result in rechecked(finding)) >= 4
