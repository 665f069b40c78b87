"""Operators' commands: keys, preconditions, actors, races, and the hook that calls for one."""

import asyncio

import pytest
from support.world import acts, book, fetch, note, pay, ship, suspension, wire

from perdure import AsyncClient, Conflict, RunFinished, StalePrecondition, UsageError, flow, wait
from perdure.testing import TestEngine

COMMANDS = {
    "cancel": lambda run, **options: run.cancel(**options),
    "resume": lambda run, **options: run.resume(**options),
    "compensate": lambda run, **options: run.compensate(**options),
    "resolve": lambda run, **options: run.resolve(applied=True, result="yes", **options),
    "release": lambda run, **options: run.release(**options),
}


@flow
async def needy() -> None:
    await asyncio.gather(book("a"), wire("b"))
    await wait.signal("go", within=None)


@pytest.fixture
async def run(engine):
    """Suspended with an unknown effect, beside one that is held. Every command applies to it."""
    engine.lose_reply(book)
    started = await engine.start(needy())
    await suspension(started)
    return started


async def recorded(engine, run, name):
    await engine.advance(60)
    return [entry.detail["actor"] for entry in await run.history() if entry.kind == name]


@pytest.mark.parametrize("name", COMMANDS)
async def test_a_key_makes_a_command_happen_once_in_its_actors_name(engine, run, name):
    await asyncio.gather(*(COMMANDS[name](run, key="k") for _ in range(3)))
    await engine.advance(60)
    await COMMANDS[name](run, key="k")
    assert await recorded(engine, run, name) == ["ana"]
    with pytest.raises(Conflict, match="already used for something else"):
        await COMMANDS["resume" if name == "cancel" else "cancel"](run, key="k")


@pytest.mark.parametrize("name", COMMANDS)
async def test_a_stale_precondition_is_a_typed_conflict(engine, run, name):
    seen = (await run.status()).token
    await run.signal("go")
    await engine.advance(0)
    with pytest.raises(StalePrecondition) as caught:
        await COMMANDS[name](run, precondition=seen)
    with pytest.raises(UsageError):
        await COMMANDS[name](run, precondition="9" * 30)
    assert not await recorded(engine, run, name)
    await COMMANDS[name](run, precondition=caught.value.token)
    assert await recorded(engine, run, name)


async def test_of_two_operators_who_disagree_one_is_refused(engine, run):
    first, second = await asyncio.gather(
        run.resolve(applied=True, result="yes"), run.resolve(applied=False), return_exceptions=True
    )
    assert first is None and isinstance(second, Conflict)
    assert await recorded(engine, run, "resolve") == ["ana"]


@flow
async def shipped() -> None:
    await pay("a")
    await ship("a")
    await fetch("x")


async def test_a_repeated_compensate_does_not_cross_a_barrier_unseen(engine):
    engine.fail(fetch, OSError(), times=None)
    run = await engine.start(shipped())
    await suspension(run)
    await asyncio.gather(run.compensate(), run.compensate())
    assert "would cross ship" in (await suspension(run)).reason and "refund a" not in acts


async def test_commands_that_do_not_apply(engine):
    hold = engine.hold(fetch)
    engine.fail(fetch, OSError(), times=3)
    run = await engine.start(shipped())
    for name in ("compensate", "resolve", "release"):
        with pytest.raises(Conflict):
            await COMMANDS[name](run)
    await run.resume(key="early")
    hold.release()
    await suspension(run)
    await run.resume(key="early")  # a redelivery must not resume a suspension that came later
    assert (await engine.parked(run)).state == "suspended"
    await run.resume()
    await run.result()
    for command in COMMANDS.values():
        with pytest.raises(RunFinished):
            await command(run)


async def test_the_hook_is_called_once_for_each_suspension(engine, run, suspensions):
    await engine.advance(0)
    for _ in range(3):
        await run.signal("go")
        await engine.restart(crash=True)
        await engine.advance(0)
    (told,) = suspensions
    assert told.run_id == run.id and "unknown" in told.reason
    await run.resume()
    await engine.advance(0)
    assert len(suspensions) == 2


@flow
async def two_failures() -> None:
    await asyncio.gather(note("a"), book("b"))


async def test_what_ends_during_a_suspension_does_not_call_the_hook_again(engine, suspensions):
    hold = engine.hold(book)
    engine.fail(note, OSError())
    await engine.parked(await engine.start(two_failures()))
    hold.release()
    await engine.advance(0)
    assert acts == ["book b"] and len(suspensions) == 1


@flow
async def untyped(value) -> None:
    await note(value)


async def test_a_bad_argument_names_its_boundary(engine):
    stop = await suspension(await engine.start(untyped(17)))
    assert "ContractError: the arguments of note at /text" in stop.reason


@flow
async def doubted() -> None:
    await asyncio.gather(book("a"), note("b"))


@pytest.mark.parametrize(
    ("commands", "end"),
    [(("cancel", "compensate"), "cancelled"), (("resolve", "resume"), "completed")],
)
async def test_a_command_is_kept_behind_one_that_no_worker_has_read(tmp_path, commands, end):
    db = tmp_path / "store.db"
    async with TestEngine(db, flows=[doubted]) as engine:
        engine.lose_reply(book)
        engine.fail(note, times=None)
        started = await engine.start(doubted(), id="r")
        await engine.advance(60)
        assert (await started.status()).state == "suspended"
    async with AsyncClient(db) as client:
        for name in commands:
            await COMMANDS[name](await client.get("r"))
    async with TestEngine(db, flows=[doubted]) as engine:
        await engine.advance(3600)
        assert (await (await engine.get("r")).status()).state == end
