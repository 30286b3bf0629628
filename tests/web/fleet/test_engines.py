"""A worker's hold on its engines. A small process that speaks as an engine does stands in for each."""

import json
import os
import signal
import sys
from concurrent.futures import Future

import pytest

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.fleet.models import Deployment, Replica
from kvdash.fleet.services import deployments
from kvdash.fleet.worker import engine_process, watchdog
from kvdash.fleet.worker.engines import Engines
from kvdash.fleet.worker.identity import claim_identity
from kvdash.fleet.worker.trace_files import make_room_for_trace
from kvdash.fleet.worker.watchdog import Watchdog
from support.fleet import add_host, deploy, fresh, measure
from support.server import wait_until

IDLE = {"event": "occupancy", "running": 0, "waiting": 0}
LOADING = {"event": "progress", "stage": "weights", "done": 1, "total": 2}


@pytest.fixture
def deployment(db, settings, tmp_path):
    settings.KVDASH_HOME = tmp_path
    add_host("a", "L40S")
    return deploy()


@pytest.fixture
def engines(deployment, monkeypatch):
    ready = {"event": "ready", "port": 1, "check": measure(deployment.replicas.get()).to_json()}
    script = "import sys; print(sys.argv[1], flush=True); sys.stdin.read()"
    monkeypatch.setattr(engine_process, "COMMAND", (sys.executable, "-S", "-c", script, json.dumps(ready)))
    with claim_identity("a", "127.0.0.1", offers_cpu=False) as identity:
        engines = Engines(identity)
        yield engines
        for pid in engines.pids:
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def reconcile_until(deployment, engines):
    """Does as a worker's loop does, until the deployment meets a condition."""

    def has_met(condition):
        replicas = list(Replica.objects.all())
        engines.stop_all_but(replicas)
        for replica in replicas:
            engines.reconcile(replica)
        return condition(fresh(deployment))

    return lambda condition: wait_until(lambda: has_met(condition))


def is_running(deployment):
    return deployment.state == "running"


def test_a_frozen_engine_is_killed_and_started_again(deployment, reconcile_until, monkeypatch):
    reconcile_until(is_running)
    frozen_pid = deployment.replicas.get().pid
    os.kill(frozen_pid, signal.SIGSTOP)

    with monkeypatch.context() as impatient:
        impatient.setattr(watchdog, "SILENT_AFTER_S", 0.1)
        reconcile_until(lambda deployment: "said nothing" in deployment.message)
    reconcile_until(is_running)

    assert deployment.replicas.get().restarts == 1
    with pytest.raises(ProcessLookupError):
        os.kill(frozen_pid, 0)


def test_a_verification_whose_requests_cannot_be_made_fails_with_the_cause(deployment, reconcile_until, monkeypatch):
    broken = Future()
    broken.set_exception(ValueError("not JSON"))
    monkeypatch.setattr("kvdash.fleet.worker.verifier.start_verifier", lambda *_: broken)
    Deployment.objects.update(is_verification=True)

    reconcile_until(lambda started: not started.wanted)

    assert (fresh(deployment).state, Replica.objects.count()) == ("failed", 0)
    assert "not JSON" in fresh(deployment).message


def test_a_start_that_the_hosts_disk_prevents_says_so(deployment, reconcile_until, tmp_path):
    Deployment.objects.update(record_trace=True)
    (tmp_path / "traces").touch()

    reconcile_until(lambda deployment: deployment.message)

    assert "The engine cannot be started: [Errno 17] File exists" in fresh(deployment).message


def seconds_until_trouble(last_event_at):
    taken = Watchdog(0).after(last_event_at(0), 0)
    for now_s in range(2, 7200, 2):
        if (taken := taken.after(last_event_at(now_s), now_s)).trouble:
            return now_s
    return None


@pytest.mark.parametrize(
    ("last_event_at", "expected_s"),
    [
        pytest.param(lambda now_s: dict(IDLE), None, id="idle"),
        pytest.param(lambda now_s: IDLE | {"running": 1, "active_blocks": now_s // 600}, None, id="slow steps"),
        pytest.param(lambda now_s: LOADING | {"done": now_s // 600}, None, id="slow start"),
        pytest.param(lambda now_s: IDLE, 30, id="frozen"),
        pytest.param(lambda now_s: IDLE | {"waiting": 1}, 900, id="stuck step"),
        pytest.param(lambda now_s: LOADING, 900, id="stuck start"),
        pytest.param(lambda now_s: None, 900, id="never spoke"),
    ],
)
def test_only_an_engine_that_is_frozen_or_stuck_is_in_trouble(last_event_at, expected_s):
    assert seconds_until_trouble(last_event_at) == expected_s


def test_the_time_that_the_worker_itself_stood_still_is_not_held_against_an_engine():
    assert Watchdog(0, IDLE).after(IDLE, 3600).trouble is None


def test_a_host_keeps_the_traces_being_recorded_and_the_newest_eight_of_the_past(deployment):
    deployments.stop(COMMAND_LINE, deployment)
    first, second = (deploy(name, gpu_memory_utilization=0.45).replicas.get() for name in ("first", "second"))
    Deployment.objects.update(record_trace=True)
    in_use = make_room_for_trace(first)
    past = [in_use.with_name(f"900-{number}.jsonl") for number in range(10)]
    someone_elses = in_use.with_name("mine.jsonl")
    for written_s, path in enumerate([in_use, someone_elses, *past]):
        path.touch()
        os.utime(path, (written_s, written_s))

    make_room_for_trace(second)

    assert set(in_use.parent.iterdir()) == {in_use, someone_elses, *past[2:]}
