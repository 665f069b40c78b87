"""How a `runs` verb chooses its Runs and gets hold of them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from perdure.client import AsyncClient
    from perdure.run import Run

T = TypeVar("T")

State = Annotated[
    str | None, typer.Option("--state", metavar="STATE", help="Only Runs in this state.")
]
FlowName = Annotated[
    str | None, typer.Option("--flow", metavar="NAME", help="Only Runs of this flow.")
]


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
