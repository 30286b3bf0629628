"""A GPU's start, with the CPU computing and stand-ins for CUDA's memory counters."""

from types import SimpleNamespace

import pytest
import torch

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine import devices, executor
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.failures import StartRefused
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sizing import measured_check
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.nvml import GpuInventory
from kvdash_inference.hardware.units import MIB
from kvdash_kernels.reference.backend import ReferenceBackend
from support.architectures import FAMILIES
from support.engines import complete
from support.shapes import shape_of

SMALL = {"max_num_seqs": 3, "max_num_batched_tokens": 24, "max_model_len": 40, "spec_method": "none"}


@pytest.fixture(autouse=True)
def card(monkeypatch):
    """100 MiB, of which others hold 5. Torch peaks at 30 and keeps 20; the context takes 12."""
    device = Device("card", 100 * MIB, capability=(7, 5), free_bytes=95 * MIB)
    monkeypatch.setattr(executor, "open_device", lambda kind, rank: (torch.device("cpu"), device))
    answers = {
        "reset_peak_memory_stats": None,
        "synchronize": None,
        "max_memory_reserved": 30 * MIB,
        "memory_reserved": 20 * MIB,
        "mem_get_info": (63 * MIB, 100 * MIB),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)


def start(config, **settings):
    return Runner.start(config, Settings(**SMALL | settings), "cuda", backend="reference")


@pytest.mark.parametrize("family", ["gemma3_text", "nemotron_h"])
def test_the_pool_takes_what_the_peak_and_the_context_leave(family):
    with start(FAMILIES[family]) as runner:
        assert (runner.check.basis, runner.check.dtype) == ("measured", "float16")
        assert runner.check.kv_available_bytes == (90 - 30 - 12) * MIB
        assert len(complete(Engine(runner), [[1, 2]], 2)[0].tokens) == 2


def test_memory_that_others_hold_is_not_ours():
    with start(FAMILIES["llama"], gpu_memory_utilization=1) as runner:
        assert runner.check.kv_available_bytes == (95 - 30 - 12) * MIB


def test_the_profile_runs_the_most_requests_the_most_decodes_and_the_longest_chunk(monkeypatch):
    batches, execute = [], ReferenceBackend.execute
    monkeypatch.setattr(ReferenceBackend, "execute", lambda *given: batches.append(given[-1].batch) or execute(*given))
    start(FAMILIES["llama"]).close()
    assert [(batch.starts.tolist(), batch.positions.max()) for batch in batches[-3:]] == [
        ([0, 8, 16, 24], 39),
        ([0, 1, 2, 24], 39),
        ([0, 24], 39),
    ]


def test_what_others_hold_is_taken_from_cudas_total_and_not_the_catalogues(monkeypatch):
    seen = SimpleNamespace(uuid="GPU-ab-cd", device=Device("card", 97 * MIB, free_bytes=92 * MIB))
    properties = SimpleNamespace(uuid="ab-cd", total_memory=100 * MIB, major=9, minor=0)
    monkeypatch.setattr(devices, "discover", lambda: GpuInventory((seen,)))
    for name, answer in {"device_count": 1, "set_device": None, "get_device_properties": properties}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert devices.open_device("cuda", 0)[1] == Device("card", 100 * MIB, capability=(9, 0), free_bytes=95 * MIB)


def test_weights_larger_than_the_card_are_refused_without_loading(monkeypatch):
    monkeypatch.delattr(ReferenceBackend, "pack")
    config = FAMILIES["llama"] | {"vocab_size": 500_000}
    with pytest.raises(StartRefused) as refusal:
        start(config)
    assert refusal.value.check.weights_bytes > 4 * 500_000 * 64


def test_running_out_of_memory_in_the_profile_names_the_way_out(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. If reserved but unallocated ...")

    monkeypatch.setattr(ReferenceBackend, "execute", exhausted)
    with pytest.raises(InputError, match=r"largest batch. Lower max_num_batched_tokens .* allocate 2.00 GiB.$"):
        start(FAMILIES["llama"])


@pytest.mark.parametrize("token_bytes", [1_000, 1_000_000])
def test_no_longer_a_length_is_granted_than_was_measured_and_the_models_own_is_never_tried(token_bytes):
    """Without chunked prefill a step is as long as a prompt, and here takes far less or far more than estimated."""
    tried = []

    def measure(settings):
        tried.append(settings.max_num_batched_tokens)
        return [Measured(activation_bytes=tried[-1] * token_bytes // 4)]

    settings = Settings(max_model_len="auto", enable_chunked_prefill=False)
    check = measured_check(shape_of("meta-llama/Llama-3.1-8B-Instruct"), settings, find_gpu("RTX 4090"), measure)
    assert 0 < check.max_model_len <= tried[-1] < 131_072
    assert check.memory.activation_bytes == tried[-1] * token_bytes // 4
    assert len(tried) == (2 if token_bytes == 1_000 else 1)
