"""The real Hub client against a small Hub on loopback."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import constants

from kvdash_inference.capacity.shape import Stored
from kvdash_inference.capacity.source import read_hub
from kvdash_inference.errors import InputError
from support.hub import COMMIT, FILES, local_hub, shorten_deadlines


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path) as server:
        yield server


def test_a_read_pins_the_commit_and_takes_headers_but_not_weights(hub):
    model = read_hub("owner/open")
    assert (model.revision, model.shape.stored_layers) == (COMMIT, (Stored(0, 9),))
    assert hub.sent_bytes < len(FILES["model.safetensors"]) / 5


def test_every_shard_is_read_however_long_its_header(hub):
    shape = read_hub("owner/sharded").shape
    assert (shape.stored_layers, shape.stored_rest) == ((Stored(0, 7),), Stored(5, 0))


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


@pytest.mark.parametrize(
    ("fault", "fault_in", "words"),
    [("silent", "", "not answer in time"), ("trickling", "GET", "not answer in time"), ("failing", "", "HTTP 503")],
)
def test_a_faulty_hub_is_given_up_and_the_cache_answers_where_it_can(hub, monkeypatch, fault, fault_in, words):
    read_hub("owner/open")
    shorten_deadlines(monkeypatch)
    hub.fault, hub.fault_in = fault, fault_in
    with pytest.raises(InputError, match=words):
        read_hub("owner/other")
    assert read_hub("owner/open").revision == COMMIT


def test_one_silence_is_waited_for_once(hub, monkeypatch):
    shorten_deadlines(monkeypatch)
    monkeypatch.setattr("kvdash_inference.capacity.hub.LEAVE_ALONE_S", 60)
    hub.fault = "silent"
    for number in range(50):
        with pytest.raises(InputError, match="not answer in time"):
            read_hub(f"owner/model-{number}")
    assert len(hub.asked) <= 1


def test_silent_headers_leave_the_sizes_to_the_config_and_do_not_hold_up_the_next_model(hub, monkeypatch):
    monkeypatch.setattr("kvdash_inference.capacity.hub.READ_DEADLINE_S", 2)
    hub.fault, hub.fault_in = "silent", "safetensors"
    assert [read_hub(f"owner/{name}").shape.stored_layers for name in ("open", "other")] == [(), ()]


def test_a_quantised_model_is_not_taken_for_a_plain_one_when_the_hub_fails_halfway(hub, monkeypatch):
    assert read_hub("first/modelopt").shape.quantization
    shorten_deadlines(monkeypatch)
    hub.fault, hub.fault_in = "silent", "hf_quant_config"
    for _ in range(2):
        with pytest.raises(InputError, match="not answer in time"):
            read_hub("second/modelopt")


def test_a_command_exits_on_a_silent_hub_whatever_timeouts_the_environment_gives(hub, tmp_path):
    hub.fault = "silent"
    timeouts = dict.fromkeys(("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"), "3600")
    environment = os.environ | timeouts | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    command = [sys.executable, "-c", "from kvdash.cli import main; main()", "check", "owner/open", "--gpu", "L4"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (ended.returncode, "not answer in time" in ended.stderr) == (2, True)


@pytest.mark.parametrize(("given_s", "silence_s"), [(10, 60), (300, 300)])
def test_a_user_can_give_a_slow_mirror_longer_for_a_download(given_s, silence_s):
    script = "from kvdash_inference.capacity import hub; print(hub.DOWNLOAD_SILENCE_S)"
    environment = os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": str(given_s)}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == silence_s


def test_offline_a_model_read_before_still_answers_and_another_says_why(hub, monkeypatch):
    read_hub("owner/open")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_hub("owner/open").revision == COMMIT
    with pytest.raises(InputError, match="could not be reached"):
        read_hub("owner/other")
