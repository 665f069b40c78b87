"""Gathering messages that come in bursts."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from perdure import flow


async def _burst(
    receive: Callable[[], Awaitable[Any]],
    keep: Callable[[Any], bool],
    quiet: timedelta,
    max_age: timedelta | None,
) -> None:
    """`keep` takes each message, and says whether there is room for another."""
    has_room = keep(await receive())
    began = datetime.now(UTC)
    while has_room:
        pause = quiet if max_age is None else min(quiet, began + max_age - datetime.now(UTC))
        if pause <= timedelta(0):
            return
        limit = asyncio.timeout(pause.total_seconds())
        try:
            async with limit:
                has_room = keep(await receive())
        except TimeoutError:
            if limit.expired():
                return
            raise


@flow(name="std.batch")
async def batch(
    receive: Callable[[], Awaitable[Any]],
    *,
    quiet: timedelta,
    max_size: int = 1000,
    max_age: timedelta | None = None,
) -> list[Any]:
    """Wait for a message, then gather more until they go quiet, are enough, or grow old."""
    items: list[Any] = []

    def keep(item: Any) -> bool:
        items.append(item)
        return len(items) < max_size

    await _burst(receive, keep, quiet, max_age)
    return items


@flow(name="std.debounce")
async def debounce(
    receive: Callable[[], Awaitable[Any]], *, quiet: timedelta, max_age: timedelta | None = None
) -> Any:
    """Wait for a message, and return the last one before they go quiet or the first grows old."""
    latest = None

    def keep(item: Any) -> bool:
        nonlocal latest
        latest = item
        return True

    await _burst(receive, keep, quiet, max_age)
    return latest
