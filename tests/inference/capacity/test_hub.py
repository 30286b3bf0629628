"""The real Hub client against a small Hub on loopback."""

import pytest
from huggingface_hub import constants

from kvdash_inference.capacity.shape import Stored
from kvdash_inference.capacity.source import read_hub
from kvdash_inference.errors import InputError
from support.hub import COMMIT, FILES, local_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path) as server:
        yield server


def test_a_read_pins_the_commit_and_takes_headers_but_not_weights(hub):
    model = read_hub("owner/open")
    assert (model.revision, model.shape.stored_layers) == (COMMIT, (Stored(0, 9),))
    assert hub.sent_bytes < len(FILES["model.safetensors"]) / 5


def test_a_gated_model_opens_with_its_token(hub):
    assert read_hub("owner/gated", token="right").revision == COMMIT


@pytest.mark.parametrize(
    ("name", "asked", "words"),
    [
        ("gated", {}, "is gated. No Hub token is set"),
        ("gated", {"token": "wrong"}, "The Hub token has no access"),
        ("missing", {}, "has no model owner/missing"),
        ("blocked", {}, "HTTP 403"),
        ("gguf", {}, "has no config.json"),
        ("open", {"revision": "v9"}, "has no revision 'v9'"),
    ],
)
def test_a_model_that_cannot_be_read_says_why(hub, name, asked, words):
    with pytest.raises(InputError, match=words):
        read_hub(f"owner/{name}", **asked)


def test_offline_a_model_read_before_still_answers_and_another_says_why(hub, monkeypatch):
    read_hub("owner/open")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_hub("owner/open").revision == COMMIT
    with pytest.raises(InputError, match="could not be reached"):
        read_hub("owner/other")
