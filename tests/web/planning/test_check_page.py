import html
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from kvdash.planning.forms import SettingsForm
from kvdash.planning.links import check_url
from kvdash.planning.models import Check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.settings import SETTINGS
from support.hub import COMMIT
from support.shapes import WIDE

QWEN = {"model": "Qwen/Qwen3-8B", "gpu": "L4"}
TYPING = {"HX-Request": "true"}


def verdicts(response):
    return {answer.result.engine: answer.result.verdict for answer in response.context["answers"]}


def upload(client, content, **fields):
    return client.post("/check/fill", {"file": SimpleUploadedFile("config.json", content), **fields})


def shown_fields(page):
    return set(re.findall(r'id="id_(\w+)"', page.text))


def test_every_setting_has_a_field_on_the_page(viewer):
    assert set(SettingsForm.base_fields) == set(SETTINGS)
    rare = {name: "1" for name, setting in SETTINGS.items() if setting.is_rare}
    assert shown_fields(viewer.get("/check")) & set(SETTINGS) == SETTINGS.keys() - rare.keys()
    assert shown_fields(viewer.get("/check", rare)) >= set(SETTINGS)


def test_a_menu_keeps_an_unusual_value_from_a_link(viewer):
    page = viewer.get("/check", QWEN | {"kv_cache_dtype": "turboquant_k8v4"})
    assert '<option value="turboquant_k8v4" selected>' in page.text


def test_both_engines_answer_side_by_side_and_nothing_is_stored(viewer):
    page = viewer.get("/check", QWEN | {"cpu_offload_gb": "1", "kv_offloading_size": "16GB"})
    assert verdicts(page) == {"kvdash": "clamped", "vllm": "refused"}
    assert page.text.count("holds no active context") == 2
    assert not Check.objects.exists()


def test_the_examples_show_what_they_promise(viewer):
    examples = re.findall(r'<li><a href="(\?[^"]+)"', viewer.get("/check").text)
    answers = [verdicts(viewer.get("/check" + html.unescape(query)))["kvdash"] for query in examples]
    assert answers == ["fits", "refused", "clamped"]


def test_a_model_without_a_card_is_offered_cards_that_answer(viewer):
    cards = viewer.get("/check", {"model": "Qwen/Qwen3-8B"}).context["cards"]
    assert verdicts(viewer.get(dict(cards)["H100-80GB"])) == {"kvdash": "fits", "vllm": "fits"}


def test_each_remedy_links_to_a_check_that_fits(viewer):
    answers = viewer.get("/check", QWEN).context["answers"]
    for answer in answers:
        assert answer.remedies
        for remedy in answer.remedies:
            assert remedy["gain"]
            assert remedy["cost"]
            assert verdicts(viewer.get(remedy["url"])) == {answer.result.engine: "fits"}


def test_room_at_each_length_is_whole_requests_of_the_pool(viewer):
    link = upload(viewer, json.dumps(WIDE).encode(), gpu="H100", kv_cache_memory_bytes="10GiB", engine="kvdash")
    [answer] = viewer.get(link["HX-Redirect"]).context["answers"]
    # 1,024 blocks of 16 tokens, less the null block.
    assert [(each.max_model_len, each.users) for each in answer.by_length] == [(2048, 7), (8192, 1)]


def test_typing_gets_the_outcome_alone_and_an_address_to_share(viewer):
    part = viewer.get("/check", QWEN | {"count": "", "max_model_len": "4k"}, headers=TYPING)
    assert "<html" not in part.text
    assert "Fits 4,000 tokens" in part.text
    assert part["HX-Replace-Url"] == "/check?model=Qwen/Qwen3-8B&gpu=L4&max_model_len=4k"


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"gpu": "A100"}, "gpu", "could mean A100"),
        ({"cpu_offload_gb": "-2"}, "cpu_offload_gb", "cannot be negative"),
        ({"count": "3"}, "tensor_parallel_size", "heads"),
        ({"model": "/etc"}, "model", "outside the model folders"),
        ({"model": "owner/missing"}, "model", "has no model owner/missing"),
        ({"model": "", "config": ".cut:short"}, "model", "Upload it again"),
        ({"flags": "--max-model-len"}, "flags", "has no value"),
    ],
)
def test_bad_input_names_its_field_and_leaves_the_last_answer(viewer, hub, fields, field, cause):
    part = viewer.get("/check", QWEN | fields, headers=TYPING)
    assert f'data-field="{field}"' in part.text
    assert cause in part.text
    assert part["HX-Retarget"] == "#problem"


