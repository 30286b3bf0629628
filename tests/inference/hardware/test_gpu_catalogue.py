import csv

import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cards import CARDS
from kvdash_inference.hardware.catalogue import describe_gpu, find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB


def test_every_card_is_found_by_both_of_its_names():
    for card in CARDS:
        assert find_gpu(card.device.name.lower()) == card.device
        assert describe_gpu(card.driver_name, card.driver_total_mib * MIB) == card.device


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("h100", "H100-80GB"),
        (" H100 SXM ", "H100-80GB"),
        ("h100_pcie", "H100-PCIe"),
        ("A100 80GB", "A100-80GB"),
        ("a100-40g", "A100-40GB"),
        ("RTX 3060", "RTX-3060-12GB"),
        ("rtx4090", "RTX-4090"),
        ("4090", "RTX-4090"),
        ("RTX 4090 24 GB", "RTX-4090"),
        ("4060ti", "RTX-4060-Ti-16GB"),
        ("l40", "L40"),
        ("A6000", "RTX-A6000"),
        ("CPU", "cpu"),
        ("H200 141GB", "H200"),
        ("4090D", "RTX-4090-D"),
        ("DGX Spark", "GB10"),
        ("NVIDIA GB300", "GB300"),
        ("RTX PRO 6000 Blackwell", "RTX-PRO-6000"),
        ("RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX-PRO-6000-Max-Q"),
        ("rtx pro 6000 workstation", "RTX-PRO-6000-Workstation"),
        ("NVIDIA GH200 120GB", "GH200"),
        # rocm-smi, amd-smi and vLLM's logs
        ("AMD Instinct MI300X OAM", "MI300X"),
        ("AMD Instinct MI300X VF", "MI300X"),
        ("Aqua Vanjaram [Instinct MI300X]", "MI300X"),
        ("MI300X-O", "MI300X"),
        ("AMD_Radeon_RX7900XTX", "RX-7900-XTX"),
        # Kubernetes node labels
        ("AMD_Instinct_MI325_OAM", "MI325X"),
        ("NVIDIA-H100-80GB-HBM3", "H100-80GB"),
        ("NVIDIA-A10G-SHARED", "A10G"),
        ("NVIDIA-A100-SXM4-80GB-MIG-1g.10gb-SHARED", "A100-80GB-MIG-1g.10gb"),
        ("nvidia-tesla-a100", "A100-40GB"),
        ("nvidia-h100-mega-80gb", "H100-80GB"),
        ("nvidia-h200-141gb", "H200"),
        ("nvidia-rtx-pro-6000", "RTX-PRO-6000"),
        ("NVIDIA A100 80GB PCIe MIG 1g.10gb", "A100-80GB-MIG-1g.10gb"),
        ("a100 3g.20gb", "A100-40GB-MIG-3g.20gb"),
        ("H100 MIG 1g.10gb+me", "H100-80GB-MIG-1g.10gb"),
    ],
)
def test_a_card_is_found_as_people_name_it(typed, name):
    assert find_gpu(typed).name == name


def test_an_ambiguous_name_lists_its_candidates():
    with pytest.raises(InputError, match="could mean A100-40GB, A100-80GB, A100-80GB-PCIe"):
        find_gpu("a100")


@pytest.mark.parametrize("typed", ["RTX 4060", "RTX 3090 Ti", "MI300A", "RX 7900 XT", "H200 MIG 1g.18gb", "AMD", ""])
def test_another_card_is_never_taken_for_a_known_one(typed):
    with pytest.raises(InputError, match="end the name with its memory"):
        find_gpu(typed)


@pytest.mark.parametrize(
    ("typed", "gib", "kind", "capability"),
    [
        ("48 GB", 48, "cuda", ""),
        ("RTX 3060 8GB", 8, "cuda", "8.6"),
        ("NVIDIA A2, 15356 MiB", 15, "cuda", ""),
        ("Tesla V100-PCIE-32GB", 32, "cuda", "7.0"),
        ("24,5 GB", 24.5, "cuda", ""),
        ("NVIDIA A2 15,356 MiB", 15, "cuda", ""),
        ("RTX 2080,8GB", 8, "cuda", ""),
        ("Strix Halo 128GB", 128, "rocm", ""),
        ("H20 141GB", 141, "cuda", "9.0"),
        ("Radeon AI PRO R9700 (32 GB)", 32, "rocm", ""),
        ("H200 MIG 1g.18gb 16GB", 16, "cuda", "9.0"),
    ],
)
def test_another_card_is_given_by_its_memory(typed, gib, kind, capability):
    device = find_gpu(typed)
    assert (device.name, device.kind, device.capability_name) == (typed, kind, capability)
    assert 0.95 * gib < device.memory_bytes / GIB < gib
    assert device.is_slice == ("MIG" in typed)


@pytest.mark.parametrize("typed", ["8x H100 80GB", "A2 16 MiB", "9999999GB"])
def test_a_count_or_an_impossible_size_is_no_card(typed):
    with pytest.raises(InputError, match=r"count|No card has"):
        find_gpu(typed)


def test_a_board_that_shares_the_hosts_memory_leaves_some_to_the_system():
    board = find_gpu("Jetson AGX Thor 128GB")
    assert board.has_unified_memory
    assert board.memory_bytes - board.usable_bytes == pytest.approx(9.1 * GIB)


@pytest.mark.parametrize("typed", ["Apple M3 Ultra 512GB", "Intel Arc B60 24GB", "Gaudi3 128GB"])
def test_another_makers_card_is_not_taken_for_nvidias(typed):
    with pytest.raises(InputError, match="NVIDIA's and AMD's cards only"):
        find_gpu(typed)


@pytest.mark.parametrize(("typed", "first"), [("MI250X", "MI300X"), ("nvidia.com/mig-3g.40gb", "A100-40GB-MIG")])
def test_a_missing_card_is_answered_with_others_of_its_kind(typed, first):
    with pytest.raises(InputError, match=f"among others {first}"):
        find_gpu(typed)


def test_a_slice_has_its_share_of_the_card():
    half = find_gpu("A100-80GB-MIG-3g.40gb")
    assert (half.bandwidth_gb_s, half.tflops, half.link) == (2040 / 2, round(312 * 3 / 7, 1), None)


def test_a_reported_size_wins_over_the_catalogues():
    without_ecc = describe_gpu("NVIDIA L40S", 49140 * MIB)
    assert without_ecc.memory_bytes == pytest.approx(47.4 * GIB, rel=0.005)
    assert (without_ecc.name, without_ecc.bandwidth_gb_s) == ("L40S", 864)
    assert describe_gpu("NVIDIA GeForce RTX 3060", 8192 * MIB).name != "RTX-3060-12GB"


def test_a_device_survives_json():
    assert Device.from_json(find_gpu("t4").to_json()) == find_gpu("t4")


@pytest.mark.parametrize("table", ["gpus.csv", "gpus-more.csv"])
def test_the_catalogue_has_what_the_cards_really_report(shared_data, table):
    for row in csv.DictReader((shared_data / table).read_text().splitlines()):
        device = find_gpu(row["name"])
        assert device.capability_name == row["compute_capability"]
        if row["cuda_total_gib"]:
            assert device.memory_bytes / GIB == pytest.approx(float(row["cuda_total_gib"]), abs=0.01)
