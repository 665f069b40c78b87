"""What an earlier version stored still opens, and its Runs finish."""

import gzip
from decimal import Decimal
from pathlib import Path

import pytest
from support.modules import import_file

from perdure.testing import TestEngine

HERE = Path(__file__).parent
parked = import_file(HERE / "parked.py")
ITEMS = [parked.Item(size="large", price=Decimal(price)) for price in ("1.10", "7")]
RESULTS = {
    "values": [
        parked.Basket(ITEMS),
        {"x": [2**70], "y": [{1, 3}]},
        (1, "ac"),
        [(2, "bc")],
        (1, 3),
        "later",
    ],
    "handling": [7, "KeyError('kept')"],
    "tasks": [7, 2],
    "sleeping": "woke",
    "parent": "woke",
    "scoped": "refused 7",
    "held": "launched",
    "backing off": "backing off",
    "unknown": "found",
    "finished": "finished",
}


@pytest.mark.parametrize("name", ["version-1"])
async def test_parked_runs_finish(name, tmp_path):
    path, done = tmp_path / "store", []
    path.write_bytes(gzip.decompress((HERE / f"{name}.sqlite.gz").read_bytes()))
    steps = [parked.fetch, parked.act, parked.launch]
    async with TestEngine(
        path, steps=steps, now=parked.NOW + parked.DAY / 2, resources=done
    ) as engine:
        runs = {run_id: await engine.get(run_id) for run_id in RESULTS}
        for run_id in ("values", "handling", "tasks", "scoped"):
            await runs[run_id].signal("go", 7)
        await runs["held"].release()
        await runs["unknown"].resolve(applied=True, result="found")
        results = {run_id: await run.result() for run_id, run in runs.items()}
    # By `repr`, since the flows' own classes are not at hand: these are the Plan's copies.
    assert repr(results) == repr(RESULTS)
    assert done == ["undo kept in a scope", "backing off"]
