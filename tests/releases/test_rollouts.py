"""Deployments and rollouts under traffic, on a real store with real engines."""

import asyncio
import contextlib
import json

import pytest
from support.modules import import_source

from perdure import AsyncClient, Conflict, ContractError, Engine, RunError, UsageError
from perdure.cli.rollout_report import report
from perdure.compiling import compiled
from perdure_core.errors import StoreError
from perdure_runtime.builds import build_of, code_of
from perdure_runtime.evolution import canary, deploying
from perdure_runtime.evolution.deploying import Code
from perdure_runtime.evolution.routing import draw
from perdure_runtime.store import heads, rollouts
from perdure_runtime.store.rollouts import Gates, Metric

APP = """
from perdure import Rejected, component, flow, publish, start, wait

@component
async def answer(n: int) -> str:
    return {body!r}

@flow
async def inner(n: int) -> str:
    return await answer(n)

@flow
async def job(n: {type}) -> str:
    {line}
    return {name!r} + await answer(n)
"""
FAILS = "if n % 2: raise Rejected('odd')"


class Shop:
    def __init__(self, folder, client):
        self.folder, self.client, self.db = folder, client, folder / "s.db"
        self.serial = 0

    def version(self, name, line="pass", body="", type="int"):
        return import_source(self.folder, APP.format(name=name, line=line, body=body, type=type))

    def engine(self, app, **options):
        return Engine(self.db, [app.job], **options)

    async def write(self, action):
        return await self.client._store.write(action)

    async def deploy(self, app):
        plan, code = compiled(app.job).plan, code_of([app.answer])
        known = Code(build_of(code), False, code)
        await self.write(lambda db: deploying.move_head(db, plan, "ops", "deploy", None, known))

    async def begin(self, app, stages=(25, 50), **gates):
        plan, code = compiled(app.job).plan, code_of([app.answer])
        known, gates = Code(build_of(code), False, code), Gates(**{"min_runs": 20, **gates})
        await self.write(lambda db: canary.start(db, plan, known, stages, gates, "review", "ops"))

    async def decide(self, action, *args):
        return await self.write(lambda db: action(db, canary.latest(db, "job"), *args, "ops", ""))

    async def status(self):
        return await self.client._store.read(lambda db: report(db, canary.latest(db, "job")))

    async def start(self, starter, count):
        numbers, self.serial = range(self.serial, self.serial + count), self.serial + count
        return await asyncio.gather(*(starter.start("job", {"n": n}, id=f"r{n}") for n in numbers))

    async def traffic(self, engine, count):
        """The results, and None for each Run that gave none."""
        found = []
        for _ in range(count // 50):
            for run in await self.start(engine, 50):
                found.append(None)
                with contextlib.suppress(RunError):
                    found[-1] = await run.result()
            await engine.until_idle(0)
        return found


@pytest.fixture
async def shop(tmp_path):
    async with AsyncClient(tmp_path / "s.db") as client:
        yield Shop(tmp_path, client)


async def test_the_code_in_hand_decides_until_a_deploy(shop, caplog):
    v1, v2 = shop.version("v1"), shop.version("v2")
    async with shop.engine(v1) as old, shop.engine(v2) as new:
        assert [await old.run(v1.job(0)), await new.run(v2.job(0))] == ["v1", "v2"]
        await shop.deploy(v1)
        assert not caplog.text
        assert [await new.run(v2.job(0)), await new.run(v2.job(n=1))] == ["v1", "v1"]
        assert caplog.text.count("is not the deployed Plan") == 1
        await shop.deploy(v2)
        assert await old.run(v1.job(0)) == await shop.client.run("job", {"n": 0}) == "v2"
    async with shop.engine(v1):
        assert await shop.client.run("job", {"n": 0}) == "v2"
    newest, first = await shop.client._store.read(heads.lineage)
    assert newest.previous_plan_id == first.release.plan_id == compiled(v1.job).plan.id


async def test_input_that_only_a_newer_head_takes_is_not_refused_by_a_stale_client(shop):
    v1, v2 = shop.version("v1"), shop.version("v2", "n = int(n)", type="int | str")
    await shop.deploy(v1)
    async with shop.engine(v2) as engine:
        with pytest.raises(ContractError):
            await engine.start(v2.job("1"))
        await shop.deploy(v2)
        assert await engine.run(v2.job("1")) == "v2"


async def test_a_good_candidate_is_promoted_across_restarts(shop):
    v1, v2 = shop.version("v1"), shop.version("v2")
    await shop.deploy(v1)
    await shop.begin(v2)
    for _ in range(12):
        async with shop.engine(v1) as engine:
            last = await shop.traffic(engine, 50)
    status = await shop.status()
    assert set(last) == {"v2"} and (status["state"], status["percent"]) == ("promoted", 100)
    decisions = [(each["action"], each["percent"], each["actor"]) for each in status["decisions"]]
    assert decisions == [("start", 25, "ops"), ("advance", 50, "gates"), ("promote", 100, "gates")]
    evidence = json.loads(json.dumps(status["decisions"][-1]["evidence"]))
    assert evidence["stages"][1]["candidate"]["completed"] >= 20


@pytest.mark.parametrize("line", [FAILS, "{}[n]"], ids=["fails", "suspends"])
@pytest.mark.parametrize("paused", [False, True])
async def test_a_bad_candidate_is_rolled_back_and_is_never_the_fallback(shop, line, paused):
    v1, bad, worse = shop.version("v1"), shop.version("v2", line), shop.version("v3", line)
    await shop.deploy(v1)
    async with shop.engine(bad) as engine:
        for candidate in (bad, worse):
            await shop.begin(candidate)
            await shop.decide(canary.set_paused, paused)
            assert None in await shop.traffic(engine, 150)
            assert (await shop.decide(canary.promote)).state == "rolled_back"
            assert set(await shop.traffic(engine, 50)) == {"v1"}


async def test_a_breach_rolls_back_while_approval_is_awaited(shop):
    v1, v2 = shop.version("v1"), shop.version("v2", "if n >= 300: raise Rejected('late')")
    await shop.deploy(v1)
    await shop.begin(v2, (50,), manual=True)
    async with shop.engine(v1) as engine:
        await shop.traffic(engine, 300)
        assert (await shop.status())["awaiting_approval"]
        await shop.traffic(engine, 50)
    assert (await shop.status())["state"] == "rolled_back"


async def test_a_pause_holds_the_stage(shop):
    await shop.deploy(v1 := shop.version("v1"))
    await shop.begin(shop.version("v2"), (50, 60))
    await shop.decide(canary.set_paused, True)
    async with shop.engine(v1) as engine:
        await shop.traffic(engine, 300)
        assert (await shop.status())["percent"] == 50
        await shop.decide(canary.set_paused, False)
    assert (await shop.status())["percent"] == 60


async def test_a_run_keeps_its_arm_and_is_no_success_while_it_waits(shop):
    v1, v2 = shop.version("v1"), shop.version("v2", "await wait.signal('go', bool, within=None)")
    await shop.deploy(v1)
    await shop.begin(v2, (50,))
    async with shop.engine(v1) as engine:
        await shop.start(engine, 400)
        await engine.until_idle(0)
        status, waiting = await shop.status(), await engine.list(state="waiting")
        assert status["answer"] == "not enough evidence"
        assert 160 < status["arms"]["candidate"]["unfinished"] == len(waiting) < 240
        await shop.decide(canary.roll_back)
        id = waiting[0].id
        again = await engine.start("job", {"n": int(id[1:])}, id=id, signal=("go", True))
        assert await again.result() == "v2"


@pytest.mark.parametrize(
    "value, state",
    [
        ("0.9", "promoted"),
        ("0.1", "rolled_back"),
        ("'error'", "canary"),
        ("float('nan')", "canary"),
    ],
)
async def test_a_metric_needs_positive_evidence(shop, value, state):
    await shop.deploy(v1 := shop.version("v1", "publish('score', 1)"))
    candidate = shop.version("v2", f"publish('score', {value})")
    await shop.begin(candidate, (50,), metric=Metric("score", ">=", 0.8))
    async with shop.engine(v1) as engine:
        await shop.traffic(engine, 300)
    assert (await shop.status())["state"] == state


async def test_each_outcome_counts_once_among_several_workers(shop):
    await shop.deploy(v1 := shop.version("v1"))
    await shop.begin(shop.version("v2"), min_runs=10**6, slow=0)
    async with shop.engine(v1) as one, shop.engine(v1) as other:
        await asyncio.gather(shop.traffic(one, 100), shop.traffic(other, 100))
    arms = (await shop.status())["arms"].values()
    assert sum(arm["started"] for arm in arms) > 0
    assert all(arm["started"] == arm["completed"] == arm["slow"] for arm in arms)


async def test_a_change_to_a_step_alone_is_canaried_by_build(shop, caplog):
    child = "await (await start(inner(n)))"
    v1, v2 = (shop.version("", f"assert {child} == await answer(n)", body) for body in "ab")
    assert compiled(v1.job).plan.id == compiled(v2.job).plan.id
    await shop.deploy(v1)
    await shop.begin(v2, (50,), min_runs=10**6)
    async with shop.engine(v1) as old:
        runs = await shop.start(old, 40)
        await old.until_idle(0)
        states = [await run.status() for run in runs]
        held = [each for each in states if each.state == "waiting"]
        async with shop.engine(v2) as new:
            assert held and all(f"a worker of build {new.build!r}" in each.reason for each in held)
            expected = ["b" if each in held else "a" for each in states]
            assert [await run.result() for run in runs] == expected
            assert set(await shop.traffic(new, 50)) == {"a", "b"}
            await shop.decide(canary.roll_back)
            assert set(await shop.traffic(new, 50)) == {"a"}
    assert "go only to" in caplog.text
    async with shop.engine(v2) as new:
        (stranded,) = await shop.start(new, 1)
        assert "perdure rollout unpin job" in (await stranded.status()).reason
        assert await shop.write(lambda db: deploying.unpin(db, "job", "ops")) == 1
        assert await stranded.result() == "b"


async def test_input_that_the_candidate_refuses_goes_to_the_baseline(shop):
    await shop.deploy(v1 := shop.version("v1"))
    await shop.begin(shop.version("v2", type="str"), (50,))
    async with shop.engine(v1) as engine:
        assert set(await shop.traffic(engine, 50)) == {"v1"}
    assert (await shop.status())["arms"]["candidate"]["started"] == 0


async def test_what_is_refused(shop):
    await shop.deploy(shop.version("v1"))
    with pytest.raises(UsageError, match="nothing to compare"):
        await shop.begin(shop.version("v1"))
    async with shop.engine(edited := shop.version("v1", body="new")):
        with pytest.raises(UsageError, match="its Runs would wait"):
            await shop.begin(edited)
    await shop.begin(v2 := shop.version("v2"))
    for again in (shop.begin, shop.deploy):
        with pytest.raises(Conflict, match="under way"):
            await again(v2)
    for sql in ("UPDATE decisions SET receipt = ''", "DELETE FROM decisions"):
        with pytest.raises(StoreError, match="a decision cannot be"):
            await shop.write(lambda db, sql=sql: db.rows(sql))


async def test_reading_the_gates_scans_no_runs(shop):
    def query_plan(db):
        asked = []
        db._connection.exec_trace = lambda cursor, *call: not asked.append(call)
        rollouts.outcomes_to_tally(db, 1, 10)
        db._connection.exec_trace = None
        return db.rows(f"EXPLAIN QUERY PLAN {asked[0][0]}", asked[0][1])

    assert "USING INDEX runs_to_tally (arm=?)" in str(await shop.client._store.read(query_plan))


async def test_one_bad_input_that_is_tried_again_and_again_is_one_piece_of_evidence(shop):
    v1, v2 = shop.version("v1", FAILS), shop.version("v2", FAILS)
    await shop.deploy(v1)
    await shop.begin(v2, (5,))
    rollout = await shop.client._store.read(lambda db: canary.latest(db, "job"))
    id = next(f"r{n}" for n in range(1000) if draw(rollout.key, f"r{n}") < 5)
    async with shop.engine(v1) as engine:
        for _ in range(10):
            run = await engine.start("job", {"n": 1}, id=id, if_finished="new")
            with pytest.raises(RunError):
                await run.result()
        assert (await run.status()).plan_id == compiled(v2.job).plan.id
    status = await shop.status()
    assert (status["state"], status["arms"]["candidate"]["failed"]) == ("canary", 1)
