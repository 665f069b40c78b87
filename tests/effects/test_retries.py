"""Attempts and their delays, `Rejected`, and who gets an error when attempts run out."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from support.world import acts, fetch, gaps, note, observe, pay, put, refund, suspension

from perdure import (
    NoRetry,
    NotApplied,
    Rejected,
    Retry,
    RunFailed,
    UsageError,
    component,
    context,
    effect,
    flow,
)


class Down(ConnectionError):
    def __init__(self, host, *, code):
        super().__init__(f"{host} is down")
        self.code = code


@flow
async def guarded() -> str:
    await pay("a")
    try:
        return await fetch("x")
    finally:
        await note("finally")


async def test_exactly_n_attempts_share_a_key_and_back_off_across_a_restart(engine):
    engine.fail(fetch, OSError("down"), times=None)
    run = await engine.start(guarded())
    await engine.advance(0.5)
    assert "next attempt at" in (await run.status()).reason
    await engine.restart(crash=True)
    stop = await suspension(run)
    calls = engine.calls(fetch)
    assert [call.attempt for call in calls] == [1, 2, 3] and gaps(calls) == [1, 2]
    assert len({call.key for call in calls}) == 1
    assert "after 3 attempts" in stop.reason and f"perdure runs resume {run.id}" in stop.reason
    assert isinstance(stop.cause, OSError) and stop.file.endswith("test_retries.py")


async def test_suspension_comes_before_any_finally_or_undo_and_resume_tries_again(engine):
    engine.fail(fetch, OSError(), times=5)
    run = await engine.start(guarded())
    await suspension(run)
    assert acts == ["pay a"]
    await run.resume()
    assert await run.result() == "X"
    assert acts == ["pay a", "finally"] and len(engine.calls(fetch)) == 6


async def test_compensate_runs_the_finally_then_the_undo(engine):
    engine.fail(fetch, OSError("down"), times=None)
    run = await engine.start(guarded())
    await suspension(run)
    await run.compensate()
    with pytest.raises(RunFailed, match="fetch: OSError: down"):
        await run.result()
    assert acts == ["pay a", "finally", "refund a"]


async def test_a_component_without_a_policy_has_one_attempt(engine):
    engine.fail(note, OSError())
    await suspension(await engine.start(guarded()))
    assert len(engine.calls(note)) == 1


@flow
async def with_options() -> str:
    patient = Retry(5, backoff=timedelta(minutes=1), max_delay=150)
    return await fetch.options(retry=patient)("x")


async def test_a_site_overrides_the_policy_and_delays_are_capped(engine):
    engine.fail(fetch, OSError(), times=4)
    assert await engine.run(with_options()) == "X"
    assert gaps(engine.calls(fetch)) == [60, 120, 150, 150]


@flow
async def thrice() -> None:
    for _ in range(3):
        await pay("same")


async def test_keys_differ_by_turn_and_by_run(engine):
    await engine.run(thrice())
    await engine.run(thrice())
    assert len({call.key for call in engine.calls(pay)}) == 6


@component(retry=Retry(3), rejects=LookupError)
async def look_up(rejection: bool) -> None:
    raise Rejected("no") if rejection else KeyError("no")


@flow
async def refused(rejection: bool) -> None:
    await pay("a")
    await look_up(rejection)


@pytest.mark.parametrize(("rejection", "kind"), [(True, Rejected), (False, KeyError)])
async def test_a_rejection_is_not_retried_and_compensates(engine, rejection, kind):
    with pytest.raises(RunFailed) as caught:
        await engine.run(refused(rejection))
    assert type(caught.value.cause) is kind
    assert len(engine.calls(look_up)) == 1 and acts == ["pay a", "refund a"]


async def test_a_rejected_effect_leaves_no_undo(engine):
    engine.fail(pay, Rejected("no funds"))
    with pytest.raises(RunFailed, match="no funds"):
        await engine.run(guarded())
    assert len(engine.calls(pay)) == 1 and not engine.calls(refund)


async def helper():
    return await fetch("x")


@flow
async def asking(how: str) -> object:
    if how == "except along the chain":
        try:
            await asyncio.create_task(helper())
        except OSError as error:
            return error.code
    elif how == "other except":
        try:
            await helper()
        except KeyError:
            return 0
    elif how == "return_exceptions":
        return (await asyncio.gather(helper(), return_exceptions=True))[0].code
    elif how == "plain gather":
        await asyncio.gather(helper(), note("sibling"))
    elif how == "wait":
        done, _ = await asyncio.wait([asyncio.create_task(helper())])
        return done.pop().exception().code
    elif how == "not yet awaited":
        task = asyncio.create_task(helper())
        await asyncio.sleep(60)
        return task.exception().code
    elif how == "suppress":
        with contextlib.suppress(ConnectionError):
            await helper()
        return 503
    elif how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(helper())
    elif how == "except*":
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(helper())
        except* Down as errors:
            code = errors.exceptions[0].code
        return code


@pytest.mark.parametrize(
    "how",
    [
        "except along the chain",
        "return_exceptions",
        "wait",
        "not yet awaited",
        "suppress",
        "except*",
    ],
)
async def test_an_error_that_was_asked_for_is_raised_in_the_flow(engine, how):
    engine.fail(fetch, Down("db", code=503), times=None)
    assert await engine.run(asking(how)) == 503
    assert len(engine.calls(fetch)) == 3


@pytest.mark.parametrize("how", ["other except", "plain gather", "group"])
async def test_any_other_suspends(engine, how):
    engine.fail(fetch, Down("db", code=503), times=None)
    assert "db is down" in (await suspension(await engine.start(asking(how)))).reason


@flow
async def gives_up() -> None:
    await pay("a")
    await fetch.options(retry=Retry(2, or_compensate=True))("x")


async def test_or_compensate_fails_the_run_instead(engine):
    engine.fail(fetch, OSError("down"), times=None)
    with pytest.raises(RunFailed, match="down"):
        await engine.run(gives_up())
    assert acts == ["pay a", "refund a"] and len(engine.calls(fetch)) == 2


async def test_not_applied_is_an_ordinary_failure(engine):
    engine.fail(pay, NotApplied("refused the connection"), times=None)
    stop = await suspension(await engine.start(guarded()))
    assert "pay failed after 3 attempts" in stop.reason
    assert gaps(engine.calls(pay)) == [1, 2] and not engine.calls("pay.reconcile")


@flow
async def observing() -> str:
    return await observe("x")


async def test_an_observation_is_never_unknown(engine):
    engine.lose_reply(observe, times=2)
    run = await engine.start(observing())
    assert await run.result() == "x"
    assert "intent" not in [entry.kind for entry in await run.history()]


async def test_losing_a_worker_spends_no_attempt(engine):
    hold = engine.hold(note)
    run = await engine.start(guarded())
    await engine.advance(0)
    await engine.restart(crash=True)
    hold.release()
    assert await run.result() == "X"
    assert [call.attempt for call in engine.calls(note)] == [1, 1]


@component
async def misbehave(how: str) -> None:
    if how == "effect":
        await put("hidden")
    if how == "cancel":
        asyncio.current_task().cancel()
        await asyncio.sleep(0)
    raise SystemExit(3)


@effect(retry=NoRetry("a test"))
def misbehave_on_a_thread(how: str) -> None:
    raise {"stop": StopIteration, "close": GeneratorExit, "interrupt": KeyboardInterrupt}[how]


@flow
async def unruly(how: str) -> None:
    await (misbehave if how in ("effect", "cancel", "exit") else misbehave_on_a_thread)(how)


@pytest.mark.parametrize("how", ["cancel", "exit", "stop", "close", "interrupt"])
async def test_no_exception_of_a_step_leaves_its_run_hanging(engine, how):
    await suspension(await engine.start(unruly(how)))


async def test_a_step_may_not_hide_an_effect(engine):
    assert isinstance((await suspension(await engine.start(unruly("effect")))).cause, UsageError)
    assert acts == []


async def test_outside_a_flow_a_step_simply_runs(engine):
    assert await pay("direct") == "paid direct"
    with pytest.raises(UsageError):
        context()
