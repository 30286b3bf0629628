"""A change of a deployment: it serves, or the settings that served are back."""

from contextlib import suppress

import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.fleet.models import Deployment, Host, Replica
from kvdash.fleet.services import deployments
from kvdash.fleet.services import replicas as observed
from kvdash.fleet.services.scheduler import place_replicas
from kvdash.planning.models import StoredWarning
from kvdash.profiles.models import ModelProfile
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from support.audited import make_audit, run, unresolved
from support.fleet import (
    add_host,
    change,
    deploy,
    exit_stopped_engines,
    fresh,
    measure,
    places,
    start,
)
from support.flows import save_tiny_model

pytestmark = pytest.mark.django_db

LONGER = {"max_model_len": 16384}


def newest(deployment):
    return deployment.replicas.filter(wanted=True).latest("pk")


def fail_start(deployment):
    observed.begin(replica := newest(deployment), "key")
    observed.fail(replica, "It broke.", "last line\n", is_bad_input=False)
    return fresh(deployment)


def serving(deployment):
    return list(
        deployment.replicas.filter(wanted=True, state="running").values_list("pk", flat=True),
    )


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"settings": {"kv_offloading_size": 32}}, "32.00 GiB of host memory"),
        ({"devices": [3]}, "no single device named 3"),
        ({"devices": ["cpu"]}, "named cpu"),
        ({"settings": {"tensor_parallel_size": 2}}, "the host has 1"),
        ({"settings": {"kv_cache_memory_bytes": "1MiB"}}, "device-only limit"),
        ({"gpu": "H100-80GB"}, "No host offers H100-80GB"),
        ({"host": "laptop"}, "A replica needs 1 GPU"),
        ({"name": "other"}, "name"),
        ({"settings": None}, "settings"),
    ],
)
def test_a_change_that_no_host_can_take_is_refused_and_stops_nothing(operator_api, asked, words):
    add_host("a", "L40S", memory_gib=23)
    add_host("laptop", offers_cpu="host" in asked)
    before = start(deploy(host="a"))
    replicas = serving(before)

    answer = operator_api.patch(f"/api/v1/deployments/{before.pk}", asked)

    assert answer.status_code == 422
    assert words in answer.json()["detail"]
    assert (fresh(before).spec, serving(before)) == (before.spec, replicas)


def test_with_room_for_both_the_old_engine_serves_until_the_new_one_does(operator_api):
    add_host("a", "L40S", "L40S")
    deployment = start(deploy(kv_offloading_size=1, max_num_seqs=8))
    path, old = f"/api/v1/deployments/{deployment.pk}", serving(deployment)

    during = operator_api.patch(path, {"settings": LONGER | {"kv_offloading_size": None}}).json()
    assert (during["state"], during["is_changing"], during["max_model_len"]) == (
        "running",
        True,
        8192,
    )
    assert [replica["is_outdated"] for replica in during["replicas"]] == [True, False]
    assert serving(deployment) == old
    start(deployment)

    after = operator_api.get(path).json()
    assert (after["is_changing"], after["change_error"]) == (False, "")
    assert after["settings"] == LONGER | {"max_num_seqs": 8}
    assert after["max_model_len"] == after["check"]["max_model_len"] == 16384
    assert (places(deployment), Deployment.objects.count()) == ([["GPU-a-1"]], 1)


def test_without_room_one_replica_at_a_time_makes_way():
    add_host("a", "L40S", "L40S")
    deployment = change(start(deploy(replicas=2)), settings=LONGER)

    for _ in range(2):
        place_replicas()
        assert len(serving(deployment)) == 1
        exit_stopped_engines()
        place_replicas()
        assert (len(serving(deployment)), fresh(deployment).is_changing) == (1, True)
        start(deployment)

    assert (len(serving(deployment)), fresh(deployment).is_changing) == (2, False)
    assert fresh(deployment).max_model_len == 16384


def test_a_change_that_would_lose_a_replica_is_refused():
    add_host("a", "L40S", "L40S")
    deployment = start(deploy(replicas=2))

    with pytest.raises(InputError, match="Nothing was changed"):
        change(deployment, devices=2)
    change(deployment, devices=2, replicas=1)
    exit_stopped_engines()
    exit_stopped_engines()

    assert places(start(deployment)) == [["GPU-a-0", "GPU-a-1"]]


