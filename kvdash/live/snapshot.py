"""What a client is told when it connects: the present state, and the frames that it missed."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from kvdash.live.models import StoredFrame
from kvdash.live.publishing import serialise

MAX_MISSED_FRAMES = 1000

Part = Callable[[], Any]
_parts: dict[str, Part] = {}


def snapshot_part(key: str) -> Callable[[Part], Part]:
    """Register a function whose result is sent under `key` in each snapshot."""

    def register(part: Part) -> Part:
        _parts[key] = part
        return part

    return register


def greeting(after_seq: int | None) -> tuple[int, list[str]]:
    """The last frame number covered, and the frames: the snapshot, then those after `after_seq`."""
    seq = StoredFrame.last_seq()
    first_missed = seq if after_seq is None else after_seq
    oldest_kept = seq - MAX_MISSED_FRAMES
    missed = StoredFrame.objects.filter(seq__gt=max(first_missed, oldest_kept), seq__lte=seq)
    snapshot = _snapshot(seq, first_missed < oldest_kept, int(time.monotonic()))
    return seq, [snapshot, *(frame.text for frame in (missed if first_missed < seq else ()))]


@lru_cache(maxsize=2)
def _snapshot(seq: int, has_gap: bool, second: int) -> str:
    """After a restart all pages come back at once, and share one snapshot until a change."""
    head = {"type": "snapshot", "name": "kvdash", "seq": seq, "gap": has_gap}
    return serialise(head | {key: part() for key, part in _parts.items()})