def test_a_pasted_command_fills_the_form_keeps_its_flags_and_drops_its_secret(viewer):
    line = "vllm serve Qwen/Qwen3-32B -tp 2 --max-model-len 8K --enforce-eager --port 9000 --api-key hunter2"
    link = viewer.post("/check/fill", {"command": line, "gpu": "L40S", "dtype": "float32"})["HX-Redirect"]
    assert parse_qs(urlsplit(link).query) == {
        "model": ["Qwen/Qwen3-32B"],
        "gpu": ["L40S"],
        "count": ["2"],
        "engine": ["vllm"],
        "max_model_len": ["8192"],
        "enforce_eager": ["true"],
        "flags": ['--port 9000 --api-key "${API_KEY:?}"'],
    }
    page = viewer.get(link)
    assert page.context["answers"][0].command.endswith('--port 9000 --api-key "${API_KEY:?}"')
    assert "may be a secret" in page.text
    assert "hunter2" not in page.text


@pytest.mark.parametrize(
    "typed",
    [
        {"flags": "--api-k hunter2 --enforce-eager"},
        {"flags": "--api-key 'hunter2"},
        {"model": "https://me:a/hunter2@example.com/m"},
    ],
)
def test_a_secret_that_is_typed_into_the_form_reaches_no_link(viewer, typed):
    part = viewer.get("/check", QWEN | typed, headers=TYPING)
    assert "hunter2" not in part["HX-Replace-Url"] + part.text
    assert ("--enforce-eager" in part["HX-Replace-Url"]) == ("--enforce-eager" in typed.get("flags", ""))


@pytest.mark.parametrize(("tensor", "pipeline", "raised"), [(1, 1, 2), (2, 1, 4), (1, 2, 4), (2, 3, 12)])
def test_after_a_link_the_tensor_size_follows_how_many(viewer, tensor, pipeline, raised):
    sizes = {"tensor_parallel_size": tensor, "pipeline_parallel_size": pipeline}
    asked = {"model": "Qwen/Qwen3-32B", "engine": "vllm", "hardware": {"gpu": "L40S"}, "settings": sizes}
    fields = parse_qs(urlsplit(check_url(CheckRequest.from_json(asked))).query)
    [linked] = viewer.get("/check", fields).context["answers"]
    [more] = viewer.get("/check", fields | {"count": raised}).context["answers"]
    assert linked.result.parallelism == Parallelism(tensor, pipeline)
    assert (more.result.parallelism, more.result.verdict) == (Parallelism(raised // pipeline, pipeline), "fits")


def test_a_link_keeps_sizes_that_leave_cards_idle(viewer):
    asked = {"model": "qwen3-8b", "hardware": {"gpu": "L4", "count": 4}, "settings": {"pipeline_parallel_size": 2}}
    for answer in viewer.get(check_url(CheckRequest.from_json(asked))).context["answers"]:
        assert answer.result.parallelism == Parallelism(1, 2)
        assert answer.result.warns_of("devices_unused")


def test_an_uploaded_config_travels_in_the_link_to_another_user(viewer, operator):
    link = upload(viewer, json.dumps(WIDE).encode("utf-16"), gpu="H100", model="replaced")["HX-Redirect"]
    assert operator.get(link).context["answers"][0].asked.model == WIDE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"model_type": ', "not valid JSON"),
        (b'{"model_type": "unheard_of"}', "unheard_of"),
        (json.dumps(WIDE | {"num_hidden_layers": 10**9}).encode(), "num_hidden_layers"),
        (json.dumps(WIDE | {"x": [str(3**n) for n in range(400)]}).encode(), "Add it under Models"),
    ],
    ids=["broken", "unknown family", "a billion layers", "too large"],
)
def test_a_bad_upload_names_the_cause(viewer, content, cause):
    answer = upload(viewer, content)
    assert cause in answer.text
    assert "HX-Redirect" not in answer


