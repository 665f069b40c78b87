import asyncio
import time

from workload import IN_FLIGHT, STEPS, arguments, payload, report

from perdure import Engine, Retry, component, effect, flow


@component
async def compute(i: int) -> dict:
    return payload(i)


@effect(retry=Retry(3))
async def change(i: int) -> dict:
    return payload(i)


@flow
async def components(steps: int) -> int:
    total = 0
    for i in range(steps):
        total += (await compute(i))["n"]
    return total


@flow
async def effects(steps: int) -> int:
    total = 0
    for i in range(steps):
        total += (await change(i))["n"]
    return total


async def main(row, form, folder, runs):
    chosen = {"components": components, "effects": effects}[form]
    lanes = IN_FLIGHT if row == "many" else 1
    async with Engine(f"{folder}/perdure.db", flows=[chosen]) as engine:

        async def lane(count):
            return [await engine.run(chosen(STEPS)) for _ in range(count)]

        await lane(5)
        began = time.perf_counter()
        results = await asyncio.gather(*(lane(runs // lanes) for _ in range(lanes)))
        report([result for each in results for result in each], began)


asyncio.run(main(*arguments()))
