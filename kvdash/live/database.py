"""Reaching the database from the server's loop."""

from collections.abc import Callable
from typing import Any, TypeVar

from channels.db import database_sync_to_async

Result = TypeVar("Result")


async def query(function: Callable[..., Result], *arguments: Any) -> Result:
    """On any thread of the pool: on Channels' default of one, a slow query holds up the rest."""
    return await database_sync_to_async(function, thread_sensitive=False)(*arguments)
