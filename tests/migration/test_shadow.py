import asyncio

import pytest

from perdure import AsyncClient, RunError, shadow

BODY = """
import random, time
price = await quote(n)
await act(f"charge {price}")
await asyncio.gather(act("left"), act("right"))
try:
    await wait.signal("go", int, within=60)
except TimeoutError:
    raise Rejected("late")
await asyncio.sleep(5)
child = await start(double(n))
await mail("done")
return price, await child, random.random(), time.time()
"""
CHILD = "@flow\nasync def double(n: int) -> int:\n    return 2 * n"


@pytest.fixture
async def rehearse(versions):
    """Over a Run that completed, one that was undone, one cancelled, and one that still waits."""
    old = versions(BODY, CHILD)
    async with versions.engine(old) as engine:
        done, late, stop = [
            await engine.start(old.job(1), id=id) for id in ("done", "late", "stop")
        ]
        await engine.advance(10)
        await done.signal("go", 1)
        await stop.cancel()
        await done.result()
        with pytest.raises(RunError):
            await late.result()
        await engine.parked(await engine.start(old.job(1), id="waits"))
    recorded = list(versions.ledger)

    async def rehearsed(*edit, **options):
        new = versions(BODY.replace(*edit) if edit else BODY, CHILD)
        async with AsyncClient(versions.db) as client:
            found = {run.run_id: run async for run in shadow(client, new.job, **options)}
        assert versions.ledger == recorded
        return found

    return rehearsed


def kinds(run):
    return [(each.kind, each.step) for each in run.differences]


async def test_an_edit_that_changes_nothing_is_the_same_on_every_run(rehearse):
    for edit in [(), ("price", "cost")]:
        found = await rehearse(*edit)
        assert [(run.verdict, run.differences) for run in found.values()] == [("same", [])] * 4


async def test_each_kind_of_difference_is_found(rehearse):
    found = await rehearse("charge {price}", "charge {price + 1}")
    (change,) = found["done"].differences
    assert (change.recorded, change.candidate) == ({"what": "charge 10"}, {"what": "charge 11"})
    assert kinds(found["late"]) == [("arguments", "act"), ("arguments", "undo of act")]

    assert kinds((await rehearse('await mail("done")', ""))["done"])[0] == ("removed", "mail")
    assert kinds((await rehearse("try:", 'await mail("hi")\ntry:'))["waits"]) == [("added", "mail")]
    swapped = await rehearse('act("left"), act("right")', 'act("right"), act("left")')
    assert kinds(swapped["done"]) == [("order", "act")]

    found = await rehearse("return price,", "return {}[price],")
    assert found["done"].differences[-1].candidate == {
        "state": "suspended",
        "reason": "KeyError: 10",
    }
    assert found["late"].verdict == "same"
    hasty = await rehearse("within=60", "within=5")
    assert hasty["done"].differences[-1].candidate["state"] == "failed"


async def test_a_result_that_was_never_recorded_is_not_guessed(rehearse):
    edit = "quote(n)", "quote(n + 1)"
    run = (await rehearse(*edit))["done"]
    assert run.verdict == "unknown" and "quote, with other arguments" in run.stopped
    assert (await rehearse(*edit, assume={"quote": 10}))["waits"].verdict == "same"


async def test_following_rehearses_each_run_as_it_ends(versions):
    old, new = versions("return n"), versions("return n * n")
    async with versions.engine(old) as engine, AsyncClient(versions.db) as client:
        following = shadow(client, new.job, follow=True)
        for n, verdict in [(1, "same"), (2, "different")]:
            heard = asyncio.ensure_future(anext(following))
            await engine.run(old.job(n), id=str(n))
            assert ((run := await heard).run_id, run.verdict) == (str(n), verdict)
        await following.aclose()


async def test_a_run_that_has_not_begun_is_no_evidence(versions):
    old, new = (versions(f"await quote(n)\nawait act({what!r})") for what in "ab")
    async with AsyncClient(versions.db) as client:
        await client.start(old.job(1), id="r")
        assert [run async for run in shadow(client, new.job)] == []
        assert [run.verdict async for run in shadow(client, new.job, ids=["r"])] == ["unknown"]
