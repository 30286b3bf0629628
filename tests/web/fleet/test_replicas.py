"""What the worker's observations do to a deployment."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.fleet.services import deployments
from kvdash.fleet.services import replicas as observed
from kvdash.planning.models import StoredWarning
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.hardware.units import GIB
from support.fleet import add_host, deploy, fresh, measure, start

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


def test_news_of_an_engine_does_not_revive_a_stopped_deployment():
    deployment = deploy()
    replica = deployment.replicas.get()
    observed.begin(replica, "key")
    deployments.stop(COMMAND_LINE, deployment)

    assert not observed.serve(replica, "http://127.0.0.1:1", 1, measure(replica))
    assert not observed.begin(replica, "key")
    assert fresh(deployment).state == "stopped"
