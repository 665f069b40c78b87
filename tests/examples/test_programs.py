"""The small examples, each with restarts at its interesting moments."""

import asyncio
import json
from datetime import timedelta

import pytest
from support.cli import ROOT, perdure_json
from support.modules import import_file

from perdure import RunFailed
from perdure.testing import TestEngine

NAMES = ("trip", "fleet", "batcher", "deadline", "cluster", "jobs")
trip, fleet, batcher, deadline, cluster, _ = (
    import_file(ROOT / "examples" / f"{n}.py") for n in NAMES
)


@pytest.mark.parametrize("sold_out", [(), ("flight",), ("car",)])
async def test_a_trip_is_booked_whole_or_not_at_all(sold_out):
    agency = trip.Agency(sold_out)
    async with TestEngine(flows=[trip.book_trip], resources=agency) as engine:
        engine.lose_reply(trip.book)
        run = await engine.start(trip.book_trip(trip.Trip("t-1", "Lisbon", 3)))
        await engine.advance(0)
        await engine.restart(crash=True)
        run = await engine.get(run.id)
        if not sold_out:
            assert {key: kind for kind, key in (await run.result()).items()} == agency.bookings
            assert len(agency.bookings) == 3
        elif sold_out == ("car",):
            with pytest.raises(RunFailed, match="no car is left in Lisbon"):
                await run.result()
            assert agency.bookings == {} and len(engine.calls(trip.cancel)) == 2
        else:
            with pytest.raises(RunFailed, match="no flight"):
                await run.result()
            assert agency.bookings == {} and not engine.calls(trip.cancel)


async def test_a_fleet_deploy_stops_after_too_many_failures(capsys):
    machines = ["a", "broken-1", "b", "broken-2", "broken-3", "c"]
    async with TestEngine(flows=[fleet.deploy_fleet]) as engine:
        run = await engine.start(fleet.deploy_fleet(machines, "2.0", tolerated=0))
        await engine.advance(15)
        await engine.restart()
        report = await (await engine.get(run.id)).result()
    assert (report.updated, sorted(report.failed)) == (["a", "b"], ["broken-1", "broken-2"])
    assert report.skipped == ["broken-3", "c"]
    removed = [line for line in capsys.readouterr().out.splitlines() if "removing" in line]
    assert sorted(removed) == ["broken-1: removing 2.0", "broken-2: removing 2.0"]


async def test_a_batcher_flushes_on_size_quiet_time_and_age():
    async with TestEngine(flows=[batcher.batcher]) as engine:
        run = await engine.start(batcher.batcher())
        for item in "abcdef":
            await run.signal("item", item)
        await engine.advance(31)
        for item, pause in zip("ghij", (29, 29, 29, 29)):
            await run.signal("item", item)
            await engine.advance(pause)
        await engine.restart()
        run = await engine.get(run.id)
        await engine.advance(10)
        await run.signal("item", None)
        assert await run.result() == 3
        batches = [
            (reason, "".join(items))
            async for reason, items in (o.value async for o in run.stream())
        ]
    assert batches == [("size", "abcde"), ("quiet", "f"), ("age", "ghij")]


@pytest.mark.parametrize("confirms", [True, False])
async def test_a_deadline_that_a_signal_moves(confirms):
    async with TestEngine(flows=[deadline.reservation]) as engine:
        later = engine.now + timedelta(days=30)
        run = await engine.start(deadline.reservation(timedelta(days=1)))
        await engine.advance(timedelta(hours=23))
        await run.signal("move", later)
        await engine.advance(timedelta(days=20))
        await engine.restart()
        run = await engine.get(run.id)
        if confirms:
            await run.signal("confirm")
        assert await run.result() == (
            "confirmed" if confirms else f"lapsed at {later:%Y-%m-%d %H:%M}"
        )
        assert (engine.now >= later) != confirms


async def test_concurrent_requests_never_share_a_node():
    async with TestEngine(flows=[cluster.manage_cluster]) as engine:
        run = await engine.start(cluster.manage_cluster(5))
        asked = [run.request("assign", cluster.Assignment(job, 2)) for job in "abc"]
        assert await asyncio.gather(*asked) == [["node-0", "node-1"], ["node-2", "node-3"], []]
        await engine.restart()
        run = await engine.get(run.id)
        freed, _ = await asyncio.gather(run.request("release", "a"), run.signal("shut_down"))
        assert freed == 2
        assert list((await run.result()).values()) == [None, None, "b", "b", None]


def test_a_tree_of_jobs_is_read_from_json_and_run(tmp_path):
    def job(operation, inputs, output):
        return {"operation": operation, "inputs": list(inputs), "output": output}

    left = {"steps": [job("add", "abb", "c"), job("multiply", "cc", "d")]}
    tree = {"steps": [{"branches": [left, job("multiply", "ab", "e")]}, job("add", "de", "f")]}
    given = json.dumps({"tree": tree, "values": {"a": 2, "b": 3}})
    report = perdure_json("run", ROOT / "examples" / "jobs.py", "--input", given, cwd=tmp_path)
    assert report["result"] == {"a": 2, "b": 3, "c": 8, "d": 64, "e": 6, "f": 70}


def test_every_example_checks_clean(tmp_path):
    files = [ROOT / "examples" / f"{name}.py" for name in (*NAMES, "checkout/shop")]
    assert perdure_json("check", *files, cwd=tmp_path) == {"diagnostics": []}
