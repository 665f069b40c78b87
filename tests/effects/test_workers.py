"""Leases, builds and revisions, reports from steps, a store that fails, and limits."""

import asyncio
import time

import pytest
from support import world
from support.world import acts, fetch, note, pay, suspension

from perdure import AsyncClient, Engine, NoRetry, Retry, component, context, effect, flow, scope
from perdure.testing import TestEngine
from perdure_core.values.graph import Codec
from perdure_runtime.store import runs, work
from perdure_runtime.store.sqlite import Database, Full
from perdure_runtime.worker import commits


@flow
async def two_payments() -> None:
    await pay("a")
    await pay("b")


async def test_a_worker_that_lost_its_lease_cannot_commit_and_starts_nothing(engine):
    hold, old = engine.hold(pay), engine._worker
    run = await engine.start(two_payments())
    await engine.advance(0)
    # It does not notice the loss, and passes no late answer on.
    old.stopped, old._look = True, lambda: None
    await engine._store.write(lambda db: work.retire(db, old.lease.owner.key, died=True))
    before = await run.history()
    hold.release()
    await engine.advance(0)
    assert acts == ["pay a"] and await run.history() == before
    await engine.restart()
    await run.result()
    assert acts == ["pay a", "pay b"]


@effect(retry=Retry(3), idempotent=True)
async def block_the_loop(seconds: float) -> None:
    acts.append("blocking")
    time.sleep(seconds)


@flow
async def blocking(seconds: float) -> None:
    await block_the_loop(seconds)


async def test_an_effect_that_blocks_the_loop_for_five_leases_runs_once(tmp_path):
    world.reset()
    lease = 1.0
    async with (
        Engine(tmp_path / "db", [blocking], lease=lease) as engine,
        Engine(tmp_path / "db", [blocking], lease=lease),  # its thread would take the Run over
    ):
        run = await engine.start(blocking(5 * lease))
        await run.result()
        assert acts == ["blocking"]
        assert [entry.kind for entry in await run.history()].count("claimed") == 1


def transfer_at(revision):
    @effect(retry=Retry(2), name="transfer", revision=revision)
    async def newer(amount: int) -> str:
        return f"sent by {revision}"

    @newer.reconcile
    async def find(amount: int) -> str:
        return f"found by {revision}"

    return newer


@effect(retry=Retry(2), revision="1")
async def transfer(amount: int) -> str:
    await asyncio.Event().wait()


@flow
async def transferring() -> str:
    return await transfer(5)


async def test_an_unsettled_effect_stays_with_its_revision(tmp_path):
    db = tmp_path / "db"
    async with TestEngine(db, [transferring], drain=0) as engine:
        await engine.start(transferring(), id="old")
        await engine.advance(0, wait_for_steps=False)
    async with TestEngine(db, steps=[transfer_at("2")], build="two") as engine:
        status = await engine.parked(await engine.get("old"))
        assert status.state == "waiting" and "revision '1'" in status.reason
        new = await engine.start("transferring")
        assert await new.result() == "sent by 2"
        assert (await new.history())[-1].detail["build"] == "two"
    async with TestEngine(db, steps=[transfer_at("1")]) as engine:
        assert await (await engine.get("old")).result() == "found by 1"


@component(name="transfer")
async def no_longer_an_effect(amount: int) -> str:
    return ""


@effect(retry=Retry(2), name="transfer")
async def with_other_arguments(amount: str) -> str:
    return ""


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([], "no worker has it"),
        ([no_longer_an_effect], "it has changed between"),
        ([with_other_arguments], "its arguments no longer fit"),
    ],
)
async def test_a_run_says_which_step_no_worker_can_serve(tmp_path, steps, why):
    async with AsyncClient(tmp_path / "db") as client:
        for run_id in ("kept", "cancelled"):
            await client.start(transferring(), id=run_id)
    async with TestEngine(tmp_path / "db", steps=steps) as engine:
        status = await engine.parked(await engine.get("kept"))
        assert f"can serve transfer: {why}" in status.reason
        await (run := await engine.get("cancelled")).cancel()
        assert (await engine.parked(run)).state == "cancelled"
    async with TestEngine(tmp_path / "db", steps=[transfer_at(None)]) as engine:
        assert await (await engine.get("kept")).result() == "sent by None"


@component
def stream_words() -> None:
    for word in ("one", "two"):
        context().emit(word)


@component
async def report_progress() -> None:
    for done in range(1000):
        context().heartbeat({"done": done})
    await context().resources.wait()


@flow
async def chatty() -> None:
    await stream_words()
    await report_progress()


