import asyncio
import time
from contextlib import aclosing
from types import SimpleNamespace

from channels.layers import get_channel_layer

from kvdash.live import bus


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
