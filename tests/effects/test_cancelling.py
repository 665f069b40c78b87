"""Cancels at every point, and accidents in the flow's own logic."""

import asyncio
import contextlib

import pytest
from support import world
from support.world import acts, book, fetch, mail, note, pay, refund, suspension

from perdure import NotApplied, RunCancelled, RunFailed, RunFinished, flow, scope, wait
from perdure.testing import TestEngine


async def is_cancelled(run):
    with pytest.raises(RunCancelled):
        await run.result()


@flow
async def journey() -> None:
    try:
        await pay("a")
        await fetch("x")
        async with scope():
            await asyncio.gather(pay("b"), pay("c"))
            await asyncio.sleep(5)
        mail.stage("done")
        await wait.signal("go", within=None)
    finally:
        await asyncio.sleep(5)
        await note("finally")


async def one_second_steps(engine):
    """Each commit then comes at a second of its own, where a test can get in between."""
    for step in (pay, fetch, note, refund):
        engine.hold(step)


async def tick(engine):
    holds = [engine.hold(step) for step in (pay, fetch, note, refund)]
    waiting = [hold for hold in holds if hold.waiting]
    for hold in waiting:
        hold.release()
    await asyncio.sleep(0)
    await one_second_steps(engine)
    await engine.advance(0 if waiting else 5)


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("gap", range(5))
@pytest.mark.parametrize("first", range(5))
async def test_cancelling_twice_at_any_commits_undoes_each_effect_once(engine, first, gap, crash):
    await one_second_steps(engine)
    run = await engine.start(journey())
    await engine.advance(0)
    for ticks in (first, gap):
        for _ in range(ticks):
            await tick(engine)
        await run.cancel()
        await engine.advance(0)
        if crash:
            await engine.restart(crash=True)
            await engine.advance(0)
    for step in (pay, fetch, note, refund):
        engine.hold(step).release()
    await is_cancelled(run)
    paid = [act[4:] for act in acts if act.startswith("pay")]
    refunded = [act[7:] for act in acts if act.startswith("refund")]
    assert refunded == paid[::-1] and len(set(paid)) == len(paid)
    assert acts.count("finally") == 1 and "mail done" not in acts


async def test_a_cancel_before_the_first_step(engine):
    run = await engine.start(journey(), signal=("go", None))
    await run.cancel()
    await is_cancelled(run)
    assert acts.count("pay a") == acts.count("refund a")


@pytest.mark.parametrize("step", [fetch, pay])
async def test_a_cancel_during_a_backoff_starts_no_further_attempt(engine, step):
    engine.fail(step, NotApplied())
    run = await engine.start(journey())
    await engine.advance(0.5)
    await run.cancel()
    await is_cancelled(run)
    assert len(engine.calls(step)) == 1


async def test_a_component_is_interrupted(engine):
    hold = engine.hold(fetch)
    run = await engine.start(journey())
    await engine.advance(0)
    await run.cancel()
    await is_cancelled(run)
    assert not hold.waiting and acts == ["pay a", "finally", "refund a"]


async def test_without_compensation_only_the_finally_runs(engine):
    run = await engine.start(journey())
    await engine.advance(60)
    await run.cancel(compensate=False)
    await is_cancelled(run)
    assert acts == ["pay a", "pay b", "pay c", "finally"]


async def test_a_suspended_run_can_be_cancelled(engine):
    engine.fail(fetch, OSError(), times=None)
    run = await engine.start(journey())
    await suspension(run)
    await run.cancel()
    await is_cancelled(run)
    assert acts == ["pay a", "finally", "refund a"]


@flow
async def booking() -> None:
    await book("a")
    await note("next")


@pytest.mark.parametrize("applied", [True, False])
async def test_a_cancel_waits_for_an_unknown_effect(engine, applied):
    engine.fail(book, OSError())
    run = await engine.start(booking())
    await suspension(run)
    await run.cancel()
    assert "unknown" in (await suspension(run)).reason
    await run.resolve(applied=applied, result="it" if applied else None)
    await is_cancelled(run)
    assert acts == ["unbook a, which gave it"] * applied


@flow
async def stubborn() -> None:
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.sleep(60)
    try:
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        pass
    while True:
        await fetch("more")


async def test_a_flow_that_swallowed_a_cancel_can_be_cancelled_again(engine):
    engine.hold(fetch)
    run = await engine.start(stubborn())
    for _ in range(3):
        assert (await engine.parked(run)).state in ("waiting", "running")
        await run.cancel()
    assert (await engine.parked(run)).state == "cancelled"


async def test_a_completed_run_cannot_be_cancelled(engine):
    run = await engine.start(booking())
    await run.result()
    with pytest.raises(RunFinished):
        await run.cancel()


@flow
async def clumsy(how: str) -> int:
    await pay("a")
    prices = {"known": 1}
    try:
        await note("last commit")
        while how == "spin":
            pass
        if how == "deadlock":
            await asyncio.Event().wait()
        return prices[how]
    finally:
        await note("finally")


@pytest.mark.parametrize(
    ("how", "reason"),
    [("typo", "KeyError"), ("deadlock", "deadlock"), ("spin", "too long without an await")],
)
async def test_an_accident_suspends_at_the_last_commit_and_spares_other_runs(how, reason):
    world.reset()
    async with TestEngine(compute_limit=0.5 if how == "spin" else 5) as engine:
        run = await engine.start(clumsy(how))
        assert reason in (await suspension(run)).reason
        assert acts == ["pay a", "last commit"]
        assert await run.variables() == {"how": how, "prices": {"known": 1}}
        await engine.restart(crash=True)
        await run.resume()
        assert reason in (await suspension(run)).reason
        await run.compensate()
        with pytest.raises(RunFailed, match=reason):
            await run.result()
        assert acts == ["pay a", "last commit", "refund a"]
        assert (await run.replay()).fidelity == "exact"
        assert await engine.run(clumsy("known")) == 1


@flow
async def clumsy_beside_an_effect() -> None:
    asyncio.create_task(pay("slow"))
    await note("then")
    print({}["missing"])


async def test_an_effect_under_way_at_an_accident_is_settled_and_undone(engine):
    hold = engine.hold(pay)
    run = await engine.start(clumsy_beside_an_effect())
    assert (await engine.parked(run)).state == "suspended"
    await run.cancel()
    await engine.advance(60)
    hold.release()
    await is_cancelled(run)
    assert acts == ["then", "pay slow", "refund slow"]
