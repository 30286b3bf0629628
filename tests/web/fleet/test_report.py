"""What a worker says of its host, against a stand-in driver."""

import os

import pytest

from kvdash.fleet.services import hosts
from kvdash.fleet.worker.report import build_report
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB
from support.fleet import add_host, silence
from support.nvml import Card, install_driver


@pytest.fixture
def cards(monkeypatch):
    cards = [
        Card("GPU-aaaa", process_mib={os.getpid(): 1000, 1: 300}, utilization=55),
        Card("GPU-bbbb"),
        Card("GPU-cccc", slices=[Card("MIG-dddd", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", 9984, utilization=None)]),
    ]
    install_driver(monkeypatch, cards)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards


def report(known=(), *, offers_cpu=False):
    return build_report(known, [os.getpid()], [], offers_cpu=offers_cpu)


def test_our_own_engines_are_not_counted_among_other_processes(cards):
    first = report().devices[0]

    assert (first.id, first.others_bytes, first.utilization_percent) == ("GPU-aaaa", 300 * MIB, 55)
    assert (first.device.name, first.device.capability) == ("H100-80GB", (9, 0))


@pytest.mark.parametrize(
    ("visible", "ids"),
    [("1,0", ["GPU-bbbb", "GPU-aaaa"]), ("GPU-bb", ["GPU-bbbb"]), ("MIG-dddd", ["MIG-dddd"]), ("", [])],
)
def test_a_worker_offers_what_cuda_visible_devices_shows(cards, monkeypatch, visible, ids):
    known = report().devices
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert [device.id for device in report(known).devices] == [*ids, "cpu"]


def test_a_lost_gpu_stays_listed_and_breaks_the_host_until_it_is_back(cards):
    known = report().devices
    cards[1].lost = True

    broken = report(report(known).devices)
    assert [device.id for device in broken.devices if device.lost] == ["GPU-bbbb"]
    assert "lost GPU 1" in broken.problem
    cards[1].lost = False
    assert report(broken.devices).problem == ""


def test_no_driver_breaks_a_host_that_had_gpus_or_offers_nothing_else(cards, monkeypatch):
    known = report().devices
    install_driver(monkeypatch, None)

    assert "No NVIDIA driver" in report(known, offers_cpu=True).problem
    assert "--cpu" in report().problem
    assert report(offers_cpu=True).problem == ""


@pytest.mark.django_db
def test_a_name_is_taken_over_only_from_a_silent_worker():
    host = add_host("a", "L4")

    with pytest.raises(InputError, match="Another worker"):
        hosts.register("a", "another key", "127.0.0.1", offers_cpu=False)
    silence(host)
    assert hosts.register("a", "another key", "127.0.0.1", offers_cpu=False).pk == host.pk
