import pytest

from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware import nvml
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.nvml import discover
from kvdash_inference.hardware.units import GIB, MIB
from support.nvml import Card, install_driver
from support.shapes import shape_of


@pytest.fixture
def mixed_host(monkeypatch):
    slices = [
        Card(f"MIG-{n}{n}", "NVIDIA H100 80GB HBM3 MIG 3g.40gb", 40448, utilization=None, instance=n) for n in (1, 2)
    ]
    cards = [
        Card("GPU-aa11", process_mib={7: 1000, 8: 24}, utilization=63),
        Card("GPU-aa22", "Tesla T4", 15360, (7, 5)),
        Card("GPU-bb33", slices=slices),
        Card("GPU-cc44", lost=True),
    ]
    install_driver(monkeypatch, cards)
    return discover()


@pytest.mark.parametrize("cards", [[Card(f"GPU-{n}") for n in range(4)], None], ids=["four GPUs", "no driver"])
def test_settings_and_results_do_not_depend_on_visible_devices(monkeypatch, cards):
    install_driver(monkeypatch, cards)
    asked = {
        "tensor_parallel_size": 2,
        "pipeline_parallel_size": 2,
        "gpu_memory_utilization": 0.92,
        "max_num_seqs": 40,
        "max_model_len": 16384,
        "enable_chunked_prefill": True,
        "enable_prefix_caching": True,
    }
    shape, answers = shape_of("DeepSeek-V2-Lite"), []
    for visible in (None, "", "0,1,2,3"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        inventory, settings = discover(), parse_settings(asked)
        assert inventory.capability() == ((9, 0) if cards else None)
        device = inventory.gpus[0].device if inventory.gpus else find_gpu("H100-80GB")
        answers.append((settings, resolve(settings, shape, device, 4), fit(shape, settings, device, 4)))
    assert answers[0] == answers[1] == answers[2]
    assert (answers[0][2].verdict, answers[0][2].dtype) == ("fits", "bfloat16")


def test_no_driver_is_an_empty_inventory_that_says_why(monkeypatch):
    install_driver(monkeypatch, None)
    inventory = discover()
    assert inventory.gpus == inventory.visible("0") == ()
    assert "No NVIDIA driver" in inventory.problem


def test_a_card_reports_what_others_hold_without_the_drivers_reserve(mixed_host):
    gpu = mixed_host.gpus[0]
    assert (gpu.device.name, gpu.device.capability, gpu.utilization_percent) == ("H100-80GB", (9, 0), 63)
    assert gpu.device.free_bytes == int(79.19 * GIB) - 1024 * MIB
    assert gpu.held_by_others(own_pids=[7]) == 24 * MIB


def test_a_lost_gpu_is_named_and_the_others_are_still_found(mixed_host):
    assert mixed_host.lost == (3,)
    assert "GPU 3" in mixed_host.problem
    assert [gpu.uuid for gpu in mixed_host.gpus] == ["GPU-aa11", "GPU-aa22", "MIG-11", "MIG-22"]
    assert mixed_host.capability() == (7, 5)


def test_a_mig_slice_has_its_own_memory_and_its_cards_capability(mixed_host):
    part = mixed_host.gpus[2]
    assert (part.parent_uuid, part.index, part.utilization_percent) == ("GPU-bb33", 2, None)
    assert part.device.capability == (9, 0)
    assert (part.device.name, part.device.memory_bytes) == ("H100-80GB-MIG-3g.40gb", 40448 * MIB)


@pytest.mark.parametrize(
    ("value", "uuids"),
    [
        (None, "GPU-aa11 GPU-aa22 MIG-11 MIG-22"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("1, 0", "GPU-aa22 GPU-aa11"),
        ("0,9,1", "GPU-aa11"),
        ("0,0", ""),
        ("3,0", "GPU-aa11"),
        ("GPU-aa22,GPU-aa1", "GPU-aa22 GPU-aa11"),
        ("GPU-aa", ""),
        ("2", "MIG-11 MIG-22"),
        ("MIG-22", "MIG-22"),
        ("MIG-GPU-bb33/1/0", "MIG-11"),
    ],
)
def test_visible_devices_are_chosen_by_index_uuid_or_mig_name(mixed_host, value, uuids):
    assert [gpu.uuid for gpu in mixed_host.visible(value)] == uuids.split()


def test_an_index_names_the_card_that_cuda_numbers_so(monkeypatch):
    install_driver(monkeypatch, [Card("GPU-slow", "Tesla T4", 15360, (7, 5)), Card("GPU-fast")])
    monkeypatch.setattr(nvml, "cuda_order", lambda: ("fast", "slow"))
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    assert [(gpu.uuid, gpu.index) for gpu in discover().visible("0")] == [("GPU-fast", 1)]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert [gpu.uuid for gpu in discover().visible("0")] == ["GPU-slow"]


def test_a_card_with_no_memory_of_its_own_has_the_hosts(monkeypatch):
    install_driver(monkeypatch, [Card("GPU-1", "NVIDIA GB10", None, (12, 1))])
    assert discover().gpus[0].total_bytes == cpu_device().memory_bytes
