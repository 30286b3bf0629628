"""What one client has yet to be sent. Its size is bounded, however slowly the client reads."""

import asyncio
from collections import deque
from collections.abc import Iterable

MAX_UNSENT_FRAMES = 2000


class FellBehind(Exception):
    """The client left too many frames unread. It gets them by connecting again."""


class Outbox:
    def __init__(self, occupancy_of: frozenset[str] | None = None, with_changes: bool = False) -> None:
        self._occupancy_of = occupancy_of
        self._with_changes = with_changes
        self._ordered: deque[tuple[int, str]] = deque()
        self._latest: dict[str, str] = {}
        self._filled = asyncio.Event()
        self._fell_behind = False
        self._is_shut = False

    def wants(self, frame_type: str, name: str) -> bool:
        if frame_type == "occupancy":
            return self._occupancy_of is None or name in self._occupancy_of
        return frame_type != "change" or self._with_changes

    def put(self, seq: int, text: str) -> None:
        if len(self._ordered) < MAX_UNSENT_FRAMES:
            self._ordered.append((seq, text))
        else:
            self._fell_behind = True
        self._filled.set()

    def put_latest(self, key: str, text: str) -> None:
        self._latest[key] = text
        self._filled.set()

    def put_greeting(self, covered_seq: int, texts: Iterable[str]) -> None:
        """Put the greeting first, and drop the frames that came meanwhile and that it covers."""
        later = [(seq, text) for seq, text in self._ordered if seq > covered_seq]
        self._ordered = deque([*((covered_seq, text) for text in texts), *later])

    def shut(self) -> None:
        self._is_shut = True
        self._filled.set()

    async def take(self) -> str | None:
        """The next frame, or None once the outbox is shut."""
        while not (self._ordered or self._latest or self._is_shut):
            self._filled.clear()
            await self._filled.wait()
        if self._is_shut:
            return None
        if self._fell_behind:
            raise FellBehind
        if self._ordered:
            return self._ordered.popleft()[1]
        return self._latest.pop(next(iter(self._latest)))
