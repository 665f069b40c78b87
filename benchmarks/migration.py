"""Seconds to migrate waiting Runs, each with an undo and a few variables, on a SQLite file.

python benchmarks/migration.py [RUNS]
"""

import asyncio
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from perdure import AsyncClient, Engine, Retry, effect, flow, migrate, wait


@dataclass
class Order:
    id: int
    items: list[str]


@effect(retry=Retry(3))
async def charge(order: Order) -> str:
    return f"receipt-{order.id}"


@charge.undo
async def refund(order: Order) -> None: ...


@flow(name="checkout")
async def before(order: Order) -> str:
    receipt = await charge(order)
    await wait.signal("approved", bool, within=86400)
    return receipt


@flow(name="checkout")
async def after(order: Order) -> str:
    receipt = await charge(order)
    await wait.signal("approved", bool, within=86400)
    return f"{receipt} for {len(order.items)} items"


async def main(db: Path, count: int) -> None:
    async with Engine(db, flows=[before]) as engine:
        await asyncio.gather(*(engine.start(before(Order(n, ["kettle"]))) for n in range(count)))
        await engine.until_idle()
    for dry_run in (True, False):
        async with AsyncClient(db) as client:
            began, cpu = time.perf_counter(), time.process_time()
            report = await migrate(client, after, dry_run=dry_run)
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        assert len(report.migrated) == count, report.blocked[:1]
        what = "dry run" if dry_run else "migration"
        print(f"{what} of {count} Runs: {seconds:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch) / "runs.db", int(sys.argv[1]) if sys.argv[1:] else 10_000))
