"""Those whom a Run waits for: the senders of its messages, and an operator."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from perdure.client import AsyncClient
from perdure.testing.simulator.cluster import SimulatedStore
from perdure.testing.simulator.setup import Setup, drawn
from perdure_core.errors import Conflict, ContractError, RunError, RunFinished, UsageError
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.standing import FINISHED, Wait
from perdure_runtime.starting import Prepared
from perdure_runtime.store import runs

if TYPE_CHECKING:
    from perdure.testing.simulator.scenario import Scenario


class SimulatedClient(AsyncClient):
    """It serves one scenario after another, so that it stores and opens the Plan only once."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(actor="the simulator")
        self._catalog = setup.catalog

    def join(self, scenario: Scenario) -> None:
        self._opened, self._seeds = SimulatedStore(scenario), scenario.choices

    def _new_seed(self) -> bytes:
        return self._seeds.randbytes(16)


class People:
    def __init__(self, scenario: Scenario, client: SimulatedClient) -> None:
        self._scenario, self._client = scenario, client
        self._note = scenario.scheduler.note
        #: The Runs, and the waits of Runs, that someone is already seeing to.
        self._attended: set[object] = set()
        self._resumed: set[tuple[str, int]] = set()
        self._messages_sent = 0

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        async def politely() -> None:
            try:
                with contextlib.suppress(RunFinished, RunError, Conflict):  # it has moved on
                    await work
            except (UsageError, ContractError) as mistake:
                self._scenario.scheduler.stop(mistake)

        self._scenario.scheduler.coroutines.append(work)
        self._scenario.outside.spawn(politely())

    def start(self, inputs: dict[str, dict[str, Any]]) -> None:
        plan = self._scenario.setup.plan
        self._client.join(self._scenario)
        for run_id, arguments in inputs.items():
            self._note("{} starts with {!r}", run_id, arguments)
            self._spawn(self._client.start(Prepared(plan, plan.codec.encode(arguments)), id=run_id))

    def notice(self, row: runs.Row) -> None:
        if row.state == "suspended" and row.key not in self._attended:
            self._attended.add(row.key)
            self._note("{} is suspended: {}", row.id, row.standing.reason)
            self._spawn(self._mend(row))
        for wait in row.standing.waits if row.state != "suspended" else ():
            if wait.kind in ("signal", "request", "release"):
                if (row.key, wait) not in self._attended:
                    self._attended.add((row.key, wait))
                    answer = self._release if wait.kind == "release" else self._send
                    self._spawn(answer(row, wait))

    # Senders

    async def _send(self, row: runs.Row, wait: Wait) -> None:
        scenario = self._scenario
        has_deadline = wait.until is not None
        possible = ("duplicate", "no_message", "late_message") if has_deadline else ("duplicate",)
        fault = scenario.fault_at(f"{wait.kind} {wait.name}", possible, odds=3)
        if fault == "no_message":
            return
        left = 7200 if wait.until is None else (wait.until - scenario.scheduler.now) / SECOND
        if fault == "late_message":
            await asyncio.sleep(left + scenario.timing.uniform(-0.005, 0.005))
        else:
            await asyncio.sleep(min(left / 2, scenario.timing.choice((0.01, 1, 60, 3600))))
        if scenario.checks.followed[row.key].row.state in FINISHED:
            return
        value = self._message(wait)
        self._messages_sent += 1
        key = f"message-{self._messages_sent}"
        self._note("{} is sent the {} {}: {!r}", row.id, wait.kind, wait.name, value)
        run = await self._client.get(row.id)
        self._attended.discard((row.key, wait))
        for _ in range(1 + (fault == "duplicate")):
            send = run.signal if wait.kind == "signal" else run.request
            self._spawn(send(wait.name, value, key=key))
            await asyncio.sleep(scenario.latency())

    def _message(self, wait: Wait) -> Any:
        scenario, given = self._scenario, self._scenario.setup.options.messages
        if wait.name in given:
            return drawn(given[wait.name], f"the message {wait.name!r}")
        contract = scenario.choices.choice(scenario.setup.contracts_of(wait.kind, wait.name))
        return scenario.made_up(contract, f"give the message {wait.name!r} a value")

    # The operator

    def cancel(self, run_id: str, reason: str) -> None:
        async def cancel() -> None:
            await asyncio.sleep(self._scenario.latency())
            self._note("an operator cancels {}", run_id)
            await (await self._client.get(run_id)).cancel(reason)

        self._spawn(cancel())

    async def _release(self, row: runs.Row, wait: Wait) -> None:
        await asyncio.sleep(self._scenario.timing.choice((0.01, 60)))
        self._attended.discard((row.key, wait))
        self._note("an operator releases {}", wait.name)
        await (await self._client.get(row.id)).release(wait.name)

    async def _mend(self, row: runs.Row) -> None:
        """Does what the Run's reason suggests, having found out the truth first."""
        scenario = self._scenario
        followed, run = scenario.checks.followed[row.key], await self._client.get(row.id)
        await asyncio.sleep(scenario.timing.choice((0.05, 2, 600)))
        while followed.row.state == "suspended":
            loop = (await run._machine()).loop
            stuck = next(iter(loop.stuck.values()), None)
            with contextlib.suppress(Conflict):
                if isinstance(stuck, Operation):
                    await self._mend_step(run, stuck, followed.key_of(stuck.id))
                else:
                    self._note("an operator compensates {}", run.id)
                    await run.compensate()
            await asyncio.sleep(60)
        self._attended.discard(row.key)

    async def _mend_step(self, run: Any, stuck: Operation, key: str) -> None:
        scenario, world = self._scenario, self._scenario.world
        world.outages.pop(key, None)
        gives_up = scenario.fault_at(f"suspension at {stuck.step}", ("give_up",), odds=3)
        if gives_up or stuck.doubt is None and (run.id, stuck.id) in self._resumed:
            with contextlib.suppress(Conflict):  # an effect in doubt may have no undo
                await run.compensate()
                return self._note("an operator compensates {}", run.id)
        if stuck.doubt is None:
            self._resumed.add((run.id, stuck.id))
            self._note("an operator resumes {}", run.id)
            await run.resume()
        elif not world.under_way[key]:
            applied = world.ledger.get(key)
            self._note("an operator finds {} {}applied", stuck.step, "" if applied else "not ")
            await run.resolve(
                applied=bool(applied), result=applied and applied.result, step=stuck.id
            )
