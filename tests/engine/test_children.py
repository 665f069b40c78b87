import asyncio

import pytest
from support.runs import in_state

from perdure import (
    Conflict,
    Engine,
    Rejected,
    Retry,
    RunCancelled,
    RunFailed,
    context,
    effect,
    flow,
    scope,
    start,
    wait,
)


@effect(retry=Retry(1))
async def act(name: str) -> None:
    context().resources.append(name)


@act.undo
async def take_back(name: str) -> None:
    context().resources.append(f"undo {name}")


@flow
async def child(name: str) -> str:
    await act(name)
    word = await wait.signal("word", str, within=None)
    if word == "no":
        raise Rejected(f"{name} refuses")
    return f"{name} {word}"


async def test_a_child_is_awaited_like_a_task_and_its_effects_are_final(db):
    @flow
    async def parent() -> None:
        children = [await start(child(name), id=name) for name in "ab"]
        await children[0].signal("word", "yes")
        children[1].signal("word", "no")
        raise Rejected(repr(await asyncio.gather(*children, return_exceptions=True)))

    log = []
    async with Engine(db, resources=log) as engine:
        with pytest.raises(RunFailed, match=r"\['a yes', Rejected\('b refuses'\)\]"):
            await engine.run(parent())
        assert await (await engine.get("a")).result() == "a yes"
    assert sorted(log) == ["a", "b", "undo b"]


async def test_a_scope_cancels_and_joins_its_children_but_not_detached_ones(db):
    @flow
    async def parent() -> None:
        async with scope():
            await start(child("kept"), id="kept", detached=True)
            await start(child("owned"), id="owned")
            await wait.signal("leave", within=None)
        await act("after")

    log = []
    async with Engine(db, resources=log) as engine:
        run = await engine.start(parent())
        await in_state(run, "waiting")
        await in_state(await engine.get("owned"), "waiting")
        await run.signal("leave")
        await run.result()
        assert log[-2:] == ["undo owned", "after"]
        kept = await engine.get("kept")
        await kept.signal("word", "on")
        assert await kept.result() == "kept on"


@flow
async def waiter(detached: bool) -> str:
    return await (await start(child("c"), id="c", detached=detached))


@pytest.mark.parametrize(("detached", "state"), [(False, "cancelled"), (True, "waiting")])
async def test_cancelling_the_parent_across_a_restart(db, detached, state):
    async with Engine(db, resources=[]) as engine:
        await in_state(await engine.start(waiter(detached), id="p"), "waiting")
    async with Engine(db, [waiter], resources=[]) as engine:
        run = await engine.get("p")
        await run.cancel()
        with pytest.raises(RunCancelled):
            await run.result()
        await in_state(await engine.get("c"), state)


async def test_a_child_that_an_operator_cancels_fails_its_parent(db):
    async with Engine(db, resources=[]) as engine:
        run = await engine.start(waiter(False))
        await in_state(run, "waiting")
        await (await engine.get("c")).cancel("not wanted")
        with pytest.raises(RunFailed, match="not wanted") as failure:
            await run.result()
    assert isinstance(failure.value.cause, RunCancelled)


@pytest.mark.parametrize("name", ["c", "other"])
async def test_an_id_that_exists_is_joined_only_with_the_same_input(db, name):
    log = []
    async with Engine(db, resources=log) as engine:
        await engine.run(child(name), id="c", signal=("word", "earlier"))
        run = await engine.start(waiter(False))
        if name == "c":
            assert await run.result() == "c earlier"
        else:
            with pytest.raises(RunFailed) as failure:
                await run.result()
            assert isinstance(failure.value.cause, Conflict)
    assert log == [name]


async def test_children_of_a_restarted_id_are_new(db):
    @flow
    async def leaf(n: int) -> int:
        await act(str(n))
        return n

    @flow
    async def parent() -> int:
        return sum(await asyncio.gather(*[await start(leaf(n)) for n in range(50)]))

    log = []
    async with Engine(db, resources=log) as engine:
        for _ in range(2):
            assert await engine.run(parent(), id="p", if_finished="new") == sum(range(50))
    assert len(log) == 100
