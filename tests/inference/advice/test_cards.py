"""AMD's cards, unified memory, MIG slices and cards that the catalogue lacks, in checks and searches."""

import pytest

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.plan import search
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.units import GIB
from support.checks import ask
from support.shapes import codes

SLICE = "H100-80GB-MIG-1g.10gb"


def searched(**fields):
    return search(Demand.from_json({"model": "Qwen3-4B", "context": 4096, "users": 8} | fields), Lookup())


def cards_of(plan):
    return {setup.offer.device.name for setup in plan.setups}


def test_our_engine_stays_off_amds_cards_and_vllm_answers_in_its_place():
    with pytest.raises(InputError, match="runs on NVIDIA's cards and the CPU"):
        ask("Qwen3-8B", "MI300X", engine="kvdash")
    assert ask("Qwen3-8B", "MI300X", engine=None).engine == "vllm"
    assert "MI300X" in cards_of(searched(engine="vllm")) - cards_of(searched(engine="kvdash"))
    assert searched(owned="MI300X=2", only_owned=True).engine == "vllm"


def test_the_range_is_wider_on_a_card_of_amds():
    amds, nvidias = (ask("Qwen3-8B", gpu, memory_gib=192) for gpu in ("MI300X", "B200"))
    widths = [high - low for low, high in (amds.kv_available_range_bytes, nvidias.kv_available_range_bytes)]
    assert widths[0] > widths[1] + GIB
    assert "card_not_measured" in {warning.code for warning in amds.warnings}


def test_tritons_experts_are_padded_on_rocm():
    amds, nvidias = (ask("Qwen3.5-35B-A3B", gpu, count=2).weights_bytes for gpu in ("MI300X", "H200"))
    rows = 40 * 256 * (2 * 256 + 2048)
    assert amds - nvidias == pytest.approx(rows * 256, rel=0.01)


@pytest.mark.parametrize("engine", ["kvdash", "vllm"])
def test_offloading_frees_nothing_on_unified_memory(engine):
    def cache_bytes(**settings):
        return ask("Qwen3-32B", "GB10", engine=engine, **settings).kv_available_bytes

    assert cache_bytes(cpu_offload_gb=30) <= cache_bytes()
    assert cache_bytes(kv_offloading_size=30) < cache_bytes() - 20 * GIB


@pytest.mark.parametrize("version", ["0.25", "0.36"])
def test_vllm_batches_the_gb10_as_a_small_card(version):
    settings = ask("Qwen3-8B", "GB10", version=version).settings
    assert (settings["max_num_batched_tokens"], settings["max_num_seqs"]) == (2048, 256)


@pytest.mark.parametrize("engine", ["kvdash", "vllm"])
def test_slices_cannot_be_joined_and_a_larger_one_is_the_remedy(engine):
    with pytest.raises(InputError, match="MIG slices cannot"):
        ask("Qwen3-8B", SLICE, count=2, engine=engine)
    remedies = [remedy.request["hardware"] for remedy in ask("Qwen3-8B", SLICE, engine=engine).remedies]
    assert all(hardware["count"] == 1 for hardware in remedies)
    assert any(hardware["gpu"].startswith("H100-80GB-MIG-3g") for hardware in remedies)


def test_a_remedy_stays_with_the_cards_maker():
    for gpu, count in (("RX-7900-XTX", 1), ("H200", 1)):
        moved_to = {remedy.request["hardware"]["gpu"] for remedy in ask("llama 3.3 70b", gpu, count=count).remedies}
        assert {find_gpu(name).kind for name in moved_to} == {find_gpu(gpu).kind}
        assert moved_to - {gpu}


def test_a_search_takes_a_slice_or_an_unknown_card_only_when_asked():
    assert not any("MIG" in name for name in cards_of(searched()))
    plan = searched(owned={"A100-80GB-MIG-3g.40gb": 7, "Acme Z9 48GB": 2}, only_owned=True)
    assert cards_of(plan) == {"A100-80GB-MIG-3g.40gb", "Acme Z9 48GB"}
    assert all(setup.request.hardware.count == 1 for setup in plan.setups if setup.offer.device.is_slice)


def test_an_unknown_card_is_checked_by_its_memory_and_says_what_is_assumed():
    result = ask("Qwen3-8B", "Acme Z9", memory_gib=40)
    assert (result.verdict, result.memory.device_bytes) == ("fits", 40 * GIB)
    assert "card_assumed" in codes(result)
    assert ask("Qwen3-8B", "a100", memory_gib=79).settings["max_num_batched_tokens"] == 2048


def test_a_search_lists_a_setup_once_where_fp8_is_the_default():
    setups = searched(model="DeepSeek-V4-Flash", engine="vllm").setups
    assert len({(each.offer.device.name, each.request.parallelism) for each in setups}) == len(setups) > 0


@pytest.mark.parametrize(("engine", "stages", "warns"), [("kvdash", 2, True), ("kvdash", 1, False), ("vllm", 2, False)])
def test_only_our_own_engine_warns_of_a_layout_that_spans_hosts(engine, stages, warns):
    sizes = {"tensor_parallel_size": 8, "pipeline_parallel_size": stages}
    result = ask("llama-3.3-70b", "H100", count=8 * stages, engine=engine, **sizes)
    assert ("needs_one_host" in codes(result)) == warns
