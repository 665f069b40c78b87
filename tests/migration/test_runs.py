"""Migration against everything else that can be happening to a Run."""

import asyncio

import pytest

from perdure import AsyncClient, Conflict, RunCancelled, UsageError, migrate, restart

GO = 'await wait.signal("go", int, within=None)'


async def test_an_accident_goes_on_under_the_fix_and_repeats_nothing(versions):
    body = 'await act("a")\nx = await act("b")\nreturn {"a": 1}[x]'
    status = await versions.park(versions(body))
    assert status.state == "suspended" and "perdure migrate" in status.reason
    fixed = versions(body.replace("[x]", ".get(x, 2)"))
    assert len((await versions.migrate(fixed)).migrated) == 1
    assert await versions.finish(fixed) == 2
    assert versions.effects == ["a", "b"]


async def test_a_run_that_failed_before_its_first_step_and_a_fix_that_fails_too(versions):
    await versions.park(versions("return {}[n]"))
    await versions.migrate(second := versions("return [][n]"))
    assert "IndexError" in (await versions.park(second)).reason
    assert (
        "does not fit"
        in (await versions.migrate(versions("return n", "", "n: str"))).blocked[0].reason
    )
    await versions.migrate(third := versions("return n"))
    assert await versions.finish(third) == 1


async def test_a_dry_run_names_the_steps_behind_a_run_and_writes_nothing(versions):
    before = await versions.park(versions(f"x = n\n{GO}\nreturn x"))
    new = versions(f'x = n + 1\nawait mail("hi")\n{GO}\nawait act("a")\nreturn x')
    (run,) = (await versions.migrate(new, dry_run=True)).migrated
    assert (run.passed, run.kept, run.from_plan_id) == (["mail"], ["x"], before.plan_id)
    async with AsyncClient(versions.db) as client:
        assert await (await client.get("r")).status() == before


async def test_the_receipt_history_and_forks_cross_a_migration(versions):
    before = await versions.park(versions(f"await quote(n)\n{GO}\nreturn 1"))
    new = versions(f'await quote(n)\n{GO}\nawait act("a")\nreturn 2')
    report = await versions.migrate(new)
    assert (await versions.migrate(new)).migrated == []
    await versions.finish(new, ("go", 0))
    async with versions.engine(new) as engine:
        run = await engine.get("r")
        (receipt,) = [each.detail for each in await run.history() if each.kind == "migrated"]
        assert (receipt["from_plan_id"], receipt["plan_id"]) == (before.plan_id, report.plan_id)
        assert (await (await run.fork("quote")).status()).plan_id == before.plan_id
        assert await (await run.fork("act", allow=["act"])).result() == 2


async def test_a_function_supplies_and_reshapes_variables(versions):
    await versions.park(versions(f"x = [n, 2]\n{GO}\nreturn x"))
    new = versions(f"x = {{}}\ny = await quote(n)\n{GO}\nreturn x, (lambda: y)()")
    for function, reason in [
        (lambda old: old["z"], "KeyError"),
        (lambda old: {"x": {}, "y": "ten"}, "`y` does not fit"),
        (lambda old: {"x": {}, "y": 1, "why": 1}, "no such variable"),
    ]:
        assert reason in (await versions.migrate(new, variables=function)).blocked[0].reason
    await versions.migrate(new, variables=lambda old: {"x": dict.fromkeys(old["x"]), "y": 5})
    assert await versions.finish(new, ("go", 0)) == ({1: None, 2: None}, 5)


async def test_an_unsettled_effect_blocks(versions):
    old, new = (versions(f'await act("a")\nreturn {n}') for n in (1, 2))
    async with versions.engine(old) as engine:
        engine.lose_reply("act")
        run = await engine.start(old.job(1), id="r")
        await engine.parked(run)
        assert "unsettled" in (await versions.migrate(new)).blocked[0].reason
        with pytest.raises(Conflict, match="unsettled"):
            await restart(run, effects="keep")


