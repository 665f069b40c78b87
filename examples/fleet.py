"""A release goes to a fleet a few machines at a time, with one child Run for each machine."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from perdure import Rejected, Retry, component, effect, flow, publish, start


@dataclass
class Report:
    updated: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


@effect(retry=Retry(3), idempotent=True)
async def install(machine: str, version: str) -> None:
    print(f"{machine}: installing {version}")


@install.undo
async def roll_back(machine: str, version: str) -> None:
    print(f"{machine}: removing {version}")


@component(retry=Retry(3))
async def is_healthy(machine: str) -> bool:
    return not machine.startswith("broken")


@flow
async def update_machine(machine: str, version: str) -> None:
    await install(machine, version)
    for _ in range(3):
        if await is_healthy(machine):
            return
        await asyncio.sleep(10)
    raise Rejected(f"{machine} is unhealthy on {version}")


@flow
async def deploy_fleet(
    machines: list[str], version: str, window: int = 2, tolerated: int = 1
) -> Report:
    report, waiting, running = Report(), deque(machines), {}
    while True:
        while waiting and len(running) < window and len(report.failed) <= tolerated:
            machine = waiting.popleft()
            running[await start(update_machine(machine, version))] = machine
        if not running:
            break
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        for child in done:
            machine = running.pop(child)
            try:
                await child
                report.updated.append(machine)
            except Rejected as refusal:
                report.failed[machine] = str(refusal)
        publish("progress", len(report.updated) + len(report.failed))
    report.skipped = list(waiting)
    return report
