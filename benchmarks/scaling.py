"""Perdure alone: each kind of work at its usual size and at ten times that.

    python benchmarks/scaling.py

Work that grows no faster than its size shows about the same cost for each item in both columns.
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from perdure import AsyncClient, Engine, component, flow, start, wait


@component
async def step(i: int) -> dict:
    return {"n": i, "note": "x" * 40}


@component
def sync_step(i: int) -> dict:
    return {"n": i, "note": "x" * 40}


@flow
async def loop(count: int) -> int:
    total = 0
    for i in range(count):
        total += (await step(i))["n"]
    return total


@flow
async def sync_loop(count: int) -> int:
    return sum([(await sync_step(i))["n"] for i in range(count)])


@flow
async def collecting_loop(count: int) -> int:
    results = [await step(i) for i in range(count)]
    return sum(result["n"] for result in results)


@flow
async def fan_out(count: int) -> int:
    return sum(result["n"] for result in await asyncio.gather(*map(step, range(count))))


@flow
async def leaf(i: int) -> int:
    return (await step(i))["n"]


@flow
async def children(count: int) -> int:
    return sum(await asyncio.gather(*[await start(leaf(i)) for i in range(count)]))


@flow
async def loop_then_wait(count: int) -> int:
    return await loop(count) + await wait.signal("go", int, within=None)


async def whole_run(engine, chosen, count):
    began = time.perf_counter()
    assert await engine.run(chosen(count)) == sum(range(count))
    return (time.perf_counter() - began) / count


async def signal_to_result(engine, count):
    """From a parked Run, so this is also the cost of a resume after `count` steps."""
    times = []
    for _ in range(5):
        run = await engine.start(loop_then_wait(count))
        while (await run.status()).state != "waiting":
            await asyncio.sleep(0.005)
        began = time.perf_counter()
        await run.signal("go", 1)
        assert await run.result() == sum(range(count)) + 1
        times.append(time.perf_counter() - began)
    return statistics.median(times)


async def bytes_for_each_step(folder, runs):
    path = Path(folder, f"size-{runs}.db")
    async with Engine(path, [loop]) as engine:
        await asyncio.gather(*(engine.run(loop(10)) for _ in range(runs)))
    async with AsyncClient(path) as client:
        assert len(await client.list(state="completed")) == runs
    return os.path.getsize(path) / runs / 10


async def main():
    work = {
        "A loop of n steps": (loop, 1000),
        "A loop of n sync steps": (sync_loop, 1000),
        "A loop that collects n results": (collecting_loop, 1000),
        "Fan out n steps and join": (fan_out, 1000),
        "Start n child Runs and join": (children, 200),
    }
    print("| Work | n | At n | At 10n |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as folder:
        async with Engine(Path(folder, "scaling.db"), [leaf]) as engine:
            for title, (chosen, count) in work.items():
                await whole_run(engine, chosen, 5)
                costs = [await whole_run(engine, chosen, size) for size in (count, count * 10)]
                print(
                    f"| {title} | {count:,} |", *(f"{cost * 1e6:,.0f} µs each |" for cost in costs)
                )
            costs = [await signal_to_result(engine, size) for size in (100, 1000)]
            print(
                "| Signal to result, after n steps | 100 |",
                *(f"{cost * 1e3:.1f} ms |" for cost in costs),
            )
        sizes = [await bytes_for_each_step(folder, runs) for runs in (500, 5000)]
        print(
            "| Store size, n 10-step Runs | 500 |",
            *(f"{size:.0f} bytes a step |" for size in sizes),
        )


if __name__ == "__main__":
    asyncio.run(main())