def test_a_free_card_that_would_clamp_is_not_taken_in_place_of_the_old_engines():
    add_host("a", "L4", "H100-80GB")
    deployment = change(start(deploy(max_model_len="auto")), settings={"max_num_seqs": 64})

    exit_stopped_engines()

    assert places(deployment) == [["GPU-a-1"]]


def test_a_start_that_fails_beside_the_old_engine_leaves_it_serving_and_says_so(operator):
    add_host("a", "L40S", "L40S")
    before = start(deploy())
    old = serving(before)

    after = fail_start(change(before, settings=LONGER, replicas=2))

    assert (after.spec, after.state, after.is_changing) == (before.spec, "running", False)
    assert serving(after) == old
    warning = StoredWarning.objects.get()
    assert (warning.name, warning.code) == ("qwen", "change_rolled_back")
    assert "max_model_len: 8192 → 16384" in warning.message
    assert "On a: It broke." in warning.message
    page = operator.get(after.get_absolute_url()).text
    assert "was rolled back" in page
    assert "last line" in page
    operator.post(f"{after.get_absolute_url()}/change", {"action": "dismiss"})
    assert (fresh(after).change_error, StoredWarning.objects.count()) == ("", 1)


def test_a_stopped_engines_bytes_are_kept_for_it_until_the_change_serves():
    add_host("a", "H100-80GB")
    before = start(deploy())
    change(before, settings={"gpu_memory_utilization": 0.3})
    exit_stopped_engines()
    assert deploy("newcomer", gpu_memory_utilization=0.5).state == "refused"

    after = start(fail_start(before))

    assert (after.spec, after.state, after.is_changing) == (before.spec, "running", False)
    assert "rolled back" in after.change_error


def test_a_measured_refusal_is_rolled_back_and_its_check_is_kept_with_the_warning():
    add_host("a", "L40S", "L40S")
    before = start(deploy())
    replica = newest(change(before, settings=LONGER))
    arguments = before.model_shape, parse_settings(LONGER), replica.device
    observed.begin(replica, "key")

    observed.refuse(replica, fit(*arguments, measured=[Measured(kv_available_bytes=GIB)]))

    assert (fresh(before).settings, fresh(before).last_check) == (
        before.settings,
        before.last_check,
    )
    assert StoredWarning.objects.get().raised_by.verdict == "refused"


def test_a_failure_of_the_second_replica_takes_the_first_back_too():
    add_host("a", "L40S", "L40S")
    deployment = change(start(deploy(replicas=2)), settings=LONGER)
    exit_stopped_engines()
    start(deployment)
    exit_stopped_engines()

    assert fail_start(deployment).state == "running"
    start(deployment)
    exit_stopped_engines()

    after = start(deployment)
    assert [replica.max_model_len for replica in after.replicas.all()] == [8192, 8192]
    assert (after.last_check.max_model_len, after.is_changing) == (8192, False)


def test_a_change_is_rolled_back_once_the_hosts_have_looked_for_its_folder_in_vain(
    settings,
    tmp_path,
):
    settings.KVDASH_MODEL_FOLDERS = [tmp_path]
    folder = str(save_tiny_model(tmp_path / "tiny"))
    add_host("a", "L40S")
    before = start(deploy())
    old = serving(before)

    assert change(before, model=folder).is_changing
    add_host("a", "L40S", folders={folder: False})
    place_replicas()

    assert (fresh(before).spec, serving(before)) == (before.spec, old)
    assert "no safetensors" in fresh(before).change_error


def test_a_second_change_falls_back_on_what_served_and_not_on_the_first():
    add_host("a", "L40S", "L40S")
    before = start(deploy())
    change(before, settings=LONGER)
    change(before, settings={"max_model_len": 4096})

    assert fail_start(before).spec == before.spec


@pytest.mark.parametrize(
    "take_back",
    [
        lambda api, path: api.post(f"{path}/rollback"),
        lambda api, path: api.patch(path, {"settings": {"max_model_len": 8192}}),
    ],
)
def test_a_change_that_is_taken_back_costs_the_old_engine_nothing(operator_api, take_back):
    add_host("a", "L40S", "L40S")
    before = start(deploy())
    old = serving(before)
    change(before, settings=LONGER)

    after = take_back(operator_api, f"/api/v1/deployments/{before.pk}").json()

    assert (after["settings"], after["is_changing"]) == (before.settings, False)
    assert [replica["id"] for replica in after["replicas"]] == old


