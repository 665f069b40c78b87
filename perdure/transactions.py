"""One transaction on a store, for code that has no client and no event loop."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import Literal, TypeVar

from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store

T = TypeVar("T")


def transact(
    location: str | os.PathLike[str],
    action: Callable[[Database], T],
    mode: Literal["read", "write", "create"] = "read",
) -> T:
    """`create` is a write that may make the store."""

    async def once() -> T:
        store = Store(location, create=mode == "create")
        try:
            return await (store.read(action) if mode == "read" else store.write(action))
        finally:
            await store.close()

    return asyncio.run(once())


def has_store(location: str) -> bool:
    return "://" in location or os.path.exists(location)
