"""Staged and held effects, undos, the irreversible barrier, the outcome step, and joined tasks."""

import asyncio
import contextlib

import pytest
from support.world import acts, book, gaps, mail, note, pay, refund, ship, suspension, wire

from perdure import (
    Conflict,
    Rejected,
    RunCancelled,
    RunFailed,
    component,
    context,
    flow,
    scope,
    wait,
)


async def fails(run, match="no"):
    with pytest.raises(RunFailed, match=match):
        await run.result()


@flow
async def nested(fail: str, final: bool = False) -> None:
    await pay("outer")
    try:
        async with scope(final=final):
            items = ["staged"]
            mail.stage(items[0])
            await pay("first")
            await book("second")
            try:
                if fail == "inside":
                    raise KeyError("no")
            finally:
                await note("handler inside")
    except KeyError:
        await note("handler outside")
    if fail == "after":
        raise Rejected("no")


BODY = ["pay outer", "pay first", "book second", "handler inside"]
UNDOS = ["unbook second, which gave booked second", "refund first"]


@pytest.mark.parametrize(
    ("fail", "final", "then"),
    [
        ("", False, ["mail staged"]),
        ("inside", False, [*UNDOS, "handler outside"]),
        ("inside", True, [*UNDOS, "handler outside"]),
        ("after", False, ["mail staged", *UNDOS, "refund outer"]),
        ("after", True, ["mail staged", "refund outer"]),
    ],
)
async def test_a_scope_commits_or_aborts(engine, fail, final, then):
    status = await engine.parked(await engine.start(nested(fail, final)))
    assert status.state == ("failed" if fail == "after" else "completed")
    assert acts == BODY + then


async def test_an_undo_knows_the_key_of_its_effect(engine):
    seen = []

    async def undo(what):
        seen.append(context().effect_key)

    engine.replace(refund, undo)
    await fails(await engine.start(nested("after")))
    assert seen == [call.key for call in reversed(engine.calls(pay))]
    assert not {call.key for call in engine.calls(refund)} & set(seen)


async def test_a_commit_is_final_even_if_a_staged_effect_is_refused(engine):
    engine.fail(mail, Rejected("bounced"))
    run = await engine.start(nested(""))
    assert "commit without it" in (await suspension(run)).reason
    await run.compensate()
    await run.result()
    assert acts == BODY


@flow
async def staged_booking() -> None:
    book.stage("a")


async def test_a_staged_effect_in_doubt_must_be_resolved(engine):
    engine.lose_reply(book)
    run = await engine.start(staged_booking())
    await suspension(run)
    with pytest.raises(Conflict, match="resolve it first"):
        await run.compensate()
    await run.resolve(applied=True, result="yes")
    await run.result()


async def act(step):
    await step("now")


@flow
async def speculating(then: str) -> None:
    async with scope(speculative=True):
        async with scope():
            mail.stage("inner")
        await note("still speculating")
        if then == "act":
            await act(pay)
        if then == "abort":
            raise Rejected("no")


@pytest.mark.parametrize(
    ("then", "state", "mails"),
    [("", "completed", 1), ("abort", "failed", 0), ("act", "suspended", 0)],
)
async def test_a_speculative_scope_changes_nothing_before_it_commits(engine, then, state, mails):
    assert (await engine.parked(await engine.start(speculating(then)))).state == state
    assert acts == ["still speculating"] + ["mail inner"] * mails


@flow
async def wiring() -> None:
    await wire("awaited")
    wire.stage("staged")


async def test_an_explicit_effect_waits_for_each_release(engine):
    run = await engine.start(wiring())
    for expected in ([], ["wire awaited"]):
        await engine.restart(crash=True)
        status = await engine.parked(run)
        assert (status.reason, acts) == ("waiting for the release of wire", expected)
        with pytest.raises(Conflict, match="no held effect 'pay'"):
            await run.release("pay")
        await run.release("wire")
    await run.result()
    assert acts == ["wire awaited", "wire staged"]


@flow
async def held_commit(mail_first: bool) -> None:
    await pay("a")
    if mail_first:
        mail.stage("first")
    wire.stage("held")
    mail.stage("last")


async def test_a_cancel_aborts_a_commit_that_has_released_nothing(engine):
    run = await engine.start(held_commit(False))
    await engine.parked(run)
    await engine.restart()
    await run.cancel()
    assert (await engine.parked(run)).state == "cancelled" and acts == ["pay a", "refund a"]


async def test_a_commit_that_has_begun_can_only_go_without_its_held_effect(engine):
    run = await engine.start(held_commit(True))
    await engine.parked(run)
    await run.cancel()
    assert (await engine.parked(run)).reason == "waiting for the release of wire"
    await run.cancel(compensate=False)
    await run.result()
    assert acts == ["pay a", "mail first", "mail last"]


async def test_a_cancel_after_the_release_is_too_late(engine):
    hold = engine.hold(wire)
    run = await engine.start(held_commit(False))
    await engine.parked(run)
    await run.release()
    await engine.advance(0)
    await run.cancel()
    hold.release()
    await run.result()
    assert acts == ["pay a", "wire held", "mail last"]


