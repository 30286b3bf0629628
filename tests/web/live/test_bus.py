import asyncio
import time
from contextlib import aclosing
from types import SimpleNamespace

import redis
from channels.layers import get_channel_layer

from kvdash.live import bus
from support.services import redis_server


def test_a_subscriber_still_hears_after_a_quiet_week_and_after_a_long_sleep(monkeypatch):
    clock = SimpleNamespace(now_s=time.time())
    monkeypatch.setattr("channels.layers.time", SimpleNamespace(time=lambda: clock.now_s))

    async def listen():
        layer = get_channel_layer()
        async with aclosing(bus.messages()) as messages, asyncio.timeout(30):
            first = asyncio.ensure_future(anext(messages))
            await asyncio.sleep(0)
            for number in range(3):
                clock.now_s += 7 * 24 * 3600
                await layer.group_send(bus.GROUP, {"type": "test", "number": number})
            heard = [await first, await anext(messages), await anext(messages)]
        await layer.flush()
        return [message["number"] for message in heard]

    assert asyncio.run(listen()) == [0, 1, 2]


def test_a_subscriber_hears_again_after_redis_dropped_its_connection(settings):
    async def hear(messages, number):
        async def repeat():
            while True:
                bus.send({"type": "test", "number": number})
                await asyncio.sleep(0.05)

        sending = asyncio.create_task(repeat())
        async for message in messages:
            if message["number"] == number:
                break
        sending.cancel()

    async def listen(url):
        async with aclosing(bus.messages()) as messages, asyncio.timeout(60):
            await hear(messages, 1)
            assert redis.Redis.from_url(url).client_kill_filter(_type="pubsub") == 1
            await hear(messages, 2)
        await get_channel_layer().flush()

    with redis_server() as url:
        backend = "channels_redis.pubsub.RedisPubSubChannelLayer"
        settings.CHANNEL_LAYERS = {"default": {"BACKEND": backend, "CONFIG": {"hosts": [url]}}}
        asyncio.run(listen(url))
