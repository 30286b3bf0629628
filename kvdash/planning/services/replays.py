"""A replay is checked whole before it is stored, and then waits in the database for any worker.

Replay needs numpy, so its modules are imported on first use and a server starts without them.
"""

import logging
from collections.abc import Iterable
from contextlib import closing
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from kvdash.accounts.roles import Caller
from kvdash.accounts.services.activity import record
from kvdash.planning.models import Replay, StoredTrace
from kvdash.planning.services.checks import model_label
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import storable
from kvdash_inference.errors import InputError
from kvdash_inference.replay.request import ReplayRequest

logger = logging.getLogger(__name__)

MAX_RUNNING = 2
MAX_QUEUED = 20
ABANDONED_AFTER = timedelta(minutes=1)

_LONGEST_NAME = 200


def add_replay(caller: Caller, request: ReplayRequest, name: str, chunks: Iterable[bytes]) -> Replay:
    from kvdash_inference.replay.packing import unpack_lengths
    from kvdash_inference.replay.reading.process import read_packed
    from kvdash_inference.replay.setup import set_up

    _require_room()
    packed = read_packed(chunks)
    set_up(request, unpack_lengths(packed), StoredLookup())
    printable_name = "".join(filter(str.isprintable, name))[:_LONGEST_NAME]
    with transaction.atomic():
        return _queue(caller, request, printable_name or "trace", StoredTrace.objects.create(packed=packed))


def replay_again(caller: Caller, request: ReplayRequest, earlier: Replay) -> Replay:
    """The same trace on another set-up."""
    from kvdash_inference.replay.packing import unpack_lengths
    from kvdash_inference.replay.setup import set_up

    _require_room()
    set_up(request, unpack_lengths(earlier.trace.packed), StoredLookup())
    return _queue(caller, request, earlier.name, earlier.trace)


@transaction.atomic
def delete_replay(caller: Caller, replay: Replay) -> None:
    """One that is running stops when it next reports its progress."""
    record(caller, "deleted", replay)
    replay.delete()
    StoredTrace.objects.filter(pk=replay.trace_id, replays=None).only("pk").delete()


def run_waiting() -> None:
    """Safe at any time, from any number of workers. A replay whose worker died starts over."""
    while replay := _claim():
        try:
            _run(replay)
        except InputError as error:
            _report(replay, state=Replay.State.FAILED, error=str(error))
        except Exception as error:
            logger.exception("The replay of %s failed.", replay)
            _report(replay, state=Replay.State.FAILED, error=f"The replay failed: {error}.")


def _require_room() -> None:
    if Replay.objects.filter(state=Replay.State.QUEUED).count() >= MAX_QUEUED:
        message = f"{MAX_QUEUED} replays are waiting already. Let some finish, or delete them."
        raise InputError(message)


@transaction.atomic
def _queue(caller: Caller, request: ReplayRequest, name: str, trace: StoredTrace) -> Replay:
    replay = Replay.objects.create(
        trace=trace, name=name, setup=_label(request), request=storable(request.to_json()), created_by=caller.name
    )
    record(caller, "started", replay, replay.setup)
    return replay


def _label(request: ReplayRequest) -> str:
    check, host_gib = request.check, request.settings.kv_offloading_size
    parts = (
        check and f"{model_label(check)} on {check.hardware.count} × {check.hardware.gpu}",
        check and check.engine and check.sized_engine.label(check.engine_version),
        request.device_blocks and f"{request.device_blocks:,} device blocks",
        request.host_blocks and f"{request.host_blocks:,} host blocks",
        host_gib and f"{host_gib:,g} GiB of host tier",
        request.serial and "serial",
    )
    return ", ".join(str(part) for part in parts if part)


def _claim() -> Replay | None:
    running = Q(state=Replay.State.RUNNING)
    alive = Q(heard_at__gte=timezone.now() - ABANDONED_AFTER)
    waiting = Replay.objects.filter(Q(state=Replay.State.QUEUED) | (running & ~alive))
    while (replay := waiting.order_by("id").first()) and Replay.objects.filter(running & alive).count() < MAX_RUNNING:
        if waiting.filter(pk=replay.pk).update(state=Replay.State.RUNNING, progress=0, heard_at=timezone.now()):
            return replay
    return None


def _run(replay: Replay) -> None:
    from kvdash_inference.replay.packing import unpack_lengths
    from kvdash_inference.replay.process import replay_apart
    from kvdash_inference.replay.setup import set_up

    request, packed = ReplayRequest.from_json(replay.request), replay.trace.packed
    setup = set_up(request, unpack_lengths(packed), StoredLookup())
    with closing(replay_apart(packed, request, setup)) as messages:
        for message in messages:
            if not isinstance(message, float):
                _report(
                    replay, state=Replay.State.DONE, progress=1, hit_rate=message.hit_rate, report=message.to_json()
                )
            elif not _report(replay, progress=message):
                return


def _report(replay: Replay, **changes: Any) -> bool:
    """False if the replay has been deleted."""
    return bool(Replay.objects.filter(pk=replay.pk).update(heard_at=timezone.now(), **changes))
