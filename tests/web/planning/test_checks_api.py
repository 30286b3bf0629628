import pytest

from kvdash.planning.models import Check
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from support.shapes import WIDE

CHECKS = "/api/v1/checks"


def wide(**settings):
    given = {"max_model_len": 4096, "kv_cache_memory_bytes": 2**30, **settings}
    return {"model": WIDE, "hardware": {"gpu": "H100-80GB"}, "settings": given}


def test_the_answer_is_the_command_lines_with_an_id_and_can_be_read_again(operator_api, viewer_api):
    body = {"model": "Qwen/Qwen3-8B", "engine": "vllm", "engine_version": "0.19.0", "hardware": {"gpu": "L4"}}
    answer = operator_api.post(CHECKS, body)
    assert answer.status_code == 201
    assert answer.json().items() >= check(CheckRequest.from_json(body)).to_json().items()
    assert viewer_api.get(f"{CHECKS}/{answer.json()['id']}").json() == answer.json()


def test_only_a_clamp_stores_a_warning_and_the_newest_comes_first(operator_api):
    refused = operator_api.post(CHECKS, wide()).json()
    assert (refused["engine"], refused["verdict"], refused["longest_model_len"]) == ("kvdash", "refused", 1616)
    clamped = [operator_api.post(CHECKS, wide(cpu_offload_gb=2)).json() for _ in range(2)]
    warnings = operator_api.get("/api/v1/warnings").json()["items"]
    assert [warning["check_id"] for warning in warnings] == [clamped[1]["id"], clamped[0]["id"]]
    assert warnings[0]["code"] == "max_model_len_clamped"
    assert "from 4,096 to 1,616" in warnings[0]["message"]
    assert operator_api.get(CHECKS, {"verdict": "clamped", "limit": 1}).json()["count"] == 2


def test_a_viewer_may_ask_without_storing(viewer_api):
    assert viewer_api.post(f"{CHECKS}/preview", wide()).json()["longest_model_len"] == 1616
    assert not Check.objects.exists()


def test_a_command_stands_for_the_model_and_settings(operator_api):
    line = "vllm serve Qwen/Qwen3-32B -tp 2 --max-model-len 4096 --api-key hunter2"
    answer = operator_api.post(CHECKS, {"command": line, "hardware": {"gpu": "L40S"}})
    assert answer.json()["request"]["hardware"] == {"gpu": "L40S", "count": 2}
    assert (answer.json()["engine"], answer.json()["max_model_len"]) == ("vllm", 4096)
    assert "hunter2" not in answer.text


def test_a_hardware_profile_answers_to_its_name(operator_api):
    operator_api.post("/api/v1/hardware-profiles", {"name": "Lab card", "memory": "10GB", "capability": "8.6"})
    answer = operator_api.post(CHECKS, {"model": "qwen3-8b", "hardware": {"gpu": "lab CARD"}}).json()
    assert answer["verdict"] == "refused"
    assert 9 * 2**30 < answer["memory"]["device_bytes"] <= 10 * 2**30


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": {"model_type": "llama", "hidden_size": "wide"}}, "hidden_size"),
        ({"model": {"model_type": "unheard_of"}}, "unheard_of"),
        ({"model": "owner/gated"}, "No Hub token is set"),
        ({"settings": {"kv_offloading_size": -1}}, "cannot be negative"),
        ({"settings": {"max_model_length": 1}}, "Did you mean max_model_len"),
        ({"hardware": {"gpu": "H100-80GB", "count": 3}}, "heads"),
        ({"hardware": {"gpu": "H100-80GB", "count": True}}, "whole number"),
        ({"hardware": None}, "hardware"),
        ({"setting": {}}, "setting"),
    ],
)
def test_bad_input_is_a_problem_that_names_the_cause_and_stores_nothing(operator_api, hub, change, cause):
    answer = operator_api.post(CHECKS, wide() | change)
    assert (answer.status_code, answer["Content-Type"]) == (422, "application/problem+json")
    assert cause in answer.json()["detail"]
    assert not Check.objects.exists()


def test_a_commands_other_flags_are_stored_and_a_model_beside_it_wins(operator_api):
    body = {
        "command": "vllm serve /models/x --port 9000 --api-key hunter",
        "model": "qwen3-8b",
        "hardware": {"gpu": "L4"},
    }
    stored = operator_api.post(CHECKS, body).json()
    assert (stored["name"], stored["request"]["flags"]) == ("qwen3-8b", '--port 9000 --api-key "${API_KEY:?}"')
    assert operator_api.post(CHECKS, stored["request"]).json()["warnings"] == stored["warnings"]


def test_a_check_is_named_renamed_and_deleted_but_its_warning_stays(operator_api):
    stored = operator_api.post(CHECKS, wide(cpu_offload_gb=2) | {"name": "Wide"}).json()
    path = f"{CHECKS}/{stored['id']}"
    assert stored["name"] == "Wide"
    assert operator_api.patch(path, {"name": "x" * 201}).status_code == 422
    assert operator_api.patch(path, {"name": "Wider"}).json() == stored | {"name": "Wider"}
    assert [operator_api.delete(path).status_code for _ in range(2)] == [204, 404]
    assert operator_api.get("/api/v1/warnings").json()["items"][0]["check_id"] is None


def test_a_deployments_check_is_neither_renamed_nor_deleted(operator_api):
    path = f"{CHECKS}/{operator_api.post(CHECKS, wide()).json()['id']}"
    Check.objects.update(source=Check.Source.DEPLOYMENT)
    for answer in (operator_api.patch(path, {"name": "x"}), operator_api.delete(path)):
        assert "record of a deployment" in answer.json()["detail"]
