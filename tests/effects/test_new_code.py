"""Runs that sleep through a release, and a store that has grown old."""

import sys

import pytest
from support.modules import import_source
from support.world import note

from perdure import flow
from perdure.testing import TestEngine

APP = """
import asyncio, random, uuid
from dataclasses import dataclass
from perdure import component, flow

@dataclass
class Parcel:
    label: str

@component
async def pack(label: str) -> Parcel:
    return Parcel(label)

@component
async def post(parcel: Parcel) -> str:
    return repr(parcel)

@flow
async def deliver() -> str:
    parcel = await pack(uuid.uuid4().hex)
    await asyncio.sleep(3600)
    return await post(parcel)
"""
FIELD = "    label: str\n"


async def after_a_release(tmp_path, source):
    """The label that the Run drew on the old code, and its status on the new."""
    old, new = import_source(tmp_path, APP), import_source(tmp_path, source)
    async with TestEngine(tmp_path / "db", [old.deliver]) as engine:
        await engine.parked(await engine.start(old.deliver(), id="r"))
        label = engine.calls(old.pack)[0].arguments["label"]
    del sys.modules[old.__name__]  # a new process would not have the old classes
    async with TestEngine(tmp_path / "db", [new.deliver]) as engine:
        run = await engine.get("r")
        await engine.advance(7200)
        status = await run.status()
        return label, await run.result() if status.state == "completed" else status


@pytest.mark.parametrize(
    ("before", "after", "posted"),
    [
        ("    parcel = await", "    random.random()\n    parcel = await", "Parcel(label='{}')"),
        (FIELD, FIELD + "    weight: int = 1\n", "Parcel(label='{}', weight=1)"),
    ],
)
async def test_a_sleeping_run_finishes_with_what_it_had(tmp_path, before, after, posted):
    label, result = await after_a_release(tmp_path, APP.replace(before, after))
    assert result == posted.format(label)


@pytest.mark.parametrize(
    ("before", "after"), [(FIELD, FIELD + "    weight: int\n"), ("Parcel", "Package")]
)
async def test_a_value_never_reaches_a_step_half_built(tmp_path, before, after):
    label, outcome = await after_a_release(tmp_path, APP.replace(before, after))
    assert outcome.state in ("waiting", "suspended") and "post" in outcome.reason


@flow
async def brief() -> str:
    return await note("x")


async def instructions_to_start_and_claim(finished):
    """SQLite's own count of its work, which no load on the machine changes."""
    async with TestEngine(flows=[brief]) as engine:
        await engine.run(brief())
        columns = "flow, plan, created_at, updated_at, version, state, epoch, standing"
        copies = (
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
            f" INSERT INTO runs (id, generation, {columns}) SELECT i, 0, {columns} FROM n, runs"
        )
        await engine._store.write(lambda db: db.execute(copies, (finished,)))
        counted = []
        for db in (engine._store._reader, engine._store.writer._db):
            db._connection.set_progress_handler(lambda: bool(counted.append(1)), 1)
        await engine.restart(crash=True)
        run = await engine.start(brief())
        await run.cancel()
        await engine.advance(0)
        return len(counted)


async def test_finished_runs_cost_nothing_at_start_up_or_in_a_claim():
    few, many = [await instructions_to_start_and_claim(count) for count in (10, 50_000)]
    assert 0 < many < 2 * few
