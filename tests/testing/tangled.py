"""Flows that use every kind of effect, with tasks, scopes and children. No step here ever runs."""

import asyncio
from datetime import timedelta

from perdure import NoRetry, Rejected, Retry, component, effect, flow, scope, start, wait


@component(retry=Retry(2))
def look(item: int) -> bool:
    raise NotImplementedError


@effect(retry=Retry(3))
def pay(item: int) -> str:
    raise NotImplementedError


@effect(retry=Retry(3), idempotent=True, timeout=5)
def reserve(item: int) -> str:
    raise NotImplementedError


@effect(retry=NoRetry("nobody can be asked"), settle=60)
def book(item: int) -> str:
    raise NotImplementedError


@effect(retry=Retry(2, or_compensate=True), release="explicit")
def grant(item: int) -> None:
    raise NotImplementedError


@effect(retry=Retry(3), idempotent=True)
def notify(item: int) -> None:
    raise NotImplementedError


@effect(retry=NoRetry("a second launch is a second rocket"), irreversible=True)
def launch(item: int) -> str:
    raise NotImplementedError


@pay.reconcile
@grant.reconcile
def ask(item):
    raise NotImplementedError


@pay.undo
@reserve.undo
@book.undo
@grant.undo
def take_back(item):
    raise NotImplementedError


@flow
async def concurrent(item: int) -> list[str]:
    first = await asyncio.gather(pay(item), reserve(item), book(item))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(pay(n)) for n in range(2)]
    try:
        async with asyncio.timeout(20):
            await reserve(item + 1)
            await wait.signal("go", bool, within=None)
    except TimeoutError:
        await look(item)
    return [*first, *(task.result() for task in tasks)]


@flow
async def scoped(item: int) -> str:
    await reserve(item)
    try:
        async with scope():
            await pay(item)
            notify.stage(item)
            if not await look(item):
                raise Rejected("not this one")
    except Rejected:
        await grant(item)
    async with scope(final=True):
        await book(item)
    try:
        await launch(item)
    finally:
        await look(item)
    return "launched"


@scoped.compensated
def apologise(item: int, reason: str) -> None:
    raise NotImplementedError


@flow
async def part(item: int) -> str:
    paid = await pay(item)
    asked = await wait.request("confirm", bool, within=timedelta(hours=1))
    asked.reply(paid)
    if not asked.value:
        raise Rejected("not confirmed")
    return paid


@flow
async def family(item: int) -> list[str]:
    await reserve(item)
    children = [await start(part(n)) for n in range(2)]
    await start(part(item), detached=True)
    return [await child for child in children]


@flow
async def staged(item: int) -> None:
    async with scope(speculative=True):
        book.stage(item)
        pay.stage(item)
    reserve.stage(item)
    await look(item)


@flow
async def racing(item: int) -> str:
    child = await start(part(item))
    await asyncio.shield(pay(item))
    tasks = [asyncio.create_task(call) for call in (book(1), pay(2), reserve(3))]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    try:
        await asyncio.wait_for(pay.options(timeout=1)(item), 0.03)
        await asyncio.wait_for(child, 30)
    except TimeoutError:
        await asyncio.gather(grant(item), book(item), return_exceptions=True)
    return await done.pop()
