"""A step's cost against arithmetic done by hand, and the ways in which a set-up must move it."""

import pytest

from kvdash_inference.capacity.catalogue import model_names
from kvdash_inference.speed.step import StepCost
from support.speed import server_for

H100_BYTES_S = 3350e9
MOE = "Qwen/Qwen3-30B-A3B"


def decode_s(*arguments, requests=1, context=100, **options):
    cost = StepCost(server_for(*arguments, **options))
    return cost.decode_s(requests, requests * cost.attention.decode_s(context))


def prefill_s(*arguments, tokens=8192, **options):
    cost = StepCost(server_for(*arguments, **options))
    return cost.prefill_s(tokens, cost.attention.prefill_s(tokens), tokens, 0, 0)


def test_a_token_reads_its_own_experts_and_a_large_batch_reads_all():
    forward = StepCost(server_for(MOE)).forward
    assert 0.8 < 2 * 3.04e9 / H100_BYTES_S / forward.reading_s(1) < 1
    assert 0.8 < 2 * 30.2e9 / H100_BYTES_S / forward.reading_s(512) < 1


def test_a_prompt_takes_two_operations_a_weight_and_its_attention():
    operations = 8192 * 2 * 6.98e9 + 32 * 8192**2 / 2 * 4 * 4096
    assert 0.55 < operations / 989e12 / prefill_s() < 0.75


def test_windows_states_and_sparse_attention_stop_growing():
    def growth(model, **options):
        attention = StepCost(server_for(model, **options)).attention
        return attention.decode_s(16_000) / attention.decode_s(1000)

    assert growth("llama-3.1-8b") == pytest.approx(16)
    # Ten of its 62 layers are global, and the others read 1,024 tokens.
    assert growth("gemma-3-27b") == pytest.approx((10 * 16 + 52 * 1.024) / 62)
    assert growth("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16") < 2


def test_links_decide_what_more_cards_give():
    on_nvlink = prefill_s("Qwen3-8B", "A100-80GB") / prefill_s("Qwen3-8B", "A100-80GB", count=4)
    on_pcie = prefill_s("Qwen3-8B", "A100-80GB-PCIe") / prefill_s("Qwen3-8B", "A100-80GB-PCIe", count=4)
    assert on_pcie < 1.5 < 2.5 < on_nvlink < 4
    assert prefill_s("llama-3.1-70b", count=16) > 0.9 * prefill_s("llama-3.1-70b", count=8)


def test_stages_add_throughput_and_take_nothing_off_one_request():
    staged = {"pipeline_parallel_size": 2, "count": 2}
    assert decode_s(**staged) == pytest.approx(decode_s(), rel=0.02)
    assert decode_s(requests=200, context=2000, **staged) < 0.7 * decode_s(requests=200, context=2000)


def test_quantised_weights_speed_up_decoding_and_only_native_ones_a_prompt():
    assert decode_s(quantization="awq") < decode_s(quantization="fp8") < decode_s()
    assert prefill_s(quantization="fp8") < prefill_s() < prefill_s(quantization="awq")
    assert prefill_s(gpu="A100-80GB", quantization="fp8") > prefill_s(gpu="A100-80GB")


def test_eager_steps_wait_for_the_host_and_offloaded_weights_for_the_bus():
    assert decode_s("Qwen3-0.6B", enforce_eager=True) > 3 * decode_s("Qwen3-0.6B")
    assert decode_s(cpu_offload_gb=4) - decode_s() > 4 * 2**30 / 64e9


def test_every_model_of_the_catalogue_has_a_cost():
    for model in model_names():
        assert 1e-4 < decode_s(model, "B200", engine="kvdash", max_model_len=1024) < 1, model
