import gzip
from html import escape

import pytest
from django.core import serializers
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import MULTIPART_CONTENT

from kvdash.accounts.models import Activity
from kvdash.planning.models import StoredDiagnosis
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import HardwareProfile, SavedMeasurement
from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from support.pastes import sample

URL = "/api/v1/diagnoses"
REFUSED = sample("vllm-too-small")
WORKING = (
    "vllm serve Qwen/Qwen3-8B-AWQ --max-model-len 26608 --port 8001 "
    '--api-key "${API_KEY:?}" --served-model-name chat --hf-token "${HF_TOKEN:?}"'
)
SETUP = {"model": "Qwen/Qwen3-8B-AWQ", "engine": "vllm", "engine_version": "0.19.0", "hardware": {"gpu": "rtx 3060"}}


def upload():
    return SimpleUploadedFile("vllm.log", REFUSED.encode())


def save(client, log=REFUSED, **names):
    return client.post(f"{URL}/{client.post(URL, {'log': log}).json()['id']}/measurement", names)


def checked(**changes):
    return check(CheckRequest.from_json(SETUP | changes), StoredLookup(), remedies=False)


def test_a_log_is_read_alike_as_json_as_a_file_and_as_the_body(operator_api):
    answers = [
        operator_api.post(URL, {"log": REFUSED, "gpu": "rtx 3060"}),
        operator_api.post(URL, {"log": upload(), "gpu": "rtx 3060"}, MULTIPART_CONTENT),
        operator_api.post(f"{URL}?gpu=rtx+3060", REFUSED, "text/plain"),
        operator_api.post(f"{URL}?gpu=rtx+3060", REFUSED, "application/x-www-form-urlencoded"),
        operator_api.post(f"{URL}?gpu=rtx+3060", gzip.compress(REFUSED.encode()), "application/gzip"),
    ]
    for answer in answers:
        assert answer.status_code == 201
        assert answer.json()["cause"] == "kv_cache_too_small"
        assert "3060" in answer.json()["gpu"]
        assert answer.json()["remedies"][0]["command"] == WORKING
    assert operator_api.get(f"{URL}/{answer.json()['id']}").json() == answer.json()
    assert operator_api.get(URL).json()["count"] == 5


@pytest.mark.parametrize(
    "body",
    [
        {},
        [],
        {"log": 5},
        {"log": " "},
        {"text": "x"},
        {"log": "Dear all"},
        {"log": REFUSED, "gpu": "abacus"},
        {"log": REFUSED, "model": [1]},
    ],
)
def test_a_bad_body_is_refused_and_stores_nothing(operator_api, body):
    assert operator_api.post(URL, body).status_code == 422
    assert not StoredDiagnosis.objects.exists()


def test_no_secret_of_a_paste_is_stored(operator_api):
    assert "correct-horse" in REFUSED
    save(operator_api, REFUSED + "export HF_TOKEN=hf_notARealOne\n", gpu="rtx 3060")
    rows = [row for kind in (StoredDiagnosis, SavedMeasurement, Activity) for row in kind.objects.all()]
    stored = serializers.serialize("json", rows)
    assert "26608" in stored
    assert "correct-horse" not in stored
    assert "notAReal" not in stored


@pytest.mark.parametrize("given", [lambda: {"log": REFUSED}, lambda: {"file": upload()}])
def test_the_page_gives_a_command_at_a_link_that_a_viewer_can_open(operator, viewer, given):
    link = operator.post("/diagnoses", given()).url
    assert escape(WORKING) in viewer.get(link).text
    assert link in viewer.get("/diagnoses?q=awq").text
    assert viewer.post("/diagnoses", given()).status_code == 403


def test_the_page_asks_for_a_log_when_it_gets_none(operator):
    assert "Either paste a log or upload one." in operator.post("/diagnoses", {"log": ""}).text


def test_the_page_refuses_what_is_no_log_and_keeps_the_paste(operator):
    page = operator.post("/diagnoses", {"log": "Lunch is at noon."}).text
    assert "This is no log of" in page
    assert "Lunch is at noon." in page


def test_a_report_that_the_first_release_stored_is_diagnosed_again(operator):
    link = operator.post("/diagnoses", {"log": "Available KV cache memory: 58.47 GiB\nCUDA out of memory."}).url
    stored = StoredDiagnosis.objects.get()
    del stored.report["stage"], stored.result["stage"]
    stored.save()
    assert "The GPU ran out of memory" in operator.get(link).text
    assert "Lower gpu_memory_utilization" in operator.post(link, {"gpu": "H100-80GB"}, follow=True).text


def test_text_of_a_log_stays_text(operator):
    log = REFUSED.replace("Qwen/Qwen3-8B-AWQ'", "/<img/src=x>'")
    page = operator.post("/diagnoses", {"log": log}, follow=True).text
    assert "&lt;img/src=x&gt;" in page
    assert "<img/src" not in page


