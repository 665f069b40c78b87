"""A map with bounded parallelism."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from perdure import flow


@flow(name="std.parallel_map")
async def parallel_map(
    function: Callable[[Any], Awaitable[Any]], items: Collection[Any], *, limit: int = 10
) -> list[Any]:
    """`function` of each item, in order, with at most `limit` under way.

    The first error cancels the rest, and their effects are undone. A step's failure that nothing
    would catch suspends the Run, as it does anywhere.
    """
    if limit < 1:
        raise ValueError("limit must be 1 or more")
    results: list[Any] = [None] * len(items)
    remaining = enumerate(list(items))

    async def lane() -> None:
        for index, item in remaining:
            results[index] = await function(item)

    await asyncio.gather(*[lane() for _ in range(min(limit, len(items)))])
    return results
