from datetime import timedelta

import pytest

from perdure import Rejected, Retry, RunFailed, RunSuspended, component, context, effect, flow, wait
from perdure.testing import TestEngine
from perdure_stdlib import (
    AllRefused,
    Callback,
    Notice,
    Vote,
    approval,
    batch,
    callback,
    debounce,
    in_turn,
    parallel_map,
    poll,
)

DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)


class World:
    def __init__(self):
        self.done = {}

    def values(self):
        return list(self.done.values())


@pytest.fixture
async def engine():
    world = World()
    async with TestEngine(resources=world) as engine:
        engine.world = world
        yield engine


async def crash(engine, run):
    await engine.restart(crash=True)
    return await engine.get(run.id)


@effect(retry=Retry(3), idempotent=True)
async def send(notice: Notice) -> None:
    context().resources.done[context().key] = notice.to, notice.kind


@flow
async def sign_off(quorum: int) -> tuple[str, list[str]]:
    decision = await approval(
        ["legal", "finance"],
        send,
        within=5 * DAY,
        quorum=quorum,
        remind_every=2 * DAY,
        escalate_to=["board"],
        escalate_after=3 * DAY,
    )
    assert bool(decision) == (decision.outcome == "approved")
    return decision.outcome, [vote.by for vote in decision.votes]


async def test_approval_reminds_escalates_and_counts_each_person_once(engine):
    run = await engine.start(sign_off(2))
    engine.lose_reply(send)
    for vote in (
        Vote("legal", True),
        Vote("legal", True),
        Vote("board", True),
        Vote("stranger", True),
    ):
        await run.signal("vote", vote)
    await engine.advance(2.5 * DAY)
    run = await crash(engine, run)
    await engine.advance(DAY)
    await run.signal("vote", {"by": "board", "approve": True})
    assert await run.result() == ("approved", ["legal", "board"])
    assert engine.world.values() == [
        ("legal", "request"),
        ("finance", "request"),
        ("finance", "reminder"),
        ("board", "escalation"),
    ]


@pytest.mark.parametrize(("quorum", "outcome"), [(2, "rejected"), (1, "expired")])
async def test_approval_ends_when_the_quorum_is_out_of_reach_or_time_is_up(engine, quorum, outcome):
    assert await engine.run(sign_off(quorum), signal=("vote", Vote("legal", False))) == (
        outcome,
        ["legal"],
    )


@component(retry=Retry(3))
async def job_state() -> str:
    return "working"


@flow
async def await_job() -> str:
    return await poll(
        job_state,
        lambda state: state == "done",
        within=10 * MINUTE,
        every=MINUTE,
        longest_pause=4 * MINUTE,
    )


async def test_poll_backs_off_and_tries_last_at_the_deadline(engine):
    began, minutes = engine.now, []
    engine.replace(
        job_state, lambda: minutes.append(round((engine.now - began) / MINUTE)) or "working"
    )
    run = await engine.start(await_job())
    await engine.advance(2 * MINUTE)
    with pytest.raises(RunFailed, match="TimeoutError"):
        await (await crash(engine, run)).result()
    assert minutes == [0, 1, 3, 7, 10]


async def test_poll_rides_out_a_failed_check(engine):
    run = await engine.start(await_job())
    await engine.advance(2 * MINUTE)
    engine.replace(job_state, returns="done")
    engine.fail(job_state, OSError("down"), times=2)
    assert await run.result() == "done"


@effect(retry=Retry(3), idempotent=True)
async def subscribe(address: Callback) -> None:
    context().resources.done[context().key] = address


@flow
async def two_webhooks() -> list:
    return [await callback(subscribe, within=DAY), await callback(subscribe, within=DAY)]


async def test_a_callback_may_come_early_and_a_duplicate_serves_no_later_wait(engine):
    engine.lose_reply(subscribe)
    run = await engine.start(two_webhooks())
    await engine.advance(0)
    (first,) = engine.world.values()
    for _ in range(2):
        await (await engine.get(first.run_id)).signal(first.signal, {"paid": 1})
    run = await crash(engine, run)
    await engine.advance(MINUTE)
    assert engine.world.values()[0] == first
    await run.signal(engine.world.values()[1].signal, {"paid": 2})
    assert await run.result() == [{"paid": 1}, {"paid": 2}]


@effect(retry=Retry(3), idempotent=True)
async def reserve(seat: int) -> int:
    if seat < 0:
        raise Rejected("no such seat")
    context().resources.done[context().key] = seat
    return seat * 10


@reserve.undo
async def release(seat: int) -> None:
    context().resources.done.pop(context().effect_key, None)


@flow
async def reserve_all(seats: list[int]) -> list[int]:
    return await parallel_map(reserve, seats, limit=3)


async def test_parallel_map_keeps_order_and_its_limit_through_a_crash(engine):
    held = engine.hold(reserve)
    run = await engine.start(reserve_all(list(range(200))))
    await engine.advance(0)
    assert len(await run.steps()) == 3
    run = await crash(engine, run)
    held.release()
    assert await run.result() == [seat * 10 for seat in range(200)]
    assert sorted(engine.world.values()) == list(range(200))


async def test_parallel_map_undoes_the_rest_after_a_refusal(engine):
    with pytest.raises(RunFailed, match="no such seat"):
        await engine.run(reserve_all([1, 2, 3, 4, -1, *range(5, 50)]))
    assert engine.world.values() == [] and len(engine.calls(reserve)) < 12


def next_edit():
    return wait.signal("edit", int, within=None)


@flow
async def bursts() -> list:
    gathered = [
        await batch(next_edit, quiet=MINUTE, max_size=3, max_age=2 * MINUTE) for _ in range(3)
    ]
    return [*gathered, await debounce(next_edit, quiet=MINUTE)]


async def test_batch_and_debounce_lose_no_message(engine):
    run = await engine.start(bursts())
    for edit, seconds in enumerate([0, 0, 0, 61, 50, 50, 50, 59, 59, 0]):
        await run.signal("edit", edit)
        await engine.advance(seconds)
        run = await crash(engine, run)
    assert await run.result() == [[0, 1, 2], [3], [4, 5, 6], 9]


@effect(retry=Retry(1))
async def pay(provider: str) -> str:
    if provider == "declines":
        raise Rejected("declined")
    if provider == "times out":
        raise TimeoutError
    return provider


@flow
async def pay_somehow(names: list[str]) -> str:
    async def through(name: str, seat: int) -> str:
        await reserve(seat)
        return await pay(name)

    return await in_turn([lambda seat, name=name: through(name, seat) for name in names], 7)


async def test_in_turn_undoes_a_failed_provider_before_the_next(engine):
    assert await engine.run(pay_somehow(["declines", "accepts", "unused"])) == "accepts"
    assert engine.world.values() == [7] and len(engine.calls(pay)) == 2
    with pytest.raises(RunFailed) as failure:
        await engine.run(pay_somehow(["declines"] * 2))
    assert isinstance(failure.value.cause, AllRefused) and len(failure.value.cause.errors) == 2


async def test_in_turn_never_moves_past_an_unknown_outcome(engine):
    with pytest.raises(RunSuspended, match="outcome of pay is unknown"):
        await engine.run(pay_somehow(["times out", "accepts"]))
    assert len(engine.calls(pay)) == 1