def test_the_command_for_a_profile_names_its_source_and_pin(operator, operator_api, hub):
    operator_api.post("/api/v1/model-profiles", {"model": "owner/open", "name": "it's; mine"})
    [answer] = operator.get("/check", {"model": "it's; mine", "gpu": "L4", "engine": "vllm"}).context["answers"]
    assert answer.command == f"vllm serve owner/open --revision {COMMIT}"


def test_the_check_to_copy_needs_no_profile(operator, operator_api, hub):
    operator_api.post("/api/v1/model-profiles", {"model": "owner/open", "name": "mine"})
    operator_api.post("/api/v1/hardware-profiles", {"gpu": "L4", "name": "Edge"})
    command = operator.get("/check", {"model": "mine", "gpu": "edge"}).context["check_command"]
    assert command == f"kvdash check owner/open --revision {COMMIT} --gpu L4"


def test_a_saved_check_is_listed_shown_and_can_be_asked_again(operator, viewer):
    query = operator.get("/check", QWEN | {"max_model_len": "auto"}).context["answers"][0].query
    page = operator.post(f"/check/save?{query}", follow=True)
    saved = Check.objects.get()
    assert (saved.verdict, saved.created_by) == ("clamped", "operator")
    assert viewer.get(f"/check?{page.context['answer'].query}").context["answers"][0].result == saved.answer
    assert saved.get_absolute_url() in viewer.get("/checks", {"q": "qwen clamped"}).text
    assert f"to {saved.max_model_len:,} tokens" in viewer.get("/warnings").text


def test_a_saved_check_keeps_its_commands_other_flags(operator):
    line = "vllm serve Qwen/Qwen3-8B --port 9000 --seed 7"
    link = operator.post("/check/fill", {"command": line, "gpu": "L4"})["HX-Redirect"]
    query = operator.get(link).context["answers"][0].query
    answer = operator.post(f"/check/save?{query}", follow=True).context["answer"]
    assert (answer.command, answer.query) == (line, query)
    assert {remedy["command"].partition(" --port ")[2] for remedy in answer.remedies} == {"9000 --seed 7"}


def test_a_remedy_that_changes_the_engine_links_and_prints_that_engine(viewer):
    [answer] = viewer.get("/check?model=gpt-oss-20b&gpu=H200&engine=kvdash").context["answers"]
    [remedy] = answer.remedies

    assert (remedy["command"], "engine=vllm" in remedy["url"]) == ("vllm serve openai/gpt-oss-20b", True)


def test_an_unknown_verdict_is_shown_saved_and_listed_and_is_no_pass(operator, viewer_api):
    query = "model=qwen3-8b&gpu=H100-80GB&engine=vllm&flags=--model-impl+transformers"
    page = operator.post(f"/check/save?{query}", follow=True)
    [listed] = viewer_api.get("/api/v1/checks", {"verdict": "unknown"}).json()["items"]
    stored = viewer_api.get(f"/api/v1/checks/{listed['id']}").json()

    assert 'class="verdict" data-state="unknown"' in page.text
    assert (stored["users"], stored["max_model_len"], stored["warnings"][0]["level"]) == (0, None, "unknown")
    assert "--model-impl" in stored["summary"]


def test_a_saved_check_is_renamed_and_deleted_by_an_operator(operator, viewer):
    path = operator.post("/check/save?model=qwen3-8b&gpu=L4").url
    assert viewer.post(path, {"name": "Mine"}).status_code == viewer.post(f"{path}/delete").status_code == 403
    assert operator.post(path, {"name": " "}).context["form"].errors["name"]
    assert "Chat, before" in operator.post(path, {"name": "Chat, before"}, follow=True).text
    assert path in viewer.get("/checks", {"q": "before"}).text
    operator.post(f"{path}/delete")
    assert viewer.get(path).status_code == 404


def test_a_count_in_the_cards_name_is_told_where_it_belongs(viewer):
    problem = viewer.get("/check", QWEN | {"gpu": "2x L40S"}).context["problem"]
    assert problem.startswith("Name one card, 'L40S', and give 2 as the count")


def test_a_link_keeps_a_cache_size_as_it_was_typed(viewer):
    [answer] = viewer.get("/check", QWEN | {"engine": "kvdash", "kv_cache_memory_bytes": "64MiB"}).context["answers"]
    assert parse_qs(answer.query)["kv_cache_memory_bytes"] == ["64MiB"]
