"""Several workers on one machine share its GPUs and its memory."""

import os

import pytest

from kvdash.fleet.models import Host
from kvdash.fleet.services.scheduler import place_replicas
from kvdash.fleet.worker.report import build_report
from kvdash_inference.hardware.units import MIB
from support.fleet import add_host, deploy, places, silence, start
from support.nvml import Card, install_driver

pytestmark = pytest.mark.django_db


def test_a_gpu_that_two_workers_offer_is_promised_once(viewer_api):
    for name in "ab":
        add_host(name, "H100-80GB", machine="box")

    states = [deploy(name, host=host, gpu_memory_utilization=0.45).state for name, host in ("xa", "yb", "zb")]

    assert states == ["starting", "starting", "refused"]
    hosts = viewer_api.get("/api/v1/hosts").json()["items"]
    shares = [gpu["claimed_bytes"] / gpu["memory_bytes"] for host in hosts for gpu in host["devices"]]
    assert shares == pytest.approx([0.9, 0.9])


def test_host_memory_is_promised_once_for_each_machine():
    for name, machine in [("a", "box"), ("b", "box"), ("c", "another")]:
        add_host(name, "L40S", "L40S", memory_gib=64, machine=machine)

    assert deploy("first", host="a", kv_offloading_size=40).state == "starting"
    assert "24.00 GiB is free" in deploy("second", host="b", kv_offloading_size=40).message
    assert deploy("third", host="c", kv_offloading_size=40).state == "starting"


def test_a_worker_that_returns_under_another_name_takes_over_its_replica_and_its_gpu():
    old_name = add_host("container-1", "L40S", machine="box")
    deployment = start(deploy())
    silence(old_name)
    add_host("container-2", "L40S", machine="box")

    place_replicas()

    assert [replica.host.name for replica in deployment.replicas.filter(wanted=True)] == [
        "container-2",
    ]


def test_a_replica_that_waits_for_its_worker_keeps_its_bytes_even_through_a_reboot():
    for name in "ab":
        add_host(name, "L40S", machine="box")
    start(deploy("pinned", host="a"))
    for host in Host.objects.all():
        silence(host)
    Host.objects.update(machine_id="an earlier boot")

    add_host("b", "L40S", machine="box")

    assert places(deploy("newcomer")) == []


def test_another_workers_engines_are_not_counted_again_as_other_processes(monkeypatch):
    install_driver(monkeypatch, [Card("GPU-aaaa", process_mib={os.getpid(): 1000, 1: 300})])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    neighbour = build_report([], [os.getpid()], [], offers_cpu=False)

    own = build_report([], [], [], offers_cpu=False, neighbours=neighbour.devices)

    assert own.devices[0].others_bytes == neighbour.devices[0].others_bytes == 300 * MIB
