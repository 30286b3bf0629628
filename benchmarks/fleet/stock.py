"""What Channels' tutorial builds: a consumer for each socket, all in one group."""

import os

from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings


def layer_options(redis_url: str) -> dict[str, object]:
    return {"hosts": [{"address": redis_url, "socket_timeout": 15, "max_connections": 2000}]}


class Consumer(AsyncJsonWebsocketConsumer):
    groups = ["stock"]

    async def occupancy(self, frame: dict[str, object]) -> None:
        await self.send_json(frame)


def application() -> object:
    layer = {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": layer_options(os.environ["REDIS_URL"])}
    settings.configure(CHANNEL_LAYERS={"default": layer})
    return Consumer.as_asgi()
