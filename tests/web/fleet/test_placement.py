from collections import Counter

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.fleet.models import Host, Replica
from kvdash.fleet.services import deployments, hosts
from kvdash.fleet.services import replicas as observed
from kvdash.fleet.services.scheduler import place_replicas
from kvdash_inference.hardware.units import GIB
from support.fleet import add_host, deploy, fresh, places, silence, start
from support.flows import save_tiny_model

pytestmark = pytest.mark.django_db


def reasons(deployment):
    return {entry["host"]: entry["reason"] for entry in fresh(deployment).placement}


def test_the_smallest_card_that_grants_the_length_is_taken():
    add_host("a", "H100-80GB", "T4")
    add_host("b", "L40S")

    assert places(deploy()) == [["GPU-b-0"]]


def test_a_card_that_grants_the_whole_length_wins_over_one_that_clamps():
    add_host("a", "L4", "H100-80GB")

    assert places(deploy(max_model_len="auto")) == [["GPU-a-1"]]


def test_deployments_share_a_card_while_their_shares_add_up():
    add_host("a", "H100-80GB")

    states = [deploy(name, gpu_memory_utilization=0.45).state for name in "xyz"]

    assert states == ["starting", "starting", "refused"]


def test_a_refusal_says_why_each_host_cannot_take_it():
    add_host("small", "T4")
    add_host("busy", "L40S", others_gib=40)
    add_host("broken", "L40S", problem="It has lost GPU 0.", lost=[0])
    add_host("laptop", offers_cpu=True)
    silence(add_host("gone", "L40S"))
    hosts.set_draining(COMMAND_LINE, add_host("draining", "L40S"), True)

    deployment = deploy()

    expected = {
        "small": "On T4: Refused",
        "busy": "other processes 40.00 GiB",
        "broken": "lost GPU 0",
        "laptop": "1 GPU, and the host has none",
        "gone": "silent",
        "draining": "draining",
    }
    assert deployment.state == "refused"
    assert [host for host, words in expected.items() if words not in reasons(deployment)[host]] == []


