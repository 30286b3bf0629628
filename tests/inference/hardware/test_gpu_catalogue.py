import csv

import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import CARDS, describe_gpu, find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB


def test_every_card_is_found_by_both_of_its_names():
    for card in CARDS:
        assert find_gpu(card.device.name.lower()) == find_gpu(card.nvml_name) == card.device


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
    ],
)
def test_a_card_is_found_as_people_name_it(typed, name):
    assert find_gpu(typed).name == name


def test_an_ambiguous_name_lists_its_candidates():
    with pytest.raises(InputError, match="could mean A100-40GB, A100-80GB, A100-80GB-PCIe"):
        find_gpu("a100")


@pytest.mark.parametrize("typed", ["RTX 3060 8GB", "RTX 4060", "RTX 3090 Ti", "MI300X", ""])
def test_another_card_is_never_taken_for_a_known_one(typed):
    with pytest.raises(InputError, match="memory_gib"):
        find_gpu(typed)


def test_a_reported_size_wins_over_the_catalogues():
    without_ecc = describe_gpu("NVIDIA L40S", 49140 * MIB)
    assert without_ecc.memory_bytes == pytest.approx(47.4 * GIB, rel=0.005)
    assert (without_ecc.name, without_ecc.bandwidth_gb_s) == ("L40S", 864)
    assert describe_gpu("NVIDIA GeForce RTX 3060", 8192 * MIB).name != "RTX-3060-12GB"


def test_a_device_survives_json():
    assert Device.from_json(find_gpu("t4").to_json()) == find_gpu("t4")


def test_the_catalogue_has_what_the_cards_really_report(shared_data):
    for row in csv.DictReader((shared_data / "gpus.csv").read_text().splitlines()):
        device = find_gpu(row["name"])
        assert "{}.{}".format(*device.capability) == row["compute_capability"]
        if row["cuda_total_gib"]:
            assert device.memory_bytes / GIB == pytest.approx(float(row["cuda_total_gib"]))
