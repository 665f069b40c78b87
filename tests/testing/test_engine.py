import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from perdure import (
    NotApplied,
    Rejected,
    Retry,
    RunFailed,
    RunFinished,
    RunSuspended,
    UsageError,
    component,
    context,
    effect,
    flow,
    start,
    wait,
)
from perdure.testing import RunStuck, TestEngine

START = datetime(2030, 1, 1, tzinfo=UTC)


@component(retry=Retry(4, backoff=0.1))
def price(item: str) -> int:
    return 5


@effect(retry=Retry(3))
async def pay(amount: int) -> str:
    context().resources.append(context().key)
    return "paid"


@pay.reconcile
async def find_payment(amount: int) -> str:
    if context().key not in context().resources:
        raise NotApplied
    return "paid"


@pay.undo
async def refund(amount: int) -> None:
    if context().effect_key in context().resources:
        context().resources.remove(context().effect_key)


@flow
async def buy(item: str) -> str:
    return await pay(await price(item))


@flow
async def trial(days: int) -> str:
    await pay(1)
    if not await wait.signal("keep", bool, within=timedelta(days=days)):
        raise Rejected("not kept")
    return datetime.now(UTC).isoformat()


@flow
async def patient() -> int:
    return await wait.signal("go", int, within=None)


@flow
async def endless() -> None:
    while True:
        await asyncio.sleep(3600)


@flow
async def nap() -> str:
    await asyncio.sleep(86400)
    return "rested"


@flow
async def parent() -> str:
    return await (await start(nap(), id="child"))


@pytest.fixture
def payments():
    return []


@pytest.fixture(params=["memory", "file"])
async def engine(request, tmp_path, payments):
    db = ":memory:" if request.param == "memory" else tmp_path / "test.db"
    async with TestEngine(db, [buy], now=START, resources=payments, max_skips=50) as engine:
        yield engine


async def test_awaiting_a_result_skips_to_the_deadline(engine, payments):
    with pytest.raises(RunFailed, match="TimeoutError"):
        await engine.run(trial(30))
    assert engine.now == START + timedelta(days=30)
    assert payments == [] and len(engine.calls(refund)) == 1


async def test_time_stands_still_between_calls(engine):
    run = await engine.start(trial(1))
    assert (await engine.parked(run)).waiting_for[0].name == "keep"
    await asyncio.sleep(0.05)
    await engine.advance(timedelta(hours=23))
    await run.signal("keep", True)
    assert await run.result() == (START + timedelta(hours=23)).isoformat()


async def test_a_finished_wait_does_not_let_time_run_on(engine):
    waiting = await engine.start(trial(2))
    assert await engine.run(nap()) == "rested"
    await asyncio.sleep(0.05)
    assert (await engine.parked(waiting)).state == "waiting"
    assert engine.now == START + timedelta(days=1)


async def test_advance_stops_at_each_timer(engine):
    engine.fail(price, times=3)
    run = await engine.start(buy("tea"))
    await engine.advance(60)
    assert (await run.status()).state == "completed"
    assert [(call.at - START).total_seconds() for call in engine.calls(price)] == [0, 0.1, 0.3, 0.7]


async def test_a_signal_at_a_later_time(engine):
    run = await engine.start(trial(30))
    await engine.signal(run, "keep", True, after=timedelta(days=29))
    assert await run.result() == (START + timedelta(days=29)).isoformat()


async def test_a_signal_that_comes_too_late_says_so(engine):
    await engine.signal(await engine.start(trial(1)), "keep", True, after=timedelta(days=2))
    with pytest.raises(RunFinished):
        await engine.advance(timedelta(days=3))


async def test_children_skip_too(engine):
    assert await engine.run(parent()) == "rested"


async def test_a_run_that_cannot_go_on_fails_with_its_reason(engine):
    run = await engine.start(patient())
    with pytest.raises(RunStuck, match="go.*no timer is set"):
        await run.result()
    await run.signal("go", 3)
    assert await run.result() == 3


async def test_an_endless_run_does_not_hang(engine):
    with pytest.raises(RunStuck, match="max_skips"):
        await engine.run(endless())


async def test_replace(engine, payments):
    engine.replace(price, lambda item: len(item))
    engine.replace("pay", returns="free")
    assert await engine.run(buy("coffee")) == "free"
    assert payments == []
    assert [call.arguments for call in engine.calls()] == [{"item": "coffee"}, {"amount": 6}]


async def test_failing_for_ever_suspends(engine):
    engine.fail(price, ConnectionError("down"), times=None)
    with pytest.raises(RunSuspended, match="down"):
        await engine.run(buy("tea"))
    assert len(engine.calls(price)) == 4


async def test_a_lost_reply_is_reconciled(engine, payments):
    engine.lose_reply(pay)
    assert await engine.run(buy("tea")) == "paid"
    assert len(payments) == len(engine.calls(pay)) == len(engine.calls(find_payment)) == 1


async def test_a_crash_during_an_effect_waits_out_the_settle_window(engine, payments):
    hold = engine.hold(pay)
    run = await engine.start(buy("tea"))
    await engine.parked(run)
    await engine.restart(crash=True)
    hold.release()
    assert await run.result() == "paid"
    first, second = engine.calls(pay)
    assert first.key == second.key and second.at - first.at >= timedelta(seconds=10)
    assert len(payments) == 1


async def test_restart(engine):
    run = await engine.start(trial(2))
    await engine.parked(run)
    await engine.restart()
    await engine.signal(run, "keep", True, after=1)
    assert await run.result() == (START + timedelta(seconds=1)).isoformat()
    assert len(engine.calls(pay)) == 1


async def test_a_second_engine_on_a_file_goes_on_from_its_time(tmp_path):
    async with TestEngine(tmp_path / "test.db", now=START) as engine:
        await engine.run(nap())
    async with TestEngine(tmp_path / "test.db", now=START) as engine:
        assert engine.now == START + timedelta(days=1)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda engine: engine.replace("prise", returns=1),
        lambda engine: engine.replace(price),
        lambda engine: engine.replace(price, 5),
        lambda engine: engine.fail(price, "down"),
        lambda engine: engine.lose_reply(pay, times=0),
        lambda engine: TestEngine(now=datetime(2030, 1, 1)),
    ],
)
def test_mistakes_are_refused(mistake):
    with pytest.raises(UsageError):
        mistake(TestEngine(flows=[buy]))