def test_a_stop_during_a_change_keeps_the_settings_that_served_and_frees_their_bytes():
    add_host("a", "L40S")
    before = start(deploy())
    change(before, settings=LONGER)

    deployments.stop(COMMAND_LINE, before)
    exit_stopped_engines()

    assert (fresh(before).settings, places(deploy("next"))) == (
        {"max_model_len": 8192},
        [["GPU-a-0"]],
    )


def test_an_outdated_engine_is_never_started_again_with_the_new_settings():
    add_host("a", "L40S", "L40S")
    deployment = start(deploy())
    old = newest(deployment)
    change(deployment, settings=LONGER)

    assert observed.begin(old, "another key") is None
    assert places(deployment) == [["GPU-a-1"]]


def test_an_audit_does_not_hold_the_new_settings_against_the_old_engines_card():
    add_host("a", "L4", "H100-80GB")
    change(start(deploy()), settings={"max_model_len": 40960})

    run(make_audit(deployments="*"))

    assert {finding.severity for finding in unresolved().values()} == {"info"}


def test_scaling_and_sharing_restart_nothing_and_a_patch_starts_nothing():
    add_host("a", "L40S", "L40S")
    deployment = start(deploy())
    old = serving(deployment)

    assert not change(deployment, replicas=2, share_prefix_cache=True).is_changing
    assert serving(deployment) == old
    deployments.stop(COMMAND_LINE, deployment)
    stopped = change(deployment, settings=LONGER)
    assert (stopped.state, stopped.settings, places(stopped)) == ("stopped", LONGER, [])


@pytest.mark.parametrize(
    "spoil",
    [lambda profiles: profiles.update(revision="b" * 40), lambda profiles: profiles.delete()],
)
def test_a_change_keeps_the_revision_whatever_becomes_of_the_profile(operator_api, spoil):
    add_host("a", "L40S", "L40S")
    source = deploy("source")
    sizes = {"parameters": 1, "max_model_len": 1, "shape": source.shape}
    ModelProfile.objects.create(
        name="ours",
        origin="hub",
        source="acme/ours",
        revision="a" * 40,
        **sizes,
    )
    deployment = start(deploy(model="ours"))

    spoil(ModelProfile.objects.all())
    after = change(deployment, settings=LONGER)

    assert (after.repository, after.revision, after.is_changing) == ("acme/ours", "a" * 40, True)


def test_the_commit_that_the_first_start_loaded_is_kept():
    add_host("a", "L40S", "L40S")
    deployment = deploy(replicas=2)

    for replica, commit in zip(deployment.replicas.all(), "ab", strict=True):
        observed.begin(replica, "key")
        observed.serve(replica, "http://127.0.0.1:1", 1, measure(replica), commit * 40)

    assert change(deployment, settings=LONGER).revision == "a" * 40


_changes = st.fixed_dictionaries(
    {
        "settings": st.fixed_dictionaries(
            {"gpu_memory_utilization": st.sampled_from([0.3, 0.6, 0.9])},
        ),
    },
    optional={"replicas": st.integers(1, 3), "devices": st.integers(1, 2)},
)
_steps = st.tuples(st.sampled_from("xy"), _changes | st.sampled_from(["start", "fail", "exit"]))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(_steps, min_size=6, max_size=14))
def test_whatever_happens_no_bytes_are_promised_twice_and_every_change_ends_serving(steps):
    with transaction.atomic():
        add_host("a", "L4", "L4", machine="box")
        add_host("b", "L4", "L4", "L4", machine="box")
        both = {name: start(deploy(name, "Qwen/Qwen3-0.6B", gpu_memory_utilization=0.6)) for name in "xy"}
        settling = [(name, step) for name in "xy" for step in ("exit", "start")] * 8
        for name, step in steps + settling:
            _take(fresh(both[name]), step)
            host = Host.objects.get(name="b")
            assert all(host.claimed[each.id] <= each.device.memory_bytes for each in host.devices)

        assert [(each.state, each.is_changing) for each in Deployment.objects.all()] == [
            ("running", False),
        ] * 2
        assert not any(replica.is_outdated for replica in Replica.objects.filter(wanted=True))
        transaction.set_rollback(True)


def _take(deployment, step):
    if step == "exit":
        exit_stopped_engines()
    elif step == "start":
        start(deployment)
    elif step == "fail":
        if deployment.replicas.filter(wanted=True).exists():
            fail_start(deployment)
    else:
        with suppress(InputError):
            change(deployment, **step)
