import asyncio
import uuid

import pytest
from support.world import acts, fetch, note, pay, suspension

from perdure import Conflict, Rejected, RunFailed, UsageError, context, flow, publish, start, wait
from perdure.testing import TestEngine
from perdure_runtime.machine import events
from perdure_runtime.store import runs


@flow
async def errand(fail: bool = False) -> list[str]:
    drawn = uuid.uuid4().hex
    print("spoken once")
    await pay("early")
    publish("half", drawn)
    fetched = await fetch(drawn)
    await pay("late")
    await wait.signal("go", within=None)
    if fail:
        raise Rejected("no")
    return [drawn, fetched, context().run_id]


async def finished(engine, fail=False):
    run = await engine.start(errand(fail), id="source")
    await engine.parked(run)
    await run.signal("go")
    await engine.parked(run)
    return run


async def test_a_replay_calls_nothing_and_writes_nothing(engine, capsys):
    run = await finished(engine)
    before = len(engine.calls()), engine._store.writer.commits
    first, second = await run.replay(), await run.replay()
    assert first == second and (first.fidelity, first.state) == ("exact", "completed")
    assert (first.steps, first.events) == (3, len(await run.history()))
    assert before == (len(engine.calls()), engine._store.writer.commits)
    assert capsys.readouterr().out == "spoken once\n"


def rewrite(db, change):
    for seq, data in runs.history(db, 1):
        changed = events.encode_events([change(each) for each in events.decode_events(data)])
        db.execute("UPDATE events SET data = ? WHERE run = 1 AND seq = ?", (changed, seq))


def with_other_result(db):
    def change(event):
        if isinstance(event, events.Done) and event.step == "fetch":
            value = event.value[:-1] + b"!"
            return events.Done(event.at, event.operation, event.step, event.digest, value)
        return event

    rewrite(db, change)


def with_other_arguments(db):
    def change(event):
        if isinstance(event, events.Done) and event.step == "fetch":
            return events.Done(event.at, event.operation, event.step, event.digest ^ 1, event.value)
        return event

    rewrite(db, change)


DAMAGE = {
    "another state than its checkpoint": with_other_result,
    "no longer calls fetch": with_other_arguments,
    "number 3 is missing": lambda db: db.execute("DELETE FROM events WHERE run = 1 AND seq = 3"),
    "number 3 cannot be read": lambda db: db.execute(
        "UPDATE events SET data = x'c1' WHERE run = 1 AND seq = 3"
    ),
}


@pytest.mark.parametrize("problem", DAMAGE)
async def test_with_damaged_events_only_the_projection_is_left(problem):
    async with TestEngine() as engine:
        run = await engine.start(errand())
        await engine.parked(run)
        await engine._store.write(DAMAGE[problem])
        replay = await run.replay()
        assert (replay.fidelity, replay.state) == ("projection-only", "waiting")
        assert problem in replay.reason and len(engine.calls()) == 3


async def test_another_result_than_the_recorded_one_is_noticed():
    async with TestEngine() as engine:
        run = await finished(engine)
        await engine._store.write(lambda db: db.execute("DELETE FROM checkpoints"))
        await engine._store.write(with_other_result)
        assert "another end" in (await run.replay()).reason


@pytest.mark.parametrize("problem", list(DAMAGE)[1:])
async def test_a_run_that_cannot_be_rebuilt_is_suspended_alone_and_never_guessed(problem):
    told = []
    async with TestEngine(on_suspended=told.append) as engine:
        run, neighbour = await engine.start(errand()), await engine.start(errand())
        await engine.advance(0)
        await engine._store.write(lambda db: db.execute("DELETE FROM checkpoints"))
        await engine._store.write(DAMAGE[problem])
        await asyncio.gather(run.signal("go"), neighbour.signal("go"))
        assert problem in (await suspension(run)).reason
        assert await neighbour.result() and len(engine.calls()) == 6
        assert (await run.replay()).fidelity == "unavailable"
        with pytest.raises(Conflict, match="cannot be forked"):
            await run.fork(99)
        await run.signal("go")
        await engine.advance(0)
        assert len(told) == 1
        await run.cancel(compensate=False)
        assert (await engine.parked(run)).state == "cancelled"


async def test_a_fork_keeps_the_past_and_repeats_an_effect_only_with_consent(engine):
    source = await finished(engine)
    engine.replace(fetch, returns="anew")
    fork = await source.fork("fetch", id="fork")
    assert (await engine.parked(fork)).reason == "waiting for the release of pay"
    assert acts == ["pay early", "pay late"]
    await engine.restart(crash=True)
    await fork.release()
    await fork.signal("go")
    drawn = (await source.result())[0]
    assert await fork.result() == [drawn, "anew", "fork"] and await fork.value("half") == drawn
    assert acts == ["pay early", "pay late", "pay late"]
    assert len({call.key for call in engine.calls()}) == len(engine.calls())
    (forked,) = [entry for entry in await fork.history() if entry.kind == "forked"]
    assert (forked.detail["source"], forked.detail["actor"]) == ("source", "ana")


async def test_a_fork_undoes_only_what_it_did_itself(engine):
    source = await finished(engine, fail=True)
    late = [entry.detail["number"] for entry in await source.history() if entry.kind == "intent"][1]
    acts.clear()
    fork = await source.fork(late, allow=["pay"])
    await fork.signal("go")
    with pytest.raises(RunFailed):
        await fork.result()
    assert acts == ["pay late", "refund late"]


async def test_the_same_id_gives_the_same_fork(engine):
    source = await finished(engine)
    for _ in range(2):
        await source.fork("pay", id="fork")
    assert len(await engine.list()) == 2
    undo = await (await finished_twin(engine)).history()
    for arguments, error in [
        ({"step": "fetch", "id": "fork"}, Conflict),
        ({"step": "fetch", "id": "source"}, Conflict),
        ({"step": "nothing"}, UsageError),
        ({"step": "fetch", "allow": ["nothing"]}, UsageError),
    ]:
        with pytest.raises(error):
            await source.fork(**arguments)
    with pytest.raises(Conflict, match="already being undone"):
        await (await engine.get("twin")).fork(undo[-1].detail["number"])


async def finished_twin(engine):
    run = await engine.start(errand(True), id="twin", signal=("go", None))
    await engine.parked(run)
    return run


@flow
async def child() -> None:
    await pay("in child")


@flow
async def parent() -> None:
    await asyncio.gather(note("first"), pay("beside"))
    await (await start(child()))


async def test_a_fork_also_holds_the_steps_beside_it_and_its_children(engine):
    source = await engine.start(parent())
    await source.result()
    acts.clear()
    fork = await source.fork("note")
    for expected in (["first"], ["first", "pay beside"]):
        await engine.parked(fork)
        assert acts == expected
        await fork.release()
    await fork.result()
    assert acts[-1] == "pay in child"