async def test_a_failed_step_keeps_its_key_and_its_arguments(versions):
    old = versions('await act("a")')
    async with versions.engine(old) as engine:
        engine.fail("act")
        run = await engine.start(old.job(1), id="r")
        await engine.parked(run)
        (step,) = await run.steps()
    assert (
        "other arguments" in (await versions.migrate(versions('await act("b")'))).blocked[0].reason
    )
    await versions.migrate(new := versions('await act("a")\nreturn 2'))
    async with versions.engine(new) as engine:
        run = await engine.get("r")
        assert (await run.status()).state == "suspended"
        await run.resume()
        assert await run.result() == 2
    assert versions.ledger == [("a", step.key)]


async def test_a_worker_that_holds_the_run_is_fenced(versions):
    old, new = (versions(f'await quote(n)\nawait act("{what}")') for what in ("old", "new"))
    async with versions.engine(old) as engine, AsyncClient(versions.db) as client:
        held = engine.hold("quote")
        run = await engine.start(old.job(1), id="r")
        while not engine.calls("quote"):
            await asyncio.sleep(0.001)
        assert len((await migrate(client, new.job)).migrated) == 1
        held.release()
        await run.result()
    assert versions.effects == ["new"]


async def test_a_thousand_signals_keep_their_order_across_migrations(versions):
    body = f"seen = []\nwhile len(seen) < 1000:\n    seen.append({GO})\nreturn seen, VERSION"
    first, *later = (versions(body, f"VERSION = {n}") for n in range(5))
    await versions.park(first)
    async with AsyncClient(versions.db) as client:
        run = await client.get("r")  # a handle that outlives each Plan

        async def send(numbers):
            await asyncio.gather(*(run.signal("go", n) for n in numbers))

        await send(range(300))  # unread, since no worker is up
        assert (await migrate(client, later[0].job)).migrated
        async with versions.engine(first):
            for start, module in zip((300, 500, 700), later[1:]):
                racing = migrate(client, module.job), send(range(start, start + 200))
                assert (await asyncio.gather(*racing))[0].migrated
        await send(range(900, 1000))
    assert await versions.finish(later[-1]) == (list(range(1000)), 4)


async def test_mail_that_the_new_plan_could_not_read_blocks(versions):
    body = f'{GO}\nawait wait.signal("next", int, within=None)'
    await versions.park(versions(body), signals=[("next", 1)])
    for new, reason in [
        (GO, "never waits"),
        (body.replace('"next", int', '"next", str'), "does not fit"),
    ]:
        assert reason in (await versions.migrate(versions(new))).blocked[0].reason


async def test_a_changed_condition_is_looked_at_again(versions):
    await versions.park(versions("await wait.until(lambda: n > 5, within=10**6)\nreturn 1"))
    new = versions("await wait.until(lambda: n > 0, within=10**6)\nreturn 2")
    await versions.migrate(new)
    assert await versions.finish(new) == 2


@pytest.mark.parametrize("effects, undone", [("undo", ["undo a"]), ("keep", [])])
async def test_a_restart_is_told_what_becomes_of_the_effects(versions, effects, undone):
    await versions.park(versions(f'await act("a")\nawait mail("b")\n{GO}'))
    new = versions('await act("a")\nreturn n')
    async with versions.engine(new) as engine:
        old = await engine.get("r")
        with pytest.raises(Conflict, match="has applied act, mail"):
            await restart(old, new.job)
        with pytest.raises(UsageError):
            await restart(old, new.job, effects="maybe")
        done = await restart(old, new.job, effects=effects)
        assert (done.undone, done.kept) == (
            (["act"], ["mail"]) if undone else ([], ["act", "mail"])
        )
        assert await done.run.result() == 1
        assert (await restart(old, new.job, effects=effects)).run.id == done.run.id == "r-restart"
        with pytest.raises(RunCancelled, match="replaced by"):
            await old.result()
    assert sorted(versions.effects) == ["a", "a", "mail b", *undone]
    assert len({key for what, key in versions.ledger if what == "a"}) == 2
