"""Polling with back-off and a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from perdure import flow


@flow(name="std.poll")
async def poll(
    check: Callable[[], Awaitable[Any]],
    until: Callable[[Any], object] = bool,
    *,
    within: timedelta,
    every: timedelta = timedelta(seconds=1),
    longest_pause: timedelta = timedelta(minutes=5),
) -> Any:
    """The first result of `check` for which `until` holds. The pause doubles after each try.

    The last try is at the deadline. If that fails too, it raises `TimeoutError`.
    """
    if every <= timedelta(0):
        raise ValueError("every must be above zero")
    deadline, pause = datetime.now(UTC) + within, every
    while not until(result := await check()):
        left = deadline - datetime.now(UTC)
        if left <= timedelta(0):
            raise TimeoutError(f"still not done after {within}")
        await asyncio.sleep(min(pause, left).total_seconds())
        pause = min(pause * 2, max(longest_pause, every))
    return result
