"""Fetching a model into an empty cache: a real one from the Hub, and a small one from a faulty Hub on loopback."""

import shutil
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from kvdash_inference.capacity.source import read_hub
from kvdash_inference.engine.download import fetch_model
from kvdash_inference.errors import InputError
from support.hub import FILES, local_hub, shorten_deadlines

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path) as server:
        read_hub("owner/open")
        # The config and the header have been read, so only the download itself meets the fault.
        monkeypatch.setattr("kvdash_inference.capacity.hub.Repository.read_headers", lambda *_: [])
        monkeypatch.setattr("kvdash_inference.capacity.hub.DOWNLOAD_SILENCE_S", 1.5)
        server.fault_in = "GET /owner/open/resolve"
        yield server


def fetch(name=MODEL, progress=lambda *_: None):
    return fetch_model(name, None, None, progress)


def test_a_download_reports_every_byte_and_then_starts_offline(monkeypatch):
    reports = []

    folder = fetch(progress=lambda *report: reports.append(report))

    stored_bytes = sum(file.stat().st_size for file in folder.iterdir())
    assert reports == sorted(reports)
    assert reports[-1] == ("download", stored_bytes, stored_bytes)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch() == folder


def test_offline_a_model_that_was_only_checked_says_that_the_hub_is_out_of_reach(monkeypatch):
    read_hub(MODEL)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    with pytest.raises(InputError, match="could not be reached"):
        fetch()


def test_a_slow_download_may_take_longer_than_a_silence_and_then_starts_on_a_silent_hub(hub, monkeypatch):
    hub.fault = "trickling"
    folder = fetch("owner/open")
    assert (folder / "model.safetensors").read_bytes() == FILES["model.safetensors"]
    shorten_deadlines(monkeypatch)
    hub.fault, hub.fault_in = "silent", ""
    assert fetch("owner/open") == folder


def test_a_download_that_falls_silent_is_given_up(hub):
    hub.fault = "cut off"
    with pytest.raises(InputError, match="not answer in time"):
        fetch("owner/open")


def test_a_full_disk_is_refused_before_any_weight_is_fetched(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 * 2**20))

    with pytest.raises(InputError, match=r"needs 2\d\d.* MiB of disk, and .* has 100.* MiB free"):
        fetch()
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_family_that_the_engine_cannot_run_is_refused_by_name_before_any_weight_is_fetched(tmp_path):
    with pytest.raises(InputError, match="gpt2, but its engine cannot run it"):
        fetch("openai-community/gpt2")
    assert not list(tmp_path.rglob("*.safetensors"))
