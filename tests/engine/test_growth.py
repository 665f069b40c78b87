"""Work that once grew faster than its size, and identities that were once confused."""

import asyncio
from dataclasses import dataclass

import pytest
from support.runs import in_state

from perdure import Conflict, Engine, RunFailed, flow, start, wait
from perdure.testing import TestEngine
from perdure_runtime.machine.library import waits
from perdure_runtime.store import runs, work
from perdure_runtime.worker.watchdog import Watchdog


def counting(monkeypatch, module, name):
    results, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: results.append(real(*args)) or results[-1])
    return results


async def stored(engine, run):
    return await engine._store.read(lambda db: runs.continuation(db, run._key))


async def test_a_large_run_that_parks_often_keeps_a_short_tail(db, monkeypatch):
    @flow
    async def heavy() -> None:
        state = list(range(20_000))
        while True:
            state[0] = await wait.signal("n", int, within=None)

    # By this stopwatch each message costs a millisecond, and nothing else costs anything.
    taken = counting(monkeypatch, waits, "deliver")
    monkeypatch.setattr(Watchdog, "stopwatch", staticmethod(lambda: len(taken) / 1000))
    async with Engine(db) as engine:
        run = await engine.start(heavy(), signal=("n", 0))
        for n in range(40):
            await run.signal("n", n)
            await in_state(run, "waiting")
        assert len((await stored(engine, run)).tail) < 20


@flow
async def many_waiters(count: int) -> list[int]:
    return await asyncio.gather(*(wait.signal("n", int, within=None) for _ in range(count)))


async def test_a_message_wakes_one_waiter_and_a_burst_is_read_once(db, monkeypatch):
    looks = counting(monkeypatch, waits, "take")
    mail = counting(monkeypatch, work, "collect_mail")
    async with Engine(db) as engine:
        run = await engine.start(many_waiters(100))
        await asyncio.gather(*(run.signal("n", n) for n in range(100)))
        assert await run.result() == list(range(100))
    assert len(looks) <= 400 and sum(len(each.letters) for each in mail) <= 200


async def test_a_waiter_that_is_cancelled_as_it_is_woken_passes_the_message_on():
    @flow
    async def rivals() -> list:
        async def first():
            try:
                return await wait.signal("n", int, within=None)
            except asyncio.CancelledError:
                return "cancelled"

        tasks = [asyncio.create_task(first()), asyncio.create_task(many_waiters(1))]
        return await asyncio.gather(*tasks)

    async with TestEngine() as engine:
        run = await engine.start(rivals())
        await engine.parked(run)
        with pytest.MonkeyPatch.context() as patch:
            real = waits.deliver

            def deliver(loop, kind, name, key, value):
                task = loop.mailboxes[kind, name].waiters[0]._callbacks[0].__self__
                real(loop, kind, name, key, value)
                task.cancel()

            patch.setattr(waits, "deliver", deliver)
            await run.signal("n", 7)
            assert await run.result() == ["cancelled", [7]]


async def test_polling_a_shielded_task_keeps_the_state_small():
    @flow
    async def polling(turns: int) -> None:
        task = asyncio.create_task(wait.signal("never", within=None))
        for _ in range(turns):
            try:
                await asyncio.wait_for(asyncio.shield(task), 1)
            except TimeoutError:
                pass
        await task

    async with TestEngine() as engine:
        started = [await engine.start(polling(turns)) for turns in (5, 50)]
        await engine.advance(100)
        few, many = [len((await stored(engine, run)).checkpoint) for run in started]
    assert many < few + 50


@dataclass
class Approve:
    by: str


@dataclass
class Refuse:
    by: str


@flow
async def decide(first: Approve | Refuse) -> None:
    await wait.signal("decision", Approve | Refuse, within=None)


async def test_two_classes_with_equal_fields_are_other_input(db):
    async with Engine(db) as engine:
        run = await engine.start(decide(Approve("legal")), id="d")
        with pytest.raises(Conflict):
            await engine.start(decide(Refuse("legal")), id="d")
        await run.signal("decision", Approve("legal"), key="k")
        with pytest.raises(Conflict):
            await run.signal("decision", Refuse("legal"), key="k")


async def test_a_parent_does_not_signal_a_new_run_under_its_child_s_id(db):
    @flow
    async def parent() -> None:
        child = await start(many_waiters(1), id="c", detached=True)
        await wait.signal("go", within=None)
        await child.signal("n", 1)

    async with Engine(db) as engine:
        run = await engine.start(parent())
        await in_state(run, "waiting")
        await engine.run(many_waiters(1), id="c", signal=("n", 0))
        stranger = await engine.start(many_waiters(1), id="c", if_finished="new")
        await run.signal("go")
        with pytest.raises(RunFailed, match="has finished"):
            await run.result()
        await in_state(stranger, "waiting")
