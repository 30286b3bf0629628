"""Fetching a real model from the Hub into an empty cache."""

import shutil
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from kvdash_inference.capacity.source import read_hub
from kvdash_inference.engine.download import fetch_model
from kvdash_inference.errors import InputError

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    yield
    shutil.rmtree(tmp_path)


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


def test_a_full_disk_is_refused_before_any_weight_is_fetched(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 * 2**20))

    with pytest.raises(InputError, match=r"needs 2\d\d.* MiB of disk, and .* has 100.* MiB free"):
        fetch()
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_family_that_the_engine_cannot_run_is_refused_by_name_before_any_weight_is_fetched(tmp_path):
    with pytest.raises(InputError, match="gpt2, but its engine cannot run it"):
        fetch("openai-community/gpt2")
    assert not list(tmp_path.rglob("*.safetensors"))
