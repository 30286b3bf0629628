"""A load on the check page and by REST."""

from kvdash.planning.links import check_url
from kvdash.planning.models import Check
from kvdash_inference.advice.check import check
from support.speed import request_of

ASKED = request_of("Qwen/Qwen3-8B", "L40S", request_rate=2.5, range_ratio=0.5)


def test_the_api_gives_and_stores_the_speed(operator_api, viewer_api):
    answer = operator_api.post("/api/v1/checks", ASKED.to_json()).json()

    assert answer["speed"] == check(ASKED).to_json()["speed"]
    assert answer["request"]["load"] == ASKED.load.to_json()
    assert viewer_api.get(f"/api/v1/checks/{answer['id']}").json() == answer


def test_the_api_names_the_fault_of_a_load(viewer_api):
    refusal = viewer_api.post("/api/v1/checks/preview", ASKED.to_json() | {"load": {"input_len": 5, "burst": 1}})
    assert refusal.status_code == 422
    assert "needs output_len" in refusal.json()["detail"]


def test_a_link_carries_the_load_to_the_page_and_to_a_saved_check(operator):
    page = operator.get(check_url(ASKED))
    [answer] = page.context["answers"]
    saved = operator.post(f"/check/save?{answer.query}", follow=True)

    assert answer.result.speed == check(ASKED).speed == Check.objects.get().answer.speed
    assert "--request-rate 2.5" in page.context["check_command"]
    assert str(ASKED.load) in page.text
    assert str(ASKED.load) in saved.text


def test_a_load_that_is_half_typed_marks_its_next_field(viewer):
    page = viewer.get("/check", {"model": "Qwen/Qwen3-8B", "gpu": "L40S", "input_len": "1K"})
    assert page.context["problem_field"] == "output_len"
