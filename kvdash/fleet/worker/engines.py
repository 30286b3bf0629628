"""A host's engines, kept as its replicas' rows say."""

import os
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from django.utils import timezone

from kvdash.fleet.models import Replica
from kvdash.fleet.occupancy import with_shares
from kvdash.fleet.promises import Outcome
from kvdash.fleet.services import replicas as observed
from kvdash.fleet.services.verifications import conclude
from kvdash.fleet.worker.engine_process import EngineProcess
from kvdash.fleet.worker.identity import Identity
from kvdash.fleet.worker.trace_files import make_room_for_trace
from kvdash.fleet.worker.wakeup import wakeup
from kvdash.fleet.worker.watchdog import EngineEvent
from kvdash.live import publish_latest
from kvdash.profiles.resolve import hub_token
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engine.launch import Launch

_NOT_FOR_ENGINES = ("DATABASE_URL", "REDIS_URL", "KVDASH_SECRET_KEY")


class Engines:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._by_replica: dict[int, EngineProcess] = {}
        self._verifiers: dict[EngineProcess, Future[Outcome]] = {}

    @property
    def pids(self) -> list[int]:
        return [engine.pid for engine in self._by_replica.values() if not engine.has_ended]

    def reconcile(self, replica: Replica) -> None:
        """One step towards what the row asks for. It is safe to take again after any failure."""
        engine = self._by_replica.get(replica.pk)
        if engine is None and not replica.wanted:
            observed.release(replica)
            wakeup.set()  # Another deployment may be waiting for these bytes.
        elif engine is None:
            if replica.retry_at is None or replica.retry_at <= timezone.now():
                self._start(replica)
        elif engine.launch.api_key != replica.api_key:
            return  # It makes way first; see `stop_all_but`.
        elif engine.has_ended:
            self._on_exit(replica, engine)
        elif not replica.wanted:
            engine.stop()
        else:
            engine.kill_if_frozen()
            if engine.is_serving:
                self._serve(replica, engine)

    def stop_all_but(self, replicas: Sequence[Replica]) -> None:
        """A row names its engine by the key: after a restore, its id may be an earlier one's."""
        keys = {replica.pk: replica.api_key for replica in replicas}
        for replica_id, engine in list(self._by_replica.items()):
            if keys.get(replica_id) == engine.launch.api_key:
                continue
            if engine.has_ended:
                self._verifiers.pop(self._by_replica.pop(replica_id), None)
            else:
                engine.stop()

    def sample(self, replicas: Sequence[Replica]) -> None:
        """Stores each engine's last occupancy, or the progress of its start."""
        for replica in replicas:
            if (engine := self._by_replica.get(replica.pk)) is None or engine.has_ended:
                continue
            kind = "occupancy" if engine.is_serving else "progress"
            if engine.launch.api_key == replica.api_key and (event := engine.events.get(kind)):
                observed.store_figures(replica, kind, _figures(event))

    def _start(self, seen: Replica) -> None:
        api_key = secrets.token_urlsafe(32)
        if (replica := observed.begin(seen, api_key)) is None:
            return
        try:
            launch = _launch(replica, self._identity.address, api_key)
            on_event = partial(_on_event, replica)
            engine = EngineProcess(launch, _environment(replica), self._identity.lock, on_event)
        except OSError as error:
            cause = f"The engine cannot be started: {error}."
            observed.fail(replica, cause, "", is_bad_input=False)
        else:
            self._by_replica[replica.pk] = engine

    def _serve(self, replica: Replica, engine: EngineProcess) -> None:
        if replica.state == Replica.State.STARTING:
            _record_start(replica, engine)
        if not replica.deployment.is_verification:
            return
        if engine not in self._verifiers:
            from kvdash.fleet.worker.verifier import start_verifier

            self._verifiers[engine] = start_verifier(engine, replica.deployment)
            self._verifiers[engine].add_done_callback(lambda _: wakeup.set())
        elif (verifier := self._verifiers[engine]).done():
            if error := verifier.exception():
                engine.kill(f"The requests could not be made: {error!r}.")
            else:
                conclude(replica, _check(engine, "ready"), verifier.result())

    def _on_exit(self, replica: Replica, engine: EngineProcess) -> None:
        if "ready" in engine.events and replica.state == Replica.State.STARTING:
            # It came and went while the database was away. Its check, and any clamp, are still
            # owed.
            _record_start(replica, engine)
        if "refused" in engine.events:
            observed.refuse(replica, _check(engine, "refused"))
        else:
            is_bad_input = engine.events.get("failed", {}).get("bad_input", False)
            observed.fail(replica, engine.cause_of_end, engine.log_tail, is_bad_input=is_bad_input)
        self._verifiers.pop(self._by_replica.pop(replica.pk), None)
        wakeup.set()


def _environment(replica: Replica) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_FOR_ENGINES}
    visible = "" if replica.device.is_cpu else ",".join(replica.device_ids)
    return inherited | {"CUDA_VISIBLE_DEVICES": visible}


def _launch(replica: Replica, address: str, api_key: str) -> Launch:
    deployment = replica.deployment
    return Launch(
        model=deployment.repository or deployment.folder or deployment.model,
        name=deployment.name,
        device="cpu" if replica.device.is_cpu else "cuda",
        settings=deployment.engine_settings,
        revision=deployment.revision or None,
        hub_token=hub_token() if deployment.repository else None,
        config=deployment.config,
        host=address,
        api_key=api_key,
        trace_path=str(make_room_for_trace(replica)) if deployment.record_trace else None,
    )


def _record_start(replica: Replica, engine: EngineProcess) -> None:
    commit = engine.events["ready"].get("commit") or ""
    observed.serve(replica, engine.url, engine.pid, _check(engine, "ready"), commit)


def _on_event(replica: Replica, event: EngineEvent) -> None:
    """On the thread that reads the engine, so it never waits for the database."""
    if event["event"] in ("occupancy", "progress"):
        _stream(replica, event)
    else:
        wakeup.set()


def _stream(replica: Replica, event: EngineEvent) -> None:
    kind, figures = event["event"], _figures(event)
    frame = {
        "type": kind,
        "name": replica.deployment.name,
        "deployment": replica.deployment_id,
        "replica": replica.pk,
        "time_s": time.time(),
    }
    frame |= with_shares(figures) if kind == "occupancy" else figures
    publish_latest(frame, key=replica.pk)


def _figures(event: EngineEvent) -> EngineEvent:
    return {name: value for name, value in event.items() if name != "event"}


def _check(engine: EngineProcess, kind: str) -> CheckResult:
    return CheckResult.from_json(engine.events[kind]["check"])
