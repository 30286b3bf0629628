"""/ws/live.

`?after=SEQ` asks for the frames since that one, `?occupancy=NAME` for only that subject's
occupancy, and `?changes` for a frame at each change that a user makes.
"""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import parse_qs

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.db import Error as DatabaseError

from kvdash.live.callers import Credentials, callers
from kvdash.live.database import query
from kvdash.live.hub import hub
from kvdash.live.outbox import FellBehind, Outbox
from kvdash.live.snapshot import greeting

ACCESS_ENDED = 1008
TRY_AGAIN = 1013

logger = logging.getLogger(__name__)


class LiveConsumer(AsyncWebsocketConsumer):
    # The hub holds the process's one subscription, which spares each socket a round trip.
    channel_layer_alias = ""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with ExitStack() as self._on_leaving:
            await super().__call__(scope, receive, send)

    async def connect(self) -> None:
        try:
            admission = await callers.admit(Credentials.from_scope(self.scope))
        except DatabaseError:
            admission = None
        if admission is None or not _is_from_our_pages(self.scope):
            await self.close()
            return
        options = parse_qs(self.scope["query_string"].decode("latin-1"), keep_blank_values=True)
        occupancy_of = frozenset(options["occupancy"]) if "occupancy" in options else None
        outbox = Outbox(occupancy_of, with_changes="changes" in options)
        writer = asyncio.create_task(self._write(outbox, _after_seq(options)))
        hub.outboxes.add(outbox)
        admission.on_withdrawal.add(outbox.shut)
        self._on_leaving.callback(writer.cancel)
        self._on_leaving.callback(hub.outboxes.discard, outbox)
        self._on_leaving.callback(admission.on_withdrawal.discard, outbox.shut)

    async def _write(self, outbox: Outbox, after_seq: int | None) -> None:
        # The server raises either of these for a socket that has just closed.
        with suppress(OSError, RuntimeError):
            await self.accept()
            try:
                outbox.put_greeting(*await query(greeting, after_seq))
                while (text := await outbox.take()) is not None:
                    await self.base_send({"type": "websocket.send", "text": text})
            except (FellBehind, DatabaseError) as error:
                logger.warning("A websocket is told to come back: %r", error)
                await self.close(TRY_AGAIN, "Connect again with ?after= and the last seq that you got.")
            else:
                await self.close(ACCESS_ENDED, "The token or the session has ended.")


def _after_seq(options: Mapping[str, list[str]]) -> int | None:
    after = options.get("after", [""])[-1]
    return int(after) if after.isdecimal() and len(after) < 19 else None


def _is_from_our_pages(scope: Mapping[str, Any]) -> bool:
    """Browsers send cookies with any site's websocket, and name the site. Other clients do not."""
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    host = headers.get(b"host", "")
    return headers.get(b"origin") in (None, f"http://{host}", f"https://{host}", *settings.CSRF_TRUSTED_ORIGINS)
