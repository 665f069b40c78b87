"""A reservation lapses at its deadline, unless it is confirmed. A signal can move the deadline."""

import asyncio
from datetime import UTC, datetime, timedelta

from perdure import flow, wait


@flow
async def reservation(hold: timedelta) -> str:
    deadline = datetime.now(UTC) + hold
    confirmed = asyncio.create_task(wait.signal("confirm", within=None))
    while (left := deadline - datetime.now(UTC)) > timedelta(0):
        moved = asyncio.create_task(wait.signal("move", datetime, within=None))
        await asyncio.wait(
            [confirmed, moved], timeout=left.total_seconds(), return_when=asyncio.FIRST_COMPLETED
        )
        if confirmed.done():
            return "confirmed"
        if moved.done():
            deadline = moved.result()
        else:
            moved.cancel()
    return f"lapsed at {deadline:%Y-%m-%d %H:%M}"
