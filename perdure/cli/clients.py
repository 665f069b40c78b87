"""How a verb gets hold of a client or of a Run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.run import Run

T = TypeVar("T")


def with_client(db: str, use: Callable[[AsyncClient], Awaitable[T]]) -> T:
    import asyncio

    from perdure.client import AsyncClient

    async def connected() -> T:
        async with AsyncClient(db, create=False) as client:
            return await use(client)

    return asyncio.run(connected())


def with_run(db: str, id: str, use: Callable[[Run[Any]], Awaitable[T]]) -> T:
    async def found(client: AsyncClient) -> T:
        return await use(await client.get(id))

    return with_client(db, found)
