"""Messages from anywhere to every web process, by the channel layer. Delivery is not promised."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from functools import cache
from typing import Any

from channels.exceptions import ChannelFull
from channels.layers import get_channel_layer
from redis import RedisError

Message = dict[str, Any]

GROUP = "live"
SEND_TIMEOUT_S = 2

logger = logging.getLogger(__name__)
_server_loop: asyncio.AbstractEventLoop | None = None


def send(message: Message) -> None:
    """Returns at once. The in-memory layer is not thread-safe, so a server sends on its loop."""
    loop = _server_loop or _background_loop()
    asyncio.run_coroutine_threadsafe(_send(message), loop)


async def messages() -> AsyncIterator[Message]:
    """What is sent from now on. A web process subscribes once, however many sockets it holds."""
    global _server_loop
    _server_loop = asyncio.get_running_loop()
    layer = get_channel_layer()
    try:
        channel = await layer.new_channel()
        await layer.group_add(GROUP, channel)
        while True:
            yield await layer.receive(channel)
    finally:
        _server_loop = None


async def _send(message: Message) -> None:
    try:
        async with asyncio.timeout(SEND_TIMEOUT_S):
            await get_channel_layer().group_send(GROUP, message)
    except (RedisError, OSError, ChannelFull) as error:
        logger.debug("A live message was dropped: %s", error)


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="live-bus", daemon=True).start()
    return loop