async def test_chunks_are_streamed_and_the_latest_heartbeat_is_shown():
    async with Engine(":memory:", resources=(may_end := asyncio.Event())) as engine:
        run = await engine.start(chatty())
        while not any(step.progress for step in await run.steps()):
            await asyncio.sleep(0.05)
        (step,) = await run.steps()
        assert step.progress == {"done": 999} and step.since <= step.heartbeat_at
        may_end.set()
        chunks = [(output.name, output.value) async for output in run.stream()]
        assert chunks == [("stream_words", "one"), ("stream_words", "two")]


async def test_closing_an_engine_lets_an_effect_end_and_starts_no_more(tmp_path):
    world.reset()
    async with TestEngine(tmp_path / "db", [two_payments], drain=60) as engine:
        hold = engine.hold(pay)
        await engine.start(two_payments(), id="r")
        await engine.advance(0)
        asyncio.get_running_loop().call_later(0.05, hold.release)
    assert acts == ["pay a"]
    async with TestEngine(tmp_path / "db", [two_payments]) as engine:
        await (await engine.get("r")).result()
        assert acts == ["pay a", "pay b"] and not engine.calls("pay.reconcile")


@flow
async def one_step(text: str) -> str:
    return await note(text)


async def test_one_runs_failure_to_commit_does_not_fail_its_group(monkeypatch):
    many = Database.many

    def no_room_for_big(db, sql, rows):
        if any(b"big" in cell for row in rows for cell in row if isinstance(cell, bytes)):
            raise Full("no room")
        many(db, sql, rows)

    monkeypatch.setattr(commits, "RETRY_WRITE", 0.001)
    async with Engine(":memory:") as engine:
        with monkeypatch.context() as patch:
            patch.setattr(Database, "many", no_room_for_big)
            big, small = await asyncio.gather(
                *(engine.start(one_step(t)) for t in ("big", "small"))
            )
            assert await small.result() == "small" and (await big.status()).state == "running"
        assert await big.result() == "big"


@effect(retry=Retry(3), idempotent=True)
async def export(size: int) -> str:
    return "x" * size


@component(retry=Retry(3))
async def render(size: int) -> str:
    return "x" * size


@flow
async def too_large(mutates: bool) -> int:
    return len(await (export if mutates else render)(2 * 2**20))


@pytest.mark.parametrize("mutates", [True, False])
async def test_a_result_past_the_limit_is_one_clear_error(engine, monkeypatch, mutates):
    monkeypatch.setattr(Codec, "limit", 2**20)
    run = await engine.start(too_large(mutates))
    assert "over the limit of 1 MB" in (await suspension(run)).reason
    assert len(engine.calls()) == 1
    if mutates:
        await run.resolve(applied=True, result="stored elsewhere")
        assert await run.result() == len("stored elsewhere")


@component
async def measure(turn: int) -> None:
    if turn in (1000, 99_999):
        store, sizes = context().resources
        stored = store().read_now(lambda db: runs.continuation(db, 1))
        sizes.append((len(stored.checkpoint), stored.tail_bytes))


@flow
async def long_loop(turns: int) -> None:
    for turn in range(turns):
        await measure(turn)


async def test_the_checkpoint_of_a_100_000_turn_loop_stays_the_same_size():
    sizes = []
    async with Engine(":memory:", resources=(lambda: engine._store, sizes)) as engine:
        await engine.run(long_loop(100_000))
    (early, _), (late, tail) = sizes
    assert late <= early + 32 and tail < 16384  # a few counters take more bytes


@flow
async def paying_for_ever() -> None:
    while True:
        async with scope(final=True):
            await pay("rent")
        await asyncio.sleep(3600)


async def test_a_final_scope_keeps_a_loop_of_effects_small(engine):
    await engine.start(paying_for_ever())
    sizes = []
    for _ in range(2):
        await engine.advance(100 * 3600)
        sizes.append(len(engine._store.read_now(lambda db: runs.checkpoint(db, 1))[1]))
    assert sizes[1] <= sizes[0] + 16


@effect(retry=NoRetry("each is counted"))
def count(number: int) -> None:
    acts.append(number)


@flow
async def counted(number: int) -> None:
    await fetch("x")
    await count(number)


async def test_10_000_runs_recover_on_a_worker_with_two_threads():
    world.reset()
    async with TestEngine(flows=[counted], threads=2) as engine:
        hold = engine.hold(fetch)
        await asyncio.gather(*(engine.start(counted(number)) for number in range(10_000)))
        await engine.advance(0)
        await engine.restart(crash=True)
        hold.release()
        while await engine.list(state="running", limit=1):
            await asyncio.sleep(0.05)
    assert sorted(acts) == list(range(10_000))
