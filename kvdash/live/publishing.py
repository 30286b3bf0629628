"""Two kinds of frame: those that a client must not miss, and those where only the latest counts."""

import json
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import transaction

from kvdash.live import bus

Frame = dict[str, Any]


def publish(frame: Frame) -> None:
    """On commit, number the frame, keep it for clients that are away, and stream it."""
    # Django logs a robust hook's failure under the hook's name,
    # and fails in turn if it is a nameless `partial`.
    transaction.on_commit(lambda: _store_and_send(frame), robust=True)


def publish_latest(frame: Frame, key: object = None) -> None:
    """Stream a frame that replaces any unsent one of its type and key (by default, its name)."""
    kind, name = frame["type"], frame["name"]
    bus.send({"type": kind, "name": name, "key": f"{kind}:{key or name}", "text": serialise(frame)})


def serialise(frame: Frame) -> str:
    return json.dumps(frame, cls=DjangoJSONEncoder, separators=(",", ":"))


def _store_and_send(frame: Frame) -> None:
    # Django imports this package before any model may be defined.
    from kvdash.live.models import StoredFrame

    stored = StoredFrame.objects.create(frame=frame)
    bus.send(stored.message)
