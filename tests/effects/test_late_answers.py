"""Effects that answer after they timed out, or after their worker lost its lease."""

import asyncio
import threading

import pytest
from support.world import acts, book, pay, suspension

from perdure import (
    NoRetry,
    NotApplied,
    Rejected,
    Retry,
    RunFailed,
    component,
    context,
    effect,
    flow,
)
from perdure_runtime.store import work


@flow
async def booking() -> str:
    return await book("a")


@flow
async def paying() -> str:
    return await pay("a")


async def orphaned(engine, step, invocation, answer):
    """The effect is under way when its worker loses the lease. Gives the way to let it end."""
    gate, real, worker = asyncio.Event(), step.function, engine._worker

    async def slow(what):
        engine.replace(step, real)
        await gate.wait()
        if answer is not None:
            raise answer
        return await real(what)

    async def let_it_end():
        gate.set()
        await engine.advance(0)

    engine.replace(step, slow)
    run = await engine.start(invocation)
    await engine.advance(0, wait_for_steps=False)
    await engine._store.write(lambda db: work.retire(db, worker.lease.owner.key, died=True))
    await engine.advance(0, wait_for_steps=False)
    return run, let_it_end


async def test_it_settles_an_open_question(engine):
    run, let_it_end = await orphaned(engine, book, booking(), None)
    assert (await run.status()).state == "suspended"
    await let_it_end()
    assert await run.result() == "booked a"
    assert acts == ["book a"] and not await run.incidents()


async def test_a_late_not_applied_lets_it_be_sent_again(engine):
    run, let_it_end = await orphaned(engine, book, booking(), NotApplied())
    await let_it_end()
    assert await run.result() == "booked a"
    assert acts == ["book a"]


async def test_a_late_rejection_is_raised_and_not_retried(engine):
    run, let_it_end = await orphaned(engine, book, booking(), Rejected("full"))
    await let_it_end()
    with pytest.raises(RunFailed, match="full"):
        await run.result()
    assert len(engine.calls(book)) == 1


async def test_one_that_contradicts_a_reconcile_is_an_incident_even_after_the_end(engine, caplog):
    run, let_it_end = await orphaned(engine, pay, paying(), None)
    await engine.advance(11, wait_for_steps=False)
    assert (await run.status()).state == "completed"
    await let_it_end()
    (incident,) = await run.incidents()
    assert "pay" in incident and "applied, after it was taken not to be" in incident
    assert incident in caplog.text and await run.result() == "paid a"


async def test_one_that_contradicts_an_operator_is_an_incident(engine):
    run, let_it_end = await orphaned(engine, book, booking(), NotApplied())
    await run.resolve(applied=True, result="surely")
    await engine.advance(0, wait_for_steps=False)
    await let_it_end()
    assert "not applied, after it was resolved as applied" in (await run.incidents())[0]


async def test_one_that_comes_before_the_resend_prevents_it(engine):
    run, let_it_end = await orphaned(engine, book, booking(), None)
    await run.resolve(applied=False)
    await engine.advance(5, wait_for_steps=False)
    await let_it_end()
    assert await run.result() == "booked a"
    assert acts == ["book a"] and not await run.incidents()


@pytest.mark.parametrize(("delay", "known", "incidents"), [(5, "booked a", 0), (11, None, 1)])
async def test_an_undo_in_case_hears_of_it_or_is_reported(engine, delay, known, incidents):
    run, let_it_end = await orphaned(engine, book, booking(), None)
    await run.compensate()
    await engine.advance(delay, wait_for_steps=False)
    await let_it_end()
    assert (await run.status()).state == "failed"
    assert f"unbook a, which gave {known}" in acts and len(await run.incidents()) == incidents


async def test_the_answer_to_one_send_says_nothing_of_the_next(engine):
    run, let_it_end = await orphaned(engine, book, booking(), NotApplied())
    engine.lose_reply(book)
    await run.resolve(applied=False)
    await engine.advance(11, wait_for_steps=False)
    await let_it_end()
    assert "unknown" in (await suspension(run)).reason and acts == ["book a"]


# Step timeouts are real time, so these steps block until the test lets them go.

thread_may_end = threading.Event()


@effect(retry=Retry(2), timeout=0.01)
def slow_charge() -> str:
    assert thread_may_end.wait(60)
    acts.append("charge")
    return "charged"


@slow_charge.reconcile
async def never_found() -> str:
    raise NotApplied


@effect(retry=NoRetry("once means once"), timeout=0.01)
def slow_refusal() -> str:
    assert thread_may_end.wait(60)
    raise NotApplied


@component(retry=Retry(2), timeout=0.01)
async def slow_fetch() -> str:
    if context().attempt == 1:
        await asyncio.Event().wait()
    return "fetched"


@effect(retry=NoRetry("a test"))
async def slow_mail() -> str:
    await asyncio.Event().wait()


@flow
async def timing_out(which: int) -> str:
    return await [slow_charge, slow_refusal, slow_fetch, slow_mail.options(timeout=0.01)][which]()


async def timed_out(engine, which):
    thread_may_end.clear()
    run = await engine.start(timing_out(which))
    while not any(step.unknown for step in await run.steps()):
        await asyncio.sleep(0.005)
    return run


async def test_nothing_counts_as_not_applied_while_the_thread_still_runs(engine):
    run = await timed_out(engine, 0)
    await engine.advance(600, wait_for_steps=False)
    assert len(engine.calls(slow_charge)) == 1 and len(engine.calls(never_found)) > 5
    thread_may_end.set()
    while (await run.status()).state != "completed":
        await asyncio.sleep(0.005)
    assert await run.result() == "charged" and acts == ["charge"]


async def test_a_late_failure_gives_no_extra_attempt(engine):
    run = await timed_out(engine, 1)
    thread_may_end.set()
    while "failed after 1 attempt" not in ((await run.status()).reason or ""):
        await asyncio.sleep(0.005)
    assert len(engine.calls(slow_refusal)) == 1


async def test_a_component_that_times_out_is_retried(engine):
    assert await engine.run(timing_out(2)) == "fetched"


async def test_an_effect_that_times_out_is_unknown(engine):
    stop = await suspension(await engine.start(timing_out(3)))
    assert "unknown (TimeoutError: slow_mail took over 0.01 s)" in stop.reason
