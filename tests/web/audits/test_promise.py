import time
from datetime import UTC, datetime

import pytest

from kvdash.audits.models import AlertRule, Audit
from kvdash.audits.rules import simulated_rate
from kvdash.audits.rules.policy import Policy
from kvdash.audits.services import alerts
from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.models import Sample, WatchedServer
from kvdash.fleet.watching.services.scrapes import scrape_servers
from kvdash_inference.errors import InputError
from support.audited import QWEN, make_audit, run, unresolved
from support.watched import H100_BLOCKS, answered, store_hours, vllm_metrics, vllm_requests

FAST = {"ttft_s": 0.04, "tpot_s": 0.008}
LIMITS = {"ttft_ms": 500, "tpot_ms": 30}


class Clock:
    """Rounds of scrapes, samples and alerts that are 30 s apart, and began ten minutes ago."""

    def __init__(self, vllm):
        self.vllm, self.now_s, self.served = vllm, time.time() - 600, []

    def serve(self, rounds, *each, **gauges):
        for _ in range(rounds):
            self.served += each
            self.now_s += 30
            self.vllm.answers["/metrics"] = vllm_metrics(blocks=H100_BLOCKS, **gauges) + vllm_requests(*self.served)
            scrape_servers()
            take_samples(self.now_s)
            alerts.evaluate(datetime.fromtimestamp(self.now_s, UTC))
        return set(unresolved())


def audited(vllm, rates, policy=LIMITS, **latencies):
    store_hours(vllm.row, rates, **{name: [time_s] * len(rates) for name, time_s in FAST.items()} | latencies)
    [target] = run(make_audit(servers="*", policy=policy)).targets
    return target, {found["kind"]: found for found in target["findings"]}


def p90s(api, rate, **fields):
    """What a check says of that rate."""
    load = {"input_len": 1000, "output_len": 200, "request_rate": rate}
    body = {"model": QWEN, "engine": "vllm", "engine_version": "0.19.0", "hardware": {"gpu": "H100-80GB"}}
    speed = api.post("/api/v1/checks", body | {"settings": {"max_model_len": 8192}, "load": load, **fields})
    return [speed.json()["speed"][name]["p90"] for name in ("ttft_ms", "tpot_ms")]


def test_a_ttft_of_8_s_raises_an_alert_and_a_finding_by_default(vllm):
    WatchedServer.objects.update(gpu="")
    assert Clock(vllm).serve(6, answered(10, ttft_s=8)) == {"ttft"}
    assert unresolved()["ttft"].message.startswith("p90 TTFT in the last minute: 8,400 ms when it fired.")
    run(Audit.objects.get())
    assert unresolved()["too_slow"].message.startswith("In the last hour its p90 TTFT was 8,400 ms.")


def test_one_slow_request_raises_nothing(vllm):
    clock = Clock(vllm)
    clock.serve(1)
    assert [clock.serve(1, answered(1, ttft_s=30)), *(clock.serve(1) for _ in range(4))] == [set()] * 5
    run(Audit.objects.get())
    assert "too_slow" not in unresolved()


@pytest.mark.parametrize(("waiting", "firing"), [(0, set()), (3, {"ttft"})])
def test_the_alert_clears_on_an_idle_server_but_not_on_a_stuck_one(vllm, waiting, firing):
    clock = Clock(vllm)
    assert clock.serve(6, answered(10, ttft_s=8)) == {"ttft"}
    assert clock.serve(7, waiting=waiting) == firing


def test_rules_name_tpot_and_the_request_rate(vllm, operator_api):
    for metric, level in (("tpot", 50), ("tpot_p99", "0.09 s"), ("request_rate", 2)):
        operator_api.post("/api/v1/alert-rules", {"name": metric, "metric": metric, "fires_at": level, "duration_s": 0})
    assert Clock(vllm).serve(2, answered(90, tpot_s=0.06)) == {"tpot", "request_rate"}
    assert AlertRule.objects.get(name="tpot_p99").fires_at == 90
    assert unresolved()["request_rate"].evidence["request_rate"] == 3
    assert AlertRule.objects.get(name="tpot").condition == "p90 TPOT in the last minute: 50 ms, until back at 40 ms"


def test_the_headroom_is_the_rate_at_which_a_check_holds_the_limits(vllm, operator_api):
    target, found = audited(vllm, [4])
    headroom = target["headroom"]
    assert not found
    assert headroom["more_traffic"] == pytest.approx(headroom["max_request_rate"] / 4 - 1, abs=0.01)
    assert "The week's busiest minute had 4" in target["note"]
    ttft_ms, tpot_ms = p90s(operator_api, 0.95 * headroom["max_request_rate"])
    assert ttft_ms <= 500 and tpot_ms <= 30
    ttft_ms, tpot_ms = p90s(operator_api, 1.2 * headroom["max_request_rate"])
    assert max(ttft_ms / 500, tpot_ms / 30) > 1


