"""Lost replies: reconcile, resend, the settle window, and operators who know better."""

import asyncio

import pytest
from support.world import (
    acts,
    book,
    find_payment,
    gaps,
    mail,
    note,
    pay,
    put,
    suspension,
    unbook,
)

from perdure import Conflict, ContractError, NotApplied, Rejected, RunFailed, UsageError, flow

STEPS = {"pay": pay, "put": put, "book": book, "mail": mail}


@flow
async def one(step: str) -> object:
    try:
        return await STEPS[step]("a")
    except OSError:  # the flow never gets to see an error that leaves doubt
        return "caught"


async def test_the_intent_is_on_disk_before_the_dispatch(engine):
    engine.hold(pay)
    run = await engine.start(one("pay"))
    await engine.advance(0)
    assert (await run.history())[-1].kind == "intent"
    engine.hold(pay).release()


@pytest.mark.parametrize("loss", ["error", "bad result"])
async def test_a_reconcile_finds_what_happened(engine, loss):
    async def garbled(what):
        await pay.function(what)
        return 17

    engine.lose_reply(pay) if loss == "error" else engine.replace(pay, garbled)
    assert await engine.run(one("pay")) == "paid a"
    assert acts == ["pay a"]
    assert engine.calls(find_payment)[0].key == engine.calls(pay)[0].key


async def test_it_is_asked_until_it_answers(engine):
    engine.lose_reply(pay)
    engine.fail(find_payment, OSError(), times=40)
    run = await engine.start(one("pay"))
    assert "outcome of pay is unknown" in (await engine.parked(run)).reason
    assert await run.result() == "paid a"
    assert acts == ["pay a"] and max(gaps(engine.calls(find_payment))) == 60


async def test_not_applied_counts_only_after_the_settle_window(engine):
    engine.fail(pay, OSError())
    assert await engine.run(one("pay")) == "paid a"
    assert gaps(engine.calls(pay)) == [10]


async def test_a_request_that_lands_within_the_window_is_not_sent_again(engine):
    engine.fail(pay, OSError())
    engine.fail(find_payment, NotApplied(), times=4)
    engine.replace(find_payment, returns="landed late")
    assert await engine.run(one("pay")) == "landed late"
    assert len(engine.calls(pay)) == 1


async def test_after_a_crash_the_window_starts_when_the_lease_is_lost(engine):
    hold = engine.hold(pay)
    run = await engine.start(one("pay"))
    await engine.advance(100)
    await engine.restart(crash=True)
    hold.release()
    assert await run.result() == "paid a"
    assert gaps(engine.calls(pay)) == [110]
    assert [call.attempt for call in engine.calls(pay)] == [1, 1]


async def test_the_policy_bounds_the_sends_that_a_reconcile_allows(engine):
    engine.fail(pay, OSError(), times=None)
    stop = await suspension(await engine.start(one("pay")))
    assert len(engine.calls(pay)) == 3 and "unknown" not in stop.reason


async def test_an_idempotent_effect_is_sent_again_under_its_key(engine):
    engine.lose_reply(put, times=2)
    assert await engine.run(one("put")) == "a"
    assert len(acts) == 3 and len({call.key for call in engine.calls(put)}) == 1


async def test_a_later_not_applied_does_not_clear_the_doubt(engine):
    engine.lose_reply(put)
    engine.fail(put, NotApplied(), times=2)
    run = await engine.start(one("put"))
    assert "outcome of put is unknown" in (await suspension(run)).reason
    assert len(engine.calls(put)) == 3
    await run.resume()
    assert await run.result() == "a"


async def test_a_rejected_resend_counts_only_once_the_first_request_cannot_arrive(engine):
    engine.lose_reply(put)
    engine.fail(put, Rejected("busy with this key"))
    assert await engine.run(one("put")) == "a"

    engine.fail(put, OSError())
    engine.fail(put, Rejected("no"), times=None)
    with pytest.raises(RunFailed, match="Rejected: no"):
        await engine.run(one("put"))
    assert sum(gaps(engine.calls(put)[-3:])) == 10


async def test_with_neither_it_is_suspended_and_resume_does_not_guess(engine):
    engine.lose_reply(book)
    run = await engine.start(one("book"))
    reason = (await suspension(run)).reason
    assert "--applied RESULT" in reason and "--not-applied" in reason and "compensate" in reason
    await run.resume()
    await suspension(run)
    with pytest.raises(ContractError):
        await run.resolve(applied=True, result=17)
    await run.resolve(applied=True, result="by phone")
    assert await run.result() == "by phone"
    assert acts == ["book a"]


async def test_resolved_as_not_applied_it_is_sent_again_after_the_window(engine):
    engine.fail(book, OSError())
    run = await engine.start(one("book"))
    await suspension(run)
    await run.resolve(applied=False)
    assert await run.result() == "booked a"
    assert gaps(engine.calls(book)) == [10]


async def test_an_undo_in_case_waits_for_the_window_and_has_its_own_key(engine):
    engine.lose_reply(book)
    run = await engine.start(one("book"))
    await suspension(run)
    await run.compensate()
    assert (await engine.parked(run)).state == "compensating"
    with pytest.raises(RunFailed):
        await run.result()
    sent, undone = engine.calls(book) + engine.calls(unbook)
    assert gaps([sent, undone]) == [10] and sent.key != undone.key
    assert acts == ["book a", "unbook a, which gave None"]


async def test_what_has_no_undo_must_be_resolved(engine):
    engine.lose_reply(mail)
    run = await engine.start(one("mail"))
    assert "compensate" not in (await suspension(run)).reason
    with pytest.raises(Conflict, match="resolve it first"):
        await run.compensate()


async def test_resolving_overtakes_a_reconcile_that_hangs(engine):
    engine.lose_reply(pay)
    hold = engine.hold(find_payment)
    run = await engine.start(one("pay"))
    await engine.advance(0)
    await run.resolve(applied=True, result="known")
    assert await run.result() == "known"
    await engine.advance(0)
    assert not hold.waiting


@flow
async def two() -> list[str]:
    both = await asyncio.gather(book("a"), book("b"))
    await note("past")
    return both


async def test_several_unknown_effects_are_resolved_by_number(engine):
    engine.lose_reply(book, times=2)
    run = await engine.start(two())
    await engine.parked(run)
    with pytest.raises(UsageError, match="several unknown effects"):
        await run.resolve(applied=True, result="x")
    first, second = await run.steps()
    await run.resolve(applied=True, result="B", step=second.number)
    assert (await engine.parked(run)).state == "suspended" and "past" not in acts
    await run.resolve(applied=True, result="A")
    assert await run.result() == ["A", "B"]
