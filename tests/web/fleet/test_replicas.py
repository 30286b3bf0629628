"""What the worker's observations do to a deployment."""

from dataclasses import fields, replace
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.fleet import snapshot
from kvdash.fleet.services import deployments
from kvdash.fleet.services import replicas as observed
from kvdash.fleet.tasks import delete_old_checks
from kvdash.planning.models import Check, StoredWarning
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.units import GIB
from kvdash_inference.scheduling.occupancy import Occupancy
from support.fleet import add_host, change, deploy, fresh, measure, start

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def host(db):
    return add_host("a", "L40S", "L40S")


def crash(deployment, **options):
    """The seconds until the next start."""
    replica = deployment.replicas.get()
    if replica.state == "waiting":
        observed.begin(replica, "key")
    now = timezone.now()
    observed.fail(replica, "It broke.", "last line\n", **{"is_bad_input": False} | options)
    waiting = deployment.replicas.first()
    return waiting and int((waiting.retry_at - now).total_seconds())


def test_a_clamp_is_stored_once_for_all_replicas_and_restarts():
    deployment = start(deploy(replicas=2, kv_cache_memory_bytes=GIB, cpu_offload_gb=2))
    replica = deployment.replicas.first()
    observed.serve(replica, "http://127.0.0.1:1", 1, measure(replica))
    observed.fail(replica, "It broke.", "", is_bad_input=False)
    deployment = start(deployment)

    assert (deployment.state, deployment.max_model_len, deployment.last_check.verdict) == ("running", 7264, "clamped")
    assert [warning.name for warning in StoredWarning.objects.all()] == ["qwen"]


def test_the_wait_doubles_with_each_failure_and_a_healthy_run_resets_it():
    deployment = deploy()

    assert [crash(deployment) for _ in range(9)] == [0, 2, 4, 8, 16, 32, 64, 120, 120]
    assert (fresh(deployment).state, fresh(deployment).log_tail) == ("failed", "last line\n")
    start(deployment).replicas.update(started_at=timezone.now() - timedelta(minutes=5))
    assert (crash(deployment), fresh(deployment).state) == (0, "starting")


def test_bad_input_ends_a_first_start_but_not_a_deployment_that_has_served():
    new, old = deploy("new"), start(deploy("old"))

    assert (crash(new, is_bad_input=True), fresh(new).state, fresh(new).wanted) == (None, "failed", False)
    assert (crash(old, is_bad_input=True), fresh(old).state) == (0, "starting")


def test_a_measured_refusal_frees_the_device_and_gets_remedies_for_what_was_measured():
    deployment = deploy()
    replica = deployment.replicas.get()
    settings = parse_settings(deployment.engine_settings)
    refusal = fit(deployment.model_shape, settings, replica.device, measured=[Measured(kv_available_bytes=GIB)])
    observed.begin(replica, "key")

    observed.refuse(replica, refusal)

    deployment = fresh(deployment)
    assert (deployment.state, deployment.replicas.count(), deployment.last_check.answer.basis) == (
        "refused",
        0,
        "measured",
    )
    assert 7264 in [remedy.request["settings"]["max_model_len"] for remedy in deployment.last_check.answer.remedies]


def test_a_claim_grows_to_what_the_engine_measured():
    replica = deploy(kv_cache_memory_bytes=2 * GIB).replicas.get()
    result = measure(replica)
    heavier = replace(result, memory=replace(result.memory, overhead_bytes=result.memory.overhead_bytes + GIB))
    observed.begin(replica, "key")

    observed.serve(replica, "http://127.0.0.1:1", 1, heavier)

    assert replica.deployment.replicas.get().claims["GPU-a-0"] == replica.claims["GPU-a-0"] + GIB


def test_the_granted_length_is_that_of_the_replicas_that_serve_now():
    deployment = deploy(replicas=2)
    for replica, tokens in zip(deployment.replicas.order_by("pk"), (8192, 4096), strict=True):
        observed.begin(replica, "key")
        observed.serve(replica, "http://127.0.0.1:1", 1, replace(measure(replica), max_model_len=tokens))
    assert fresh(deployment).max_model_len == 4096

    assert change(deployment, replicas=1).max_model_len == 8192


def test_old_checks_of_starts_expire_but_not_those_that_are_shown_or_were_saved(operator_api):
    deployment = start(deploy(kv_cache_memory_bytes=GIB, cpu_offload_gb=2))
    shown = start(change(deployment, settings={"max_model_len": 4096})).last_check_id
    saved = operator_api.post("/api/v1/checks", {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "L40S"}})
    delete_old_checks()
    assert Check.objects.count() == 3

    Check.objects.update(created_at=timezone.now() - timedelta(days=92))
    delete_old_checks()
    assert Check.objects.count() == 3  # For all that they show, the clock has jumped.

    Check.objects.filter(pk=shown).update(created_at=timezone.now() - timedelta(days=1))
    delete_old_checks()

    assert set(Check.objects.values_list("pk", flat=True)) == {shown, saved.json()["id"]}
    assert StoredWarning.objects.count() == 1


def test_occupancy_is_stored_as_counted_and_shown_with_its_shares(viewer_api):
    replica = start(deploy()).replicas.get()
    counted = {field.name: 0 for field in fields(Occupancy)} | {"total_blocks": 80, "active_blocks": 20}

    observed.store_figures(replica, "occupancy", counted)

    shown = viewer_api.get(f"/api/v1/deployments/{replica.deployment_id}").json()["replicas"][0]
    assert (shown["occupancy"]["usage"], snapshot.occupancy()[0]["usage"]) == (0.25, 0.25)


def test_news_of_an_engine_does_not_revive_a_stopped_deployment():
    deployment = deploy()
    replica = deployment.replicas.get()
    observed.begin(replica, "key")
    deployments.stop(COMMAND_LINE, deployment)

    assert not observed.serve(replica, "http://127.0.0.1:1", 1, measure(replica))
    assert not observed.begin(replica, "key")
    assert fresh(deployment).state == "stopped"