def test_naming_the_model_of_an_excerpt_completes_its_commands(operator):
    link = operator.post("/diagnoses", {"log": REFUSED.splitlines()[12]}).url
    assert "vllm serve MODEL" in operator.get(link).text
    again = operator.post(link, {"model": "qwen3-8b-awq", "gpu": "rtx 3060"}, follow=True)
    assert "vllm serve Qwen/Qwen3-8B-AWQ --max-model-len 26608" in again.text


def test_a_saved_measurement_answers_later_checks_until_it_is_deleted(operator_api):
    assert checked().basis == "estimated"
    saved = save(operator_api, gpu="rtx 3060").json()
    result = checked(model="qwen3-8b-awq", settings={"max_model_len": 32768})
    assert (result.basis, result.verdict) == ("measured", "refused")
    assert result.longest_model_len == pytest.approx(26608, abs=32)
    assert operator_api.delete(f"/api/v1/measurements/{saved['id']}").status_code == 204
    assert checked().basis == "estimated"


def test_a_measurement_does_not_answer_for_another_setup(operator_api):
    save(operator_api, gpu="rtx 3060")
    others = [
        {"engine": "kvdash"},
        {"engine_version": "0.21.0"},
        {"model": "Qwen/Qwen3-8B"},
        {"hardware": {"gpu": "L4"}},
        {"hardware": {"gpu": "rtx 3060", "count": 2}},
        {"hardware": {"gpu": "rtx 3060", "memory_gib": 16}},
        {"settings": {"cpu_offload_gb": 2}},
    ]
    assert [other for other in others if checked(**other).basis == "measured"] == []


def test_a_search_goes_by_a_measurement_on_its_own_card_and_split(operator_api):
    asked = {"model": "qwen3-8b-awq", "context": 8192, "users": 1, "engine": "vllm", "engine_version": "0.19.0"}

    def measured():
        setups = operator_api.post("/api/v1/plans", asked, content_type="application/json").json()["setups"]
        return {(setup["gpu"], setup["gpu_count"]) for setup in setups if setup["basis"] == "measured"}

    assert measured() == set()
    save(operator_api, gpu="rtx 3060")
    assert measured() == {("RTX-3060-12GB", 1)}


def test_a_newer_measurement_replaces_the_older(operator_api):
    save(operator_api, gpu="rtx 3060")
    save(operator_api, REFUSED.replace("3.66", "3.50"), gpu="rtx 3060")
    assert SavedMeasurement.objects.get().kv_available_bytes == pytest.approx(3.5 * 2**30, rel=0.002)


@pytest.mark.parametrize(
    ("log", "gpu", "reason"),
    [
        (REFUSED, None, "name the card"),
        (REFUSED, "H100-80GB", "should leave about"),
        (sample("vllm-v0-too-small"), "rtx 3060", "The log's card has 23.58 GiB"),
        (sample("trtllm-started"), "L4", "Checks do not answer"),
        (REFUSED.replace("'port': 8001", "'enable_dbo': True"), "rtx 3060", "--enable-dbo"),
    ],
    ids=["no card", "implausible", "another size", "trtllm", "not counted"],
)
def test_a_measurement_that_would_mislead_is_not_saved(operator_api, log, gpu, reason):
    assert reason in save(operator_api, log, gpu=gpu).json()["detail"]
    assert not HardwareProfile.objects.exists()


def test_the_page_saves_lists_and_deletes(operator):
    link = operator.post("/diagnoses", {"log": REFUSED, "gpu": "rtx 3060"}).url
    check_link = operator.post(link, {"save": ""}).url
    assert "at most 26,608 fit" in operator.get(check_link).text
    assert "Qwen/Qwen3-8B-AWQ" in operator.get("/measurements?q=awq").text
    operator.post(f"/measurements/{SavedMeasurement.objects.get().pk}/delete")
    assert "No measurements yet" in operator.get("/measurements").text
    operator.post(f"{link}/delete")
    assert operator.get(link).status_code == 404


def test_a_measurement_is_kept_under_the_key_that_the_first_release_gave_it(operator_api):
    save(operator_api, gpu="rtx 3060")
    assert (
        SavedMeasurement.objects.get().setup_key == "17864ed2483a440b9a3fd8fe8f7a6f0b4195ea6bb2bf47eb1157bd51c6770035"
    )


def test_a_grid_cell_stands_on_the_same_measurement_as_its_check(operator_api):
    asked = {"models": SETUP["model"], "gpus": "rtx 3060", "engine": "vllm", "engine_version": "0.19", "context": 512}

    def cell():
        return operator_api.get("/api/v1/grid", asked).json()["items"][0]["cells"][0]

    estimated = cell()["users"]
    save(operator_api, gpu="rtx 3060")
    result = operator_api.post("/api/v1/checks/preview", cell()["request"]).json()
    assert (result["basis"], result["users"]) == ("measured", cell()["users"])
    assert result["users"] != estimated
