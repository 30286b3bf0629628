from dataclasses import replace

import pytest

from kvdash.fleet.models import Deployment, Verification
from kvdash.fleet.placement import Placer
from kvdash.fleet.promises import Outcome, Promise, shortfalls
from kvdash.fleet.services.verifications import conclude
from kvdash_inference.speed.calibration import Observation
from kvdash_inference.speed.load import Load
from support.fleet import add_host, measure, places, start

HELD = Outcome(8192, 1.0, True, 4, 4, 4, 2.0, 0, [])
CHECK = {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "H100-80GB"}, "settings": {"max_model_len": 8192}}


def verify(client, body=None, **check):
    check_id = client.post("/api/v1/checks", CHECK | check).json()["id"]
    return client.post(f"/api/v1/checks/{check_id}/verify", body or {})


def test_the_engine_starts_on_the_checks_own_card_and_is_no_deployment(operator_api):
    add_host("a", "L40S", "H100-80GB")

    assert verify(operator_api).json()["random_weights"] is False
    assert places(Verification.objects.get().deployment) == [["GPU-a-1"]]
    assert operator_api.get("/api/v1/deployments").json()["items"] == []


def test_a_hosts_page_links_a_verifications_engine_to_the_verification(operator, operator_api):
    host = add_host("a", "H100-80GB")

    verification = verify(operator_api).json()

    assert f'href="/verifications/{verification["id"]}"' in operator.get(host.get_absolute_url()).text


def test_a_check_on_a_profile_is_verified_on_the_card_that_it_stands_for(operator_api):
    add_host("a", "L40S")
    operator_api.post("/api/v1/hardware-profiles", {"name": "Lab card", "gpu": "L40S"})

    assert verify(operator_api, hardware={"gpu": "Lab card"}).json()["device"] == "L40S"


def test_another_card_is_used_only_on_a_named_host_and_predicted_anew(operator_api):
    add_host("a", "L40S")
    on_l40s = operator_api.post("/api/v1/checks", CHECK | {"hardware": {"gpu": "L40S"}}).json()

    assert "they offer L40S" in verify(operator_api).json()["detail"]
    assert verify(operator_api, {"host": "a"}).json()["predicted"]["num_blocks"] == on_l40s["num_blocks"]


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ({"engine": "vllm"}, "is for vllm"),
        ({"hardware": {"gpu": "T4"}}, "promises nothing"),
        ({"model": "openai/gpt-oss-20b"}, "is for vllm"),
        ({"model": "openai/gpt-oss-20b", "engine": "kvdash"}, "promises nothing"),
    ],
)
def test_what_our_engine_cannot_prove_is_refused(operator_api, check, words):
    add_host("a", "H100-80GB")

    assert words in verify(operator_api, **check).json()["detail"]
    assert not Verification.objects.exists()


def test_a_broken_promise_is_recorded_beside_the_prediction_and_the_engine_is_stopped(operator, operator_api):
    add_host("a", "H100-80GB")
    path = f"/verifications/{verify(operator_api).json()['id']}"
    started = start(Verification.objects.get().deployment)
    replica = started.replicas.get()

    conclude(replica, replace(measure(replica), assured_concurrency=3.5), HELD)

    assert operator_api.get(f"/api/v1{path}").json()["state"] == "failed"
    assert "the engine has room for 3." in operator.get(path).text
    assert places(started) == []


@pytest.mark.parametrize(("model", "basis"), [("Qwen/Qwen3-8B", "measured"), ("Qwen/Qwen3-30B-A3B", "estimated")])
def test_its_latencies_correct_checks_unless_random_weights_routed(operator_api, monkeypatch, model, basis):
    add_host("a", "H100-80GB")
    verify(operator_api, model=model)
    monkeypatch.setattr(Deployment, "has_random_weights", True)
    replica = start(Verification.objects.get().deployment).replicas.get()
    observed = Observation(Load(8000, 192, burst=4), 900, 15)

    conclude(replica, measure(replica), replace(HELD, observations=(observed,)))

    answer = operator_api.post("/api/v1/checks", CHECK | {"model": model, "load": observed.load.to_json()}).json()
    assert answer["speed"]["basis"] == basis
    assert (round(answer["speed"]["tpot_ms"]["mean"], 1) == 15) == (basis == "measured")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"longest_completed_tokens": 0}, "did not complete"),
        ({"one_more_was_refused": False}, "was not refused"),
        ({"requests_completed": 3}, "Only 3 of 4"),
        ({"preemptions": 2}, "preempted 2 times"),
    ],
)
def test_each_way_to_fall_short_is_named(change, words):
    promise = Promise(8192, 4)

    assert shortfalls(promise, promise, HELD) == []
    [shortfall] = shortfalls(promise, promise, replace(HELD, **change))
    assert words in shortfall


def test_verify_on_the_check_page_stores_the_check_and_leads_to_its_verification(operator):
    add_host("a", "H100-80GB")

    form = operator.post("/check/verify?model=Qwen/Qwen3-8B&gpu=H100-80GB&engine=kvdash").url

    assert operator.post(form).url == Verification.objects.get().get_absolute_url()


def test_a_clamped_check_takes_the_first_empty_card_of_its_kind(operator_api, monkeypatch):
    monkeypatch.setattr("kvdash.fleet.host_search.HOSTS_A_BATCH", 1)
    looked_at, look = [], Placer.on
    monkeypatch.setattr(
        Placer, "on", lambda self, host, claims: looked_at.append(host.name) or look(self, host, claims)
    )
    add_host("a", "L4", others_gib=3)
    add_host("b", "L4")
    add_host("c", "L4")

    verify(operator_api, hardware={"gpu": "L4"}, settings={"max_model_len": 40960, "cpu_offload_gb": 0.001})

    assert (places(Verification.objects.get().deployment), looked_at) == ([["GPU-b-0"]], ["a", "b"])
