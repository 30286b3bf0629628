"""What a client is told when it connects: the present state, and the frames that it missed."""

from collections.abc import Callable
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
    """The last frame number that the greeting covers, and its frames: the snapshot, then those after `after_seq`."""
    seq = StoredFrame.last_seq()
    first_missed = seq if after_seq is None else after_seq
    oldest_kept = seq - MAX_MISSED_FRAMES
    missed = StoredFrame.objects.filter(seq__gt=max(first_missed, oldest_kept), seq__lte=seq)
    snapshot = {"type": "snapshot", "name": "kvdash", "seq": seq, "gap": first_missed < oldest_kept}
    snapshot |= {key: part() for key, part in _parts.items()}
    return seq, [serialise(snapshot), *(frame.text for frame in missed)]