def test_what_fits_no_device_is_refused_with_its_check_and_remedies():
    add_host("a", "L4")

    deployment = deploy(kv_cache_memory_bytes=GIB // 2)

    assert deployment.state == deployment.last_check.verdict == "refused"
    assert "device-only limit" in deployment.message
    assert deployment.last_check.answer.remedies


def test_ranks_take_cards_of_one_model_or_those_named_in_order():
    add_host("a", "L4", "L40S", "H100-80GB", "L40S", "H100-80GB")

    assert places(deploy("any", tensor_parallel_size=2)) == [["GPU-a-1", "GPU-a-3"]]
    assert places(deploy("named", devices=[4, "gpu-a-2"])) == [["GPU-a-4", "GPU-a-2"]]
    assert "no single device named 9" in deploy("absent", devices=[9]).message


def test_one_card_named_twice_is_not_two_cards():
    add_host("a", "H100-80GB")

    assert deploy(devices=[0, "GPU-a-0"]).state == "refused"


def test_host_tiers_are_claims_on_the_hosts_memory():
    add_host("a", "L40S", "L40S", memory_gib=64)

    assert deploy("first", kv_offloading_size=40).state == "starting"
    assert "40.00 GiB of host memory" in deploy("second", kv_offloading_size=40).message


def test_the_cpu_is_used_only_when_named_or_when_there_is_no_gpu():
    add_host("laptop", offers_cpu=True)
    assert places(deploy("alone")) == [["cpu"]]

    add_host("small", "T4", offers_cpu=True)
    assert deploy("beside").state == "refused"
    assert places(deploy("named", devices=["CPU"])) == [["cpu"]]


def test_a_model_in_a_folder_waits_for_the_hosts_to_look_and_goes_where_it_is(settings, tmp_path):
    settings.KVDASH_MODEL_FOLDERS = [tmp_path]
    folder = str(save_tiny_model(tmp_path / "tiny"))
    add_host("a", "L4", folders={folder: False})
    add_host("b", "L4")

    deployment = deploy(model=folder)
    assert (deployment.state, places(deployment)) == ("starting", [])
    add_host("b", "L4", folders={folder: True})
    place_replicas()

    assert (places(deployment), fresh(deployment).message) == ([["GPU-b-0"]], "")


def test_a_deployment_waits_for_the_first_host():
    deployment = deploy()
    assert "start `kvdash worker`" in deployment.message

    add_host("a", "L40S")
    place_replicas()

    assert (places(deployment), fresh(deployment).message) == ([["GPU-a-0"]], "")


def test_bytes_are_handed_on_only_once_their_engine_has_exited():
    add_host("a", "L40S")
    old = start(deploy())
    deployments.stop(COMMAND_LINE, old)

    new = deploy()
    assert (new.state, places(new)) == ("starting", [])
    observed.release(old.replicas.get())
    place_replicas()

    assert places(new) == [["GPU-a-0"]]


def test_a_replica_on_a_draining_host_serves_until_its_successor_does():
    first = add_host("a", "L40S")
    deployment = start(deploy())
    hosts.set_draining(COMMAND_LINE, first, True)
    assert (places(deployment), reasons(deployment)) == ([["GPU-a-0"]], {"a": "It is draining."})

    add_host("b", "L40S")
    place_replicas()
    assert places(deployment) == [["GPU-a-0"], ["GPU-b-0"]]
    start(deployment)
    place_replicas()

    assert (places(deployment), fresh(deployment).state) == ([["GPU-b-0"]], "running")


def test_nothing_moves_from_a_lost_gpu_to_the_cpu():
    add_host("a", "L40S", offers_cpu=True)
    deployment = start(deploy())
    add_host("a", "L40S", offers_cpu=True, problem="It has lost GPU 0.", lost=[0])
    add_host("laptop", offers_cpu=True)
    place_replicas()
    assert ["cpu"] not in places(deployment)
    assert ["cpu"] not in places(deploy("new"))

    add_host("b", "L40S")
    place_replicas()

    assert places(deployment) == [["GPU-b-0"]]


def test_the_first_host_back_after_an_outage_does_not_take_the_others_replicas():
    first = add_host("a", "L40S")
    deployment = start(deploy())
    second = add_host("b", "L40S")
    silence(first)
    Host.objects.filter(pk=second.pk).update(reporting_since=timezone.now())

    place_replicas()

    assert (places(deployment), fresh(deployment).shown_state) == ([["GPU-a-0"]], "stale")


def test_a_large_fleet_is_searched_to_its_end(monkeypatch):
    monkeypatch.setattr("kvdash.fleet.host_search.HOSTS_A_BATCH", 2)
    for name, card in zip("abcde", ["T4", "L4", "T4", "L4", "L40S"], strict=True):
        add_host(name, card)

    assert places(deploy(max_model_len=40960, cpu_offload_gb=0.001)) == [["GPU-e-0"]]


def test_a_settled_fleet_costs_one_query(django_assert_num_queries):
    add_host("a", "L40S", "L40S")
    start(deploy(replicas=2))

    with django_assert_num_queries(1):
        place_replicas()


_orders = st.fixed_dictionaries(
    {"devices": st.integers(1, 2), "replicas": st.integers(1, 3), "kv_offloading_size": st.sampled_from([0, 20])},
    optional={
        "gpu_memory_utilization": st.sampled_from([0.2, 0.45, 0.9]),
        "kv_cache_memory_bytes": st.sampled_from([GIB, 12 * GIB]),
    },
)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(_orders, min_size=4, max_size=8))
def test_claims_never_exceed_a_device(orders):
    with transaction.atomic():
        add_host("a", "L4", "L4", "H100-80GB", memory_gib=64)
        add_host("b", "L40S", "L40S", others_gib=2, memory_gib=64)
        for number, order in enumerate(orders):
            deploy(f"model-{number}", "Qwen/Qwen3-0.6B", **order)

        assert Replica.objects.exists()
        for host in Host.objects.all():
            claimed = sum((Counter(replica.claims) for replica in host.replicas.all()), Counter())
            assert all(claimed[each.id] + each.others_bytes <= each.device.memory_bytes for each in host.devices)
        transaction.set_rollback(True)
