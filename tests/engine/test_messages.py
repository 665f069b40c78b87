import asyncio
import logging
from dataclasses import dataclass

import pytest
from support.runs import in_state

from perdure import (
    AsyncClient,
    Conflict,
    ContractError,
    Engine,
    RunFailed,
    RunFinished,
    RunSuspended,
    component,
    context,
    flow,
    publish,
    wait,
)
from perdure_runtime.store.store import Store, wall_clock

log = logging.getLogger(__name__)
HOUR = 3_600_000_000


@dataclass
class Bid:
    amount: int


@component
async def pause() -> None:
    await context().resources.wait()


@flow
async def collect(count: int) -> list[int]:
    return [await wait.signal("n", int, within=None) for _ in range(count)]


def at_hour(cls, hour):
    class Shifted(cls):
        def _open_store(self):
            return Store(self._location, clock=lambda: wall_clock() + hour * HOUR)

    return Shifted


async def test_a_thousand_signals_keep_their_order_across_restarts(db):
    async with AsyncClient(db) as client:
        run = await client.start(collect(1000))
        for start in range(0, 1000, 200):
            await asyncio.gather(*(run.signal("n", n) for n in range(start, start + 100)))
            async with Engine(db, [collect]):
                for n in range(start + 100, start + 200):
                    await run.signal("n", n)
        async with Engine(db, [collect]):
            assert await run.result() == list(range(1000))


@pytest.mark.parametrize("turns", range(8))
async def test_a_signal_around_the_commit_that_opens_its_wait_is_taken_once(db, turns):
    @flow
    async def late() -> list[int]:
        await pause()
        return await collect(2)

    gate = asyncio.Event()
    async with Engine(db, [late], resources=gate) as engine, AsyncClient(db) as client:
        run = await client.get((await engine.start(late())).id)
        gate.set()
        for _ in range(turns):
            await asyncio.sleep(0)
        await run.signal("n", 1)
        await run.signal("n", 2)
        assert await run.result() == [1, 2]


async def test_a_keyed_signal_is_delivered_once_even_after_the_end(db):
    async with Engine(db, [collect]) as engine:
        run = await engine.start(collect(2))
        await asyncio.gather(*(run.signal("n", 1, key="a") for _ in range(3)))
        with pytest.raises(ContractError, match="expected int"):
            await run.signal("n", "2")
        await run.signal("n", 2, key="b")
        assert await run.result() == [1, 2]
        await run.signal("n", 1, key="a")
        with pytest.raises(Conflict):
            await run.signal("n", 3, key="a")
        with pytest.raises(RunFinished):
            await run.signal("n", 3)


@flow
async def auction() -> list:
    try:
        async with asyncio.timeout(2 * 3600):
            return ["in time", await wait.signal("bid", Bid, within=None)]
    except TimeoutError:
        return ["late", await wait.signal("bid", Bid, within=0)]


@pytest.mark.parametrize(("sent_at", "outcome"), [(1, "in time"), (3, "late")])
async def test_the_time_of_acceptance_decides_though_no_worker_was_up(db, sent_at, outcome):
    async with Engine(db, [auction]) as engine:
        await in_state(await engine.start(auction(), id="a"), "waiting")
    async with at_hour(AsyncClient, sent_at)(db) as client:
        await (await client.get("a")).signal("bid", {"amount": 5})
    async with at_hour(Engine, 9)(db, [auction]) as engine:
        assert await (await engine.get("a")).result() == [outcome, Bid(5)]


async def test_a_missed_deadline_fails_the_run_at_its_line(db):
    @flow
    async def brief() -> None:
        await wait.signal("never", within=0)

    async with Engine(db) as engine:
        with pytest.raises(RunFailed) as failure:
            await engine.run(brief())
    assert isinstance(failure.value.cause, TimeoutError)
    assert (failure.value.file, failure.value.line) == (
        __file__,
        brief.function.__code__.co_firstlineno + 2,
    )


async def test_messages_are_kept_in_order_while_suspended(db):
    @component
    async def flaky() -> None:
        if context().attempt == 1:
            raise OSError("down")

    @flow
    async def both() -> list[int]:
        return (await asyncio.gather(collect(3), flaky()))[0]

    async with Engine(db) as engine:
        run = await engine.start(both())
        with pytest.raises(RunSuspended):
            await run.result()
        for n in range(3):
            await run.signal("n", n)
        await in_state(run, "suspended")
        await run.resume()
        assert await run.result() == [0, 1, 2]


async def test_names_can_be_computed_and_types_can_differ(db):
    @flow
    async def votes(voters: list[str]) -> list:
        cast = await asyncio.gather(*(wait.signal(f"vote-{v}", bool, within=None) for v in voters))
        return [
            cast,
            await wait.signal("note", int, within=None),
            await wait.signal("note", str, within=None),
        ]

    async with Engine(db) as engine:
        run = await engine.start(votes(["a", "b"]))
        for name, value in (("note", "text"), ("vote-b", False), ("note", 1), ("vote-a", True)):
            await run.signal(name, value)
        assert await run.result() == [[True, False], 1, "text"]


async def test_requests_outputs_and_variables(db):
    @component
    async def narrate(amount: int) -> None:
        context().emit(f"saw {amount}")

    @flow
    async def seller() -> int:
        best = Bid(0)
        while best.amount < 10:
            offer = await wait.request("offer", Bid, within=None)
            await narrate(offer.value.amount)
            best = max(best, offer.value, key=lambda bid: bid.amount)
            publish("best", best)
            await offer.reply(best is offer.value)
        return best.amount

    async with Engine(db, [seller]), AsyncClient(db) as client:
        run = await client.start(seller())
        assert [await run.request("offer", Bid(n), key=str(n)) for n in (5, 3, 5)] == [
            True,
            False,
            True,
        ]
        assert await run.value("best") == (await run.variables())["best"] == Bid(5)
        assert await run.request("offer", Bid(10))
        outputs = [output async for output in run.stream()]
        assert [o.value for o in outputs] == ["saw 5", Bid(5), "saw 3", Bid(5), "saw 10", Bid(10)]
        assert [o async for o in run.stream(after=outputs[3].cursor)] == outputs[4:]
        with pytest.raises(RunFinished):
            await run.value("never")


async def test_draws_stay_and_logs_speak_once_across_restarts(db, capsys, caplog):
    @flow
    async def chatty() -> list:
        import random
        import time
        import uuid

        drawn = [uuid.uuid4(), random.random(), time.time()]
        print("hello")
        log.warning("drew %d", len(drawn))
        publish("drawn", drawn)
        await collect(2)
        return drawn

    async with AsyncClient(db) as client:
        run = await client.start(chatty())
        for n in range(2):
            async with Engine(db, [chatty]):
                drawn = await run.value("drawn")
                await run.signal("n", n)
        async with Engine(db, [chatty]) as engine:
            assert await run.result() == drawn
            assert capsys.readouterr().out == "hello\n"
            assert [(r.name, r.getMessage(), r.pathname) for r in caplog.records] == [
                (__name__, "drew 3", __file__)
            ]
            assert await (await engine.start(chatty())).value("drawn") != drawn