def test_a_server_that_missed_its_limits_has_no_headroom_whatever_the_model_says(vllm):
    target, _ = audited(vllm, [2], ttft_s=[8])
    assert target["headroom"]["max_request_rate"] == 0


def test_slower_steps_than_the_estimate_lower_the_headroom_even_with_no_limit_on_tpot(vllm):
    as_estimated = audited(vllm, [4], {})[0]["headroom"]["max_request_rate"]
    Sample.objects.all().delete()
    Audit.objects.all().delete()
    assert audited(vllm, [4], {}, tpot_s=[0.03])[0]["headroom"]["max_request_rate"] < as_estimated / 2


def test_a_server_that_outruns_the_estimate_has_headroom_and_one_far_beyond_it_none_that_is_known(vllm):
    assert audited(vllm, [30], tpot_s=[0.01])[0]["headroom"]["more_traffic"] > 0.2
    Sample.objects.all().delete()
    Audit.objects.all().delete()
    target, found = audited(vllm, [500, 600, 700, 800, 900])
    assert (target["headroom"]["more_traffic"], "traffic_rising" in found) == (None, False)


def test_the_headroom_of_a_replica_is_the_same_whether_its_peak_was_met_by_one_or_by_eight(vllm):
    alone = audited(vllm, [8], tpot_s=[0.014])[0]["headroom"]["max_request_rate"]
    Sample.objects.all().delete()
    store_hours(vllm.row, [64], ttft_s=[0.04], tpot_s=[0.014])
    Sample.objects.update(replicas=8)
    [target] = run(Audit.objects.last()).targets
    assert target["headroom"]["max_request_rate"] == alone
    assert target["note"].endswith("had 64, so it can take no more. Its replicas have since gone from 8 to 1.")


def test_a_later_run_simulates_again_only_what_has_changed(vllm, monkeypatch):
    first = audited(vllm, [4.5])[0]["headroom"]
    monkeypatch.setattr(simulated_rate, "highest_rate", lambda *arguments: 1000)
    assert run(Audit.objects.last()).targets[0]["headroom"] == first
    WatchedServer.objects.update(enforce_eager=True)
    assert run(Audit.objects.last()).targets[0]["headroom"]["max_request_rate"] == 1000


def test_a_running_server_with_an_unknown_flag_is_not_told_to_start_once(vllm):
    WatchedServer.objects.update(described_facts=WatchedServer.objects.get().described_facts | {"flags": "--my-flag"})
    found = audited(vllm, [4])[1]["could_not_look"]
    assert (found["severity"], "--my-flag" in found["message"], "doctor" in found["message"]) == ("info", True, False)


def test_rising_traffic_is_found_with_its_day_and_enough_replicas(vllm, operator_api):
    target, found = audited(vllm, [5, 6, 7, 8, 9, 10], LIMITS | {"fills_within_days": 30}, tpot_s=[0.014] * 6)
    rising = found["traffic_rising"]
    assert rising["evidence"]["days_left"] == pytest.approx(target["headroom"]["max_request_rate"] - 10, abs=0.1)
    [remedy] = rising["remedies"]
    assert p90s(operator_api, 70, replicas=remedy["request"]["replicas"])[1] <= 30


def test_rising_latency_is_found_without_a_card(vllm):
    WatchedServer.objects.update(gpu="")
    target, found = audited(vllm, [1] * 5, {"ttft_ms": "2 s", "percentile": "mean"}, ttft_s=[0.2, 0.4, 0.6, 0.8, 1])
    assert (target["headroom"], found["latency_rising"]["evidence"]["days_left"]) == (None, 5)


def test_a_pair_is_held_to_the_policys_request_rate(db):
    pairs = [
        {"name": gpu, "model": QWEN, "gpu": gpu, "engine": "vllm", "max_model_len": 4096} for gpu in ("L4", "H200")
    ]
    policy = {"tpot_ms": 50, "request_rate": 10}
    audit = make_audit(pairs=pairs, policy=policy | {"input_len": 1000, "output_len": 200})
    kinds = [[found["kind"] for found in target["findings"]] for target in run(audit).targets]
    assert kinds == [["request_rate_too_low"], []]
    assert run(make_audit(audit, pairs=pairs, policy=policy)).status == "incomplete"


@pytest.mark.parametrize("given", [500, "500", "500ms", "0.5 s", " 500 MS "])
def test_a_limit_may_have_its_unit(given):
    assert Policy.from_json({"ttft_ms": given}).to_json() == {"ttft_ms": 500}


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"ttft_ms": "50%"}, "ttft_ms"),
        ({"tpot_ms": 0}, "tpot_ms"),
        ({"tpot_ms": True}, "tpot_ms"),
        ({"percentile": 95}, "percentile"),
        ({"input_len": 100}, "output_len"),
    ],
)
def test_a_bad_promise_names_its_field(given, field):
    with pytest.raises(InputError) as raised:
        Policy.from_json(given)
    assert raised.value.field == field
