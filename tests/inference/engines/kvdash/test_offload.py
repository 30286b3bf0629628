import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.engines.kvdash.offload import Offload, plan_offload
from kvdash_inference.hardware.units import GIB, MIB
from support.shapes import codes, fit_on

# Qwen3-4B: the four attention matrices and the three of the MLP, at 16 bits.
LAYER_BYTES = 2 * 2560 * (2 * 4096 + 2 * 1024 + 3 * 9728)


@pytest.mark.parametrize(("cpu_offload_gb", "layers"), [(1, 5), (4, 21), (500, 36)])
def test_on_a_12_gb_card_offload_helps_by_exactly_the_bytes_that_it_frees(cpu_offload_gb, layers):
    before, after = (fit_on("RTX 3060", "Qwen3-4B", cpu_offload_gb=size) for size in (0, cpu_offload_gb))
    assert after.host_weights_bytes == layers * LAYER_BYTES
    assert after.kv_available_bytes - before.kv_available_bytes == (layers - 2) * LAYER_BYTES
    assert before.weights_bytes - after.weights_bytes == (layers - 2) * LAYER_BYTES


def test_offload_is_never_added_to_a_given_budget():
    assert fit_on("RTX 3060", "Qwen3-4B", kv_cache_memory_bytes=GIB, cpu_offload_gb=4).kv_available_bytes == GIB


def test_the_check_says_what_offload_costs_in_speed():
    result = fit_on("RTX 3060", "Qwen3-4B", cpu_offload_gb=4, max_model_len=1024)
    assert f"at most {25e9 / (21 * LAYER_BYTES):.1f} tokens a second" in result.warnings[0].message


def test_an_offload_that_staging_would_eat_moves_nothing_and_says_so():
    result = fit_on("RTX 3060", "Qwen3-4B", cpu_offload_gb=0.4, max_model_len=1024)
    assert (result.host_weights_bytes, codes(result)) == (0, ["weight_offload_unused"])


def test_one_huge_layer_stays_when_its_staging_would_cost_more():
    assert plan_offload([GIB, *[100 * MIB] * 5], 2) == Offload((1, 2, 3, 4, 5), 500 * MIB, 200 * MIB)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, GIB), min_size=1, max_size=12), st.floats(0, 8))
def test_a_plan_keeps_to_its_allowance_and_never_loses_memory(layer_bytes, cpu_offload_gb):
    plan = plan_offload(layer_bytes, cpu_offload_gb)
    moved = [layer_bytes[position] for position in plan.layers]
    assert plan.host_bytes == sum(moved) <= cpu_offload_gb * GIB
    assert plan.staging_bytes == 2 * max(moved, default=0)
    assert plan.freed_bytes > 0 or not moved