@flow
async def shipping() -> None:
    await pay("before")
    await ship("it")
    await pay("after")
    raise Rejected("no")


@pytest.mark.parametrize("crosses", [True, False])
async def test_compensation_stops_at_an_irreversible_effect(engine, crosses):
    run = await engine.start(shipping())
    assert "would cross ship" in (await suspension(run)).reason
    assert acts[3:] == ["refund after"]
    with pytest.raises(Conflict, match="irreversible"):
        await run.resume()
    await (run.compensate() if crosses else run.cancel(compensate=False))
    await fails(run)
    assert acts[4:] == ["refund before"] * crosses


@component
async def apologise(who: str, reason: str) -> None:
    acts.append(f"sorry {who}: {reason}")


@flow
async def with_outcome(who: str, then: str) -> None:
    await pay("a")
    if then == "wait":
        await wait.signal("never", within=60)
    if then == "fail":
        raise Rejected("no")


with_outcome.compensated(apologise)


@pytest.mark.parametrize("error", [OSError(), Rejected("even this")])
async def test_undos_insist_ten_times_then_suspend(engine, error):
    engine.fail(refund, error, times=11)
    run = await engine.start(with_outcome("bo", "fail"))
    assert "the undo of pay failed after 10 attempts" in (await suspension(run)).reason
    assert gaps(engine.calls(refund)) == [1, 2, 4, 8, 16, 32, 60, 60, 60]
    await run.resume()
    await fails(run)
    assert acts == ["pay a", "refund a", "sorry bo: Rejected: no"]


async def test_the_outcome_step_insists_and_follows_a_deadline(engine):
    engine.fail(apologise, OSError(), times=9)
    await fails(await engine.start(with_outcome("bo", "wait")), "TimeoutError")
    assert acts[:2] == ["pay a", "refund a"] and acts[2].startswith("sorry bo: TimeoutError")


async def test_the_outcome_step_follows_a_cancel_but_no_success(engine):
    await engine.run(with_outcome("al", ""))
    run = await engine.start(with_outcome("bo", "wait"))
    await engine.parked(run)
    await run.cancel("changed my mind")
    with pytest.raises(RunCancelled):
        await run.result()
    assert acts == ["pay a", "pay a", "refund a", "sorry bo: changed my mind"]


async def background():
    try:
        await pay("in task")
        await asyncio.sleep(3600)
    finally:
        await note("task ends")


@flow
async def with_task(fail: bool) -> None:
    async with scope():
        mail.stage("staged")
        asyncio.create_task(background())
        await asyncio.sleep(1)
        if fail:
            raise Rejected("no")


@pytest.mark.parametrize(("fail", "last"), [(False, "mail staged"), (True, "refund in task")])
async def test_leaving_a_scope_joins_its_tasks_and_settles_their_effects(engine, fail, last):
    hold = engine.hold(pay)
    run = await engine.start(with_task(fail))
    await engine.advance(60)
    assert acts == [] and (await run.status()).state == "running"
    hold.release()
    await engine.advance(0)
    assert acts == ["pay in task", "task ends", last]


async def test_a_run_does_not_end_with_an_unsettled_effect(engine):
    engine.fail(pay, OSError())
    engine.fail("pay.reconcile", OSError(), times=None)
    run = await engine.start(with_task(False))
    await engine.advance(600)
    assert "unknown" in (await run.status()).reason and acts == []


@flow
async def leaves_a_booking(swallows: bool) -> None:
    await pay("a")
    mail.stage("never")
    task = asyncio.create_task(book("b"))
    with contextlib.suppress(asyncio.CancelledError):
        await (task if swallows else asyncio.sleep(1))


@pytest.mark.parametrize("swallows", [False, True])
async def test_a_scope_cannot_commit_over_an_effect_that_was_given_up_on(engine, swallows):
    hold = engine.hold(book)
    engine.lose_reply(book)
    run = await engine.start(leaves_a_booking(swallows))
    await engine.advance(2)
    hold.release()
    await suspension(run)
    await run.compensate()
    await fails(run, "book")
    assert acts == ["pay a", "book b", "unbook b, which gave None", "refund a"]


@flow
async def racing() -> str:
    try:
        async with scope():
            async with asyncio.timeout(5):
                await pay("slow")
                await note("too late")
    except TimeoutError:
        return "timed out"
    return "in time"


async def test_a_timeout_lands_after_the_effect_and_undoes_it(engine):
    hold = engine.hold(pay)
    run = await engine.start(racing())
    await engine.advance(60)
    hold.release()
    assert await run.result() == "timed out"
    assert acts == ["pay slow", "refund slow"]


@flow
async def siblings() -> None:
    await asyncio.gather(pay("slow"), book("refused"))


async def test_a_sibling_that_is_under_way_is_undone_too(engine):
    hold = engine.hold(pay)
    engine.fail(book, Rejected("no"))
    run = await engine.start(siblings())
    await engine.advance(60)
    hold.release()
    await fails(run)
    assert acts == ["pay slow", "refund slow"]
