"""One subscription a web process, fanned out to its sockets. Only the publisher serialises."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable

from django.db import Error as DatabaseError
from redis import RedisError

from kvdash.live import bus
from kvdash.live.bus import Message
from kvdash.live.database import query
from kvdash.live.models import StoredFrame
from kvdash.live.outbox import Outbox
from kvdash.live.snapshot import MAX_MISSED_FRAMES

CATCH_UP_EVERY_S = 1
RESUBSCRIBE_AFTER_S = 1

logger = logging.getLogger(__name__)


class Hub:
    def __init__(self) -> None:
        self.outboxes: set[Outbox] = set()
        self._listeners: defaultdict[str, list[Callable[[Message], None]]] = defaultdict(list)
        # Every stored frame up to `_settled_seq` has been delivered,
        # and of the later ones those in `_delivered`.
        self._settled_seq = 0
        self._delivered: set[int] = set()

    def listen(self, message_type: str, listener: Callable[[Message], None]) -> None:
        """Have a function called, on the server's loop, with each message of a type."""
        self._listeners[message_type].append(listener)

    async def run(self) -> None:
        await asyncio.gather(self._relay(), self._catch_up())

    def deliver(self, message: Message) -> None:
        if "seq" in message:
            self._deliver_stored(message["seq"], message["text"])
        elif "key" in message:
            self._deliver_latest(message)
        for listener in self._listeners[message["type"]]:
            listener(message)

    def _deliver_stored(self, seq: int, text: str) -> None:
        if seq <= self._settled_seq or seq in self._delivered:
            return
        self._delivered.add(seq)
        for outbox in self.outboxes:
            outbox.put(seq, text)

    def _deliver_latest(self, message: Message) -> None:
        kind, name, key, text = message["type"], message["name"], message["key"], message["text"]
        for outbox in self.outboxes:
            if outbox.wants(kind, name):
                outbox.put_latest(key, text)

    async def _relay(self) -> None:
        while True:
            try:
                async for message in bus.messages():
                    self.deliver(message)
            except (RedisError, OSError) as error:
                logger.warning("The channel layer cannot be reached: %s", error)
                await asyncio.sleep(RESUBSCRIBE_AFTER_S)

    async def _catch_up(self) -> None:
        """Deliver the stored frames that the channel layer lost, as while Redis restarts."""
        seen_seq = None
        while True:
            try:
                seen_seq = await self._catch_up_once(seen_seq)
            except DatabaseError as error:
                logger.debug("Stored frames cannot be read: %s", error)
            await asyncio.sleep(CATCH_UP_EVERY_S)

    async def _catch_up_once(self, seen_seq: int | None) -> int:
        if seen_seq is None:
            last_seq = await query(StoredFrame.last_seq)
            self._settled_seq = min([last_seq, *(seq - 1 for seq in self._delivered)])
            return self._settled_seq
        unseen = StoredFrame.objects.filter(seq__gt=self._settled_seq)[: 10 * MAX_MISSED_FRAMES]
        frames: list[StoredFrame] = await query(list, unseen)
        for frame in frames:
            if frame.seq not in self._delivered:
                self.deliver(frame.message)
        # Numbers may commit out of order, so each counts as settled only after two rounds.
        self._settled_seq = seen_seq
        self._delivered = {seq for seq in self._delivered if seq > seen_seq}
        return frames[-1].seq if frames else seen_seq


hub = Hub()
