import json
import time

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.client import MULTIPART_CONTENT

from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.watching.services.scrapes import scrape_servers
from kvdash.planning.models import StoredManifest
from support.manifests import deployment, with_script
from support.watched import stand_in, vllm_metrics

OLD = deployment("--max-model-len=8192")
REFUSED = deployment("--tensor-parallel-size=4", gpus=2)
WITH_SECRET = with_script("vllm serve Qwen/Qwen3-8B --api-key zk3", "env: [{name: HF_TOKEN, value: zk3}]")


def test_a_viewer_gets_a_diff_with_edits_and_the_profiles_prices(viewer_api, operator_api):
    operator_api.post("/api/v1/hardware-profiles", {"gpu": "L40S", "price_per_hour": 1.5})
    [server] = viewer_api.post("/api/v1/diffs", {"manifest": REFUSED, "from": OLD}).json()["servers"]

    assert (server["result"]["verdict"], server["before"]["verdict"]) == ("refused", "fits")
    assert [(each["line"], each["new"]) for each in server["remedies"][0]["edits"]] == [(18, "4")]
    assert "Cost an hour: 1.5 → 3" in [each["summary"] for each in server["changes"]]


def test_a_manifest_may_be_the_body_or_several_files(viewer_api):
    compose = b"services: {chat: {image: vllm/vllm-openai, command: '${MODEL}'}}"
    files = [SimpleUploadedFile("compose.yaml", compose), SimpleUploadedFile(".env", b"MODEL=Qwen/Qwen3-4B")]

    uploaded = viewer_api.post("/api/v1/diffs", {"manifest": files, "gpu": "L4"}, MULTIPART_CONTENT).json()
    bare = viewer_api.post("/api/v1/diffs?format=markdown", REFUSED, "application/yaml")
    assert [(each["model"], each["verdict"]) for each in uploaded["servers"]] == [("Qwen/Qwen3-4B", "fits")]
    assert "change the GPUs from 2 to 4" in bare.text


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"manifest": ""}, "is empty"),
        ({"manifest": 1}, "a manifest's text"),
        ({"manifest": OLD, "from": "a: [zk3"}, "Line 1"),
        ({"manifest": OLD, "gpu": "Z900"}, "No GPU named"),
        ({"manifest": OLD, "from_stored": "gone"}, "No stored manifest"),
        ({"manifest": OLD, "form": OLD}, "no field 'form'"),
        ({"manifest": [{"name": "a", "engine": "vllm", "model": "https://a:zk3@b.org/m"}]}, "credentials"),
    ],
)
def test_bad_input_names_its_cause(viewer_api, body, reason):
    answer = viewer_api.post("/api/v1/diffs", body)
    assert (answer.status_code, reason in answer.text, "zk3" in answer.text) == (422, True, False)


def test_a_watched_server_of_the_same_name_gives_its_budget_and_its_peak(admin_api):
    with stand_in(vllm_metrics(usage=0.9, blocks=10_000)) as running:
        admin_api.post("/api/v1/watched-servers", {"name": "Chat", "url": running.url})
        scrape_servers()
        take_samples(time.time())
    smaller = deployment("--max-model-len=8192 --gpu-memory-utilization=0.7") + deployment(name="other")
    report = admin_api.post("/api/v1/diffs", {"manifest": smaller, "from": OLD}).json()
    chat = report["servers"][0]

    assert (chat["before"]["num_blocks"], chat["result"]["basis"]) == (10_000, "measured")
    assert (chat["peak"]["peak_usage"], chat["peak"]["fits"], report["unwatched"]) == (0.9, False, ["other"])
    assert chat["remedies"][0]["edits"][0]["subject"] == "gpu_memory_utilization"


def test_a_stored_manifest_keeps_no_secret_and_is_what_a_diff_starts_from(operator_api, viewer_api):
    body = {"name": "production", "manifest": WITH_SECRET, "gpu": "L40S"}
    assert viewer_api.post("/api/v1/manifests", body).status_code == 403
    stored = operator_api.post("/api/v1/manifests", body).json()
    shorter = WITH_SECRET.replace("--api-key", "--max-model-len 4096 --api-key")
    [server] = viewer_api.post("/api/v1/diffs", {"manifest": shorter, "from_stored": "Production"}).json()["servers"]

    assert (stored["server_count"], stored["verdict"]) == (1, "fits")
    assert (server["before"]["max_model_len"], server["result"]["max_model_len"]) == (40960, 4096)
    assert "zk3" not in "".join(connection.connection.iterdump()) + json.dumps(stored)


def test_the_page_answers_without_a_script_and_never_echoes_the_text(viewer, operator):
    asked = {"manifest": WITH_SECRET, "gpu": "L4"}
    answered, wrong = viewer.post("/diff", asked), viewer.post("/diff", asked | {"old": "a: [zk3"})

    assert "What would fit" in answered.text
    assert "The one deployed now: Line 1" in wrong.text
    assert "zk3" not in answered.text + wrong.text
    assert viewer.post("/diff", asked | {"store": "yes", "name": "a"}).status_code == 403
    assert "Give it a name" in operator.post("/diff", asked | {"store": "yes"}).text
    assert not StoredManifest.objects.exists()
