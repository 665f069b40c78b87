"""Flows that stop at each kind of site, and the command that stores them there.

    python tests/stored/parked.py tests/stored/NAME.sqlite.gz

Add a store whenever a stored format changes, and never rewrite one from a release.
"""

import asyncio
import enum
import gzip
import itertools
import os
import re
import sys
import tempfile
import types
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from perdure import (
    NotApplied,
    Rejected,
    Retry,
    component,
    context,
    effect,
    flow,
    scope,
    start,
    wait,
)
from perdure.testing import TestEngine

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


class Size(enum.Enum):
    LARGE = "large"


class Item(BaseModel):
    size: Size
    price: Decimal


@dataclass
class Basket:
    items: list[Item]


@component(retry=Retry(2, backoff=DAY, max_delay=DAY))
async def fetch(name: str) -> str:
    return name


@effect(retry=Retry(2, backoff=DAY, max_delay=DAY))
async def act(name: str) -> str:
    context().resources.append(name)
    return name


@act.undo
async def take_back(name: str) -> None:
    context().resources.append(f"undo {name}")


@effect(retry=Retry(1), release="explicit", irreversible=True)
async def launch() -> str:
    return "launched"


async def go() -> int:
    return await wait.signal("go", int, within=30 * DAY)


@flow
async def values() -> list:
    basket = Basket([Item(size=Size.LARGE, price=Decimal("1.10"))])
    alias, groups, count = basket.items, defaultdict(list), 0

    def tick():
        nonlocal count
        count += 1
        return count

    lazy = ((tick(), a + b) for a, b in itertools.product("ab", "c"))
    first, found, later = next(lazy), re.search("b+", "abbc"), fetch("later")
    for key, item in {"x": 2**70, "y": {3, 1}}.items():
        groups[key].append(item)
        if key == "x":
            alias.append(Item(size=Size.LARGE, price=await go()))
    return [basket, dict(groups), first, list(lazy), found.span(), await later]


@flow
async def handling() -> list:
    log = []
    try:
        try:
            raise KeyError("kept")
        finally:
            log.append(await go())
    except KeyError as error:
        await asyncio.sleep(DAY.total_seconds())
        return [*log, repr(error)]


@flow
async def tasks() -> list:
    queue, lock, seen = asyncio.Queue(), asyncio.Lock(), []

    async def consume():
        async with lock:
            seen.append(await queue.get())

    async with asyncio.timeout(9_000_000), asyncio.TaskGroup() as group:
        group.create_task(wait.until(lambda: len(seen) == 2, within=None))
        both = asyncio.gather(consume(), consume())
        queue.put_nowait(await go())
        await queue.put(2)
        await both
    return seen


@flow
async def sleeping() -> str:
    await asyncio.sleep(DAY.total_seconds())
    return "woke"


@flow
async def parent() -> str:
    return await (await start(sleeping()))


@flow
async def scoped() -> str:
    try:
        async with scope():
            await act("kept in a scope")
            act.stage("never sent")
            raise Rejected(str(await go()))
    except Rejected as refusal:
        return f"refused {refusal}"


@flow
async def acting(name: str) -> str:
    return await act(name)


@flow
async def held() -> str:
    return await launch()


async def park(path: Path) -> None:
    async with TestEngine(path, now=NOW, resources=[], actor="test") as engine:
        for each in (values, handling, tasks, sleeping, parent, scoped, held):
            await engine.parked(await engine.start(each(), id=each.name))
        engine.fail(act, NotApplied("down"))
        await engine.start(acting("backing off"), id="backing off")
        await engine.advance(1)
        engine.lose_reply(act)
        await engine.parked(await engine.start(acting("unknown"), id="unknown"))
        await engine.run(acting("finished"), id="finished")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    # Imported again by a relative name, so that the store holds no path of this checkout.
    os.chdir(Path(__file__).parent)
    module = sys.modules["parked"] = types.ModuleType("parked")
    exec(compile(Path("parked.py").read_bytes(), "parked.py", "exec"), vars(module))
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(module.park(Path(folder, "store")))
        target.write_bytes(gzip.compress(Path(folder, "store").read_bytes(), mtime=0))
