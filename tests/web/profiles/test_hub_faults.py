"""Each page and endpoint that may ask the Hub, against one that is silent, failing, gated or working."""

import pytest

from support.hub import COMMIT, shorten_deadlines
from support.project import ROOT

LOG = (ROOT / "tests" / "fixtures" / "logs" / "vllm-too-small.log").read_text()
CALLS = {
    "add a model": lambda api, page, model: page.post("/models/new", {"model": model}, follow=True),
    "check page": lambda api, page, model: page.get("/check", {"model": model, "gpu": "L4"}),
    "check": lambda api, page, model: api.post("/api/v1/checks", {"model": model, "hardware": {"gpu": "L4"}}),
    "doctor": lambda api, page, model: api.post("/api/v1/diagnoses", {"log": LOG, "model": model}),
}
WORDS = {"silent": "did not answer in time", "failing": "HTTP 503", "gated": "is gated"}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("state", [*WORDS, "working"])
def test_the_answer_says_what_the_hub_did(operator_api, operator, hub, monkeypatch, call, state):
    if state == "silent":
        shorten_deadlines(monkeypatch)
    hub.fault = state if state in ("silent", "failing") else None
    answer = CALLS[call](operator_api, operator, f"{call.replace(' ', '-')}/{state}")
    assert [each for each, words in WORDS.items() if words in answer.text] == [state] * (state in WORDS)
    assert answer.status_code < (300 if state == "working" else 500)


def test_a_pin_is_not_called_the_newest_while_the_hub_fails(operator_api, operator, hub):
    added = operator_api.post("/api/v1/model-profiles", {"model": "owner/open"}).json()
    hub.fault = "failing"
    page = operator.post(f"/models/{added['id']}/repin", follow=True)
    assert ("HTTP 503" in page.text, "Nothing has changed" in page.text) == (True, False)
    assert page.context["profile"].revision == COMMIT
