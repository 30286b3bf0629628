"""Reaching the database from the server's loop."""

from collections.abc import Callable
from typing import Any, TypeVar

from channels.db import database_sync_to_async

Result = TypeVar("Result")


async def query(function: Callable[..., Result], *arguments: Any) -> Result:
    """On any thread of the pool: Channels' default of one thread would let a slow query hold up all the others."""
    return await database_sync_to_async(function, thread_sensitive=False)(*arguments)
