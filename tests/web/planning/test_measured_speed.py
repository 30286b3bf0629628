"""A benchmark's result, by REST and on the page, and which checks it then corrects."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import MULTIPART_CONTENT

from kvdash.profiles.models import SpeedMeasurement
from kvdash_inference.speed.bench_results import MAX_RUNS
from support.speed import bench_run, request_of

PATH = "/api/v1/speed-measurements"
SETUP = {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "h100"}}


def speed(client, model="qwen3-8b", **options):
    asked = request_of(model, **{"max_concurrency": 16, "num_prompts": 160} | options)
    return client.post("/api/v1/checks/preview", asked.to_json()).json()["speed"]


def upload(*runs):
    return SimpleUploadedFile("result.json", "\n".join(map(json.dumps, runs)).encode())


def test_a_result_corrects_its_own_setup_until_it_is_deleted(operator_api):
    [saved] = operator_api.post(PATH, {"check": SETUP, "result": bench_run()}).json()["items"]

    measured = speed(operator_api)
    assert (measured["ttft_ms"]["mean"], measured["tpot_ms"]["mean"]) == pytest.approx((410.5, 11.5), rel=0.01)
    for same in ({}, {"max_num_seqs": 8}, {"replicas": 2}, {"input_len": 100}):
        assert speed(operator_api, **same)["basis"] == "measured", same
    others = {"model": "Qwen3-4B", "gpu": "H200", "count": 2, "engine": "sglang", "kv_cache_dtype": "fp8"}
    for name, value in others.items():
        assert speed(operator_api, **{name: value})["basis"] == "estimated", name

    assert operator_api.get(PATH).json()["items"] == [saved]
    operator_api.delete(f"{PATH}/{saved['id']}")
    assert speed(operator_api)["basis"] == "estimated"


def test_a_load_that_is_measured_again_is_replaced_and_only_the_newest_are_kept(operator_api):
    sweep = [bench_run(total_input_tokens=160 * (900 + n)) for n in range(MAX_RUNS)]
    for result in (sweep, bench_run(), bench_run(mean_tpot_ms=14)):
        operator_api.post(PATH, {"check": SETUP, "result": result})

    assert min(each.observed.load.input_len for each in SpeedMeasurement.objects.all()) == 901
    assert speed(operator_api)["tpot_ms"]["mean"] == pytest.approx(14, rel=0.01)


def test_the_api_takes_a_file_and_stores_nothing_of_one_with_a_bad_run(operator_api):
    def post(*runs):
        return operator_api.post(PATH, {"check": json.dumps(SETUP), "result": upload(*runs)}, MULTIPART_CONTENT)

    assert "far too short" in post(bench_run(), bench_run(mean_tpot_ms=0.1)).json()["detail"]
    assert "is of Qwen/Qwen3-32B" in post(bench_run(model_id="Qwen/Qwen3-32B")).json()["detail"]
    assert not SpeedMeasurement.objects.exists()
    assert post(bench_run(model_id="chat")).status_code == 201


def test_the_page_takes_a_file_and_returns_to_the_check_with_its_load(operator):
    address = "/speeds?model=Qwen/Qwen3-8B&gpu=H100&engine=vllm"

    refused = operator.post(address, {"result": upload(bench_run(completed=3))})
    page = operator.post(address, {"result": upload(bench_run())}, follow=True)

    assert "Only 3 of 160" in refused.text
    assert page.context["answers"][0].result.speed.basis == "measured"
    assert "16 clients, 1,024 tokens in and 256 out" in operator.get("/speeds").text
