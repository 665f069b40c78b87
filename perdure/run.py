"""A handle on one Run."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from perdure import inspection
from perdure.records import HistoryEntry, Output, PendingStep, Status, Wait
from perdure_core.errors import (
    Conflict,
    RunCancelled,
    RunError,
    RunFailed,
    RunFinished,
    RunSuspended,
    UnstorableValue,
    UsageError,
)
from perdure_core.policies import Duration, span
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.library.operations import HELD, SENT, Operation
from perdure_runtime.machine.library.recorded import moment
from perdure_runtime.machine.library.scopes import Barrier
from perdure_runtime.machine.machine import Divergence, Machine
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.starting import check_id, first_event
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.client import AsyncClient

R = TypeVar("R")

_ERRORS: dict[str, type[RunError]] = {
    "failed": RunFailed,
    "cancelled": RunCancelled,
    "suspended": RunSuspended,
}
_STREAM_PAGE = 500


def status_of(row: runs.Row, plan: OpenPlan) -> Status:
    standing = row.standing
    file, line = plan.plan.source.position(standing.place)
    return Status(
        row.id,
        row.flow,
        plan.plan.id,
        standing.state,  # type: ignore[arg-type]
        standing.reason or None,
        file,
        line,
        tuple(
            Wait(kind=w.kind, name=w.name, until=None if w.until is None else moment(w.until))
            for w in standing.waits
        ),
        moment(row.created_at),
        moment(row.updated_at),
        str(row.version),
    )


def message_letter(
    plan: OpenPlan,
    kind: Literal["signal", "request"],
    actor: str,
    name: str,
    value: Any,
    key: str | None = None,
) -> runs.Letter:
    event = events.Message(0, kind, name, plan.message(kind, name, value), key or "", actor)
    if key is None:
        return runs.Letter(event)
    check_id(key, "a key")
    return runs.Letter(event, key, fingerprint([kind, name, value]))


class Run(Generic[R]):
    def __init__(self, client: AsyncClient, row: runs.Row) -> None:
        self.id = row.id
        self._client = client
        self._store = client._store
        self._row = row
        self._key = row.key

    def __repr__(self) -> str:
        return f"<Run {self.id!r}>"

    @property
    def _plan(self) -> OpenPlan:
        return self._client._plan(self._row)

    async def _read(self) -> runs.Row:
        return await self._store.read(lambda db: runs.by_key(db, self._key))

    # Reading

    async def status(self) -> Status:
        return status_of(await self._read(), self._plan)

    async def result(self, *, timeout: Duration | None = None) -> R:
        """Raises `RunFailed`, `RunCancelled` or `RunSuspended` if there is none."""
        if timeout is not None:
            return await asyncio.wait_for(self.result(), span(timeout, "timeout"))
        row = await self._read()
        while row.state != "completed" and row.state not in _ERRORS:
            await self._store.changed(self._key, row.version)
            row = await self._read()
        if row.state != "completed":
            raise self._error(row)
        return self._plan.codec.decode(row.standing.value)  # type: ignore[no-any-return]

    def _error(self, row: runs.Row) -> Exception:
        standing = row.standing
        if row.state == "completed":
            return RunFinished(f"Run {self.id!r} completed without giving it")
        try:
            cause = self._plan.codec.decode(standing.value) if standing.value else None
        except UnstorableValue:
            cause = None
        return _ERRORS[row.state](
            self.id, standing.reason, cause, *self._plan.plan.source.position(standing.place)
        )

    async def input(self) -> dict[str, Any]:
        return self._plan.codec.decode((await first_event(self._store, self._key)).args)  # type: ignore[no-any-return]

    async def value(self, name: str, *, timeout: Duration | None = None) -> Any:
        """The latest value published under this name, once there is one."""
        return await self._output("value", name, timeout)

    async def _output(self, kind: str, name: str, timeout: Duration | None) -> Any:
        def look(db: Database) -> tuple[runs.Row, runs.OutputRow | None]:
            return runs.by_key(db, self._key), runs.latest_output(db, self._key, kind, name)

        async with asyncio.timeout(None if timeout is None else span(timeout, "timeout")):
            while True:
                row, found = await self._store.read(look)
                if found is not None:
                    return self._plan.codec.decode(found.value)
                # A request is kept while the Run is suspended, and may yet be answered.
                if row.state in FINISHED or row.state == "suspended" and kind == "value":
                    raise self._error(row)
                await self._store.changed(self._key, row.version)

    async def stream(self, *, after: int = 0) -> AsyncIterator[Output]:
        """Every published value and emitted chunk, in order, until the Run ends or is suspended."""
        while True:
            row = await self._read()
            page = await self._page(after)
            for found in page:
                after = found.key
                if found.kind in ("value", "chunk"):
                    yield Output(
                        found.name, self._plan.codec.decode(found.value), found.kind, found.key
                    )
            if page:
                continue
            if row.state == "suspended":
                raise self._error(row)
            if row.state in FINISHED:
                return
            await self._store.changed(self._key, row.version)

    async def _page(self, after: int) -> list[runs.OutputRow]:
        return await self._store.read(lambda db: runs.outputs(db, self._key, after, _STREAM_PAGE))

    async def history(self) -> list[HistoryEntry]:
        return inspection.history(
            self._plan, await self._store.read(lambda db: runs.history(db, self._key))
        )

    async def _machine(self) -> Machine:
        stored = await self._store.read(lambda db: runs.continuation(db, self._key))
        try:
            return inspection.restore(self._plan, stored)
        except Divergence as error:
            raise Conflict(f"Run {self.id!r} cannot be rebuilt here: {error}") from None

    async def variables(self) -> dict[str, Any]:
        """The flow's own variables at its last commit. A finished Run has none."""
        if (await self._read()).state in FINISHED:
            return {}
        found = inspection.variables(self._plan, await self._machine())
        return await self.input() if found is None else found

    async def steps(self) -> list[PendingStep]:
        """The steps that are under way, waiting for a retry or a release, or in doubt."""
        if (await self._read()).state in FINISHED:
            return []
        progress = await self._store.read(
            lambda db: runs.outputs_of_kind(db, self._key, "progress")
        )
        return inspection.pending_steps(self._plan, await self._machine(), progress)

    async def incidents(self) -> list[str]:
        """Late answers that contradicted what the Run had already acted on."""
        rows = await self._store.read(lambda db: runs.outputs_of_kind(db, self._key, "incident"))
        return [self._plan.codec.decode(row.value) for row in rows]

    # Messages

    async def signal(self, name: str, value: Any = None, *, key: str | None = None) -> None:
        """With a `key`, it is delivered once however often it is sent."""
        await self._post(message_letter(self._plan, "signal", self._client.actor, name, value, key))

    async def request(
        self,
        name: str,
        value: Any = None,
        *,
        key: str | None = None,
        timeout: Duration | None = None,
    ) -> Any:
        """Send a message and wait for the flow's reply. The same `key` gets the same reply."""
        key = key or os.urandom(12).hex()
        await self._post(
            message_letter(self._plan, "request", self._client.actor, name, value, key)
        )
        return await self._output("reply", key, timeout)

    async def _post(self, letter: runs.Letter) -> None:
        posted = self._store.write(lambda db: runs.post(db, self._key, letter))
        self._client._posted(self._key)
        await posted

    # Operator commands. Each takes a `key` to make it safe to repeat, and a `precondition`.

    async def cancel(
        self,
        reason: str = "",
        *,
        compensate: bool = True,
        key: str | None = None,
        precondition: str | None = None,
    ) -> None:
        """Raise `CancelledError` in the flow, then undo its effects."""
        event = events.Cancel(
            0, self._client.actor, reason.encode(errors="replace").decode(), compensate
        )
        try:
            await self._post(self._letter(event, key, precondition))
        except RunFinished:
            if (await self._read()).state != "cancelled":
                raise

    async def resume(self, *, key: str | None = None, precondition: str | None = None) -> None:
        """Try again what suspended the Run."""

        def check(machine: Machine) -> None:
            if any(isinstance(stuck, Barrier) for stuck in machine.loop.stuck.values()):
                raise Conflict(
                    f"Run {self.id!r} stands at an irreversible effect; use compensate or cancel"
                )

        letter = self._letter(events.Resume(0, self._client.actor), key, precondition)
        if await self._is_new(letter) and (await self._read()).state == "suspended":
            await self._check_if_loadable(check)
            await self._post(letter)

    async def compensate(self, *, key: str | None = None, precondition: str | None = None) -> None:
        """Give up on a suspended Run: undo what it did, or may have done, and fail it."""

        def check(machine: Machine) -> None:
            for stuck in machine.loop.stuck.values():
                if (
                    isinstance(stuck, Operation)
                    and stuck.doubt is not None
                    and not (stuck.safety or {})["undo"]
                ):
                    raise Conflict(f"{stuck.step} may have acted and has no undo; resolve it first")

        letter = self._letter(events.Compensate(0, self._client.actor), key, precondition)
        if await self._is_new(letter):
            if (state := (await self._read()).state) not in ("suspended", "compensating"):
                raise Conflict(f"Run {self.id!r} is {state}, not suspended; use cancel")
            await self._check_if_loadable(check)
            await self._post(letter)

    async def resolve(
        self,
        *,
        applied: bool,
        result: Any = None,
        step: str | int | None = None,
        key: str | None = None,
        precondition: str | None = None,
    ) -> None:
        """Say what became of an unknown effect. `step` picks one of several, by name or number."""
        letter = self._letter(
            events.Resolve(0, self._client.actor, 0, applied, b""),
            key,
            precondition,
            [step, result],
        )
        if not await self._is_new(letter):
            return
        chosen = await self._operations(
            step, "unknown effect", lambda each: each.doubt is not None and each.phase != SENT
        )
        if len(chosen) > 1:
            listed = ", ".join(f"{each.id} ({each.step})" for each in chosen)
            raise UsageError(
                f"Run {self.id!r} has several unknown effects; choose a step from {listed}"
            )
        plan, value = self._plan, b""
        if applied:
            value = plan.codec.encode(plan.read(plan.program.steps[chosen[0].step].output, result))
        await self._post(
            letter._replace(
                event=events.Resolve(0, self._client.actor, chosen[0].id, applied, value)
            )
        )

    async def release(
        self,
        step: str | int | None = None,
        *,
        key: str | None = None,
        precondition: str | None = None,
    ) -> None:
        """Let effects declared `release="explicit"` go: all that are held, or those of one step."""
        letter = self._letter(events.Release(0, self._client.actor, []), key, precondition, step)
        if await self._is_new(letter):
            held = await self._operations(step, "held effect", lambda each: each.phase == HELD)
            await self._post(
                letter._replace(
                    event=events.Release(0, self._client.actor, [each.id for each in held])
                )
            )

    def _letter(
        self, event: events.Command, key: str | None, precondition: str | None, more: Any = None
    ) -> runs.Letter:
        if key is not None:
            check_id(key, "a key")
        if precondition is not None and not (precondition.isascii() and precondition.isdigit()):
            raise UsageError("a precondition is the token from the Run's status")
        digest = fingerprint([type(event).__name__, msgspec.structs.astuple(event)[2:], more])
        return runs.Letter(event, key, digest, None if precondition is None else int(precondition))

    async def _is_new(self, letter: runs.Letter) -> bool:
        def look(db: Database) -> bool:
            if runs.is_repeat(db, self._key, letter):
                return False
            runs.check_open(db, self._key, letter)
            return True

        return await self._store.read(look)

    async def _check_if_loadable(self, check: Callable[[Machine], None]) -> None:
        try:
            machine = await self._machine()
        except Conflict:
            return  # a worker may have what this process lacks
        check(machine)

    async def _operations(
        self, step: str | int | None, what: str, wanted: Callable[[Operation], bool]
    ) -> list[Operation]:
        operations = (await self._machine()).loop.operations.values()
        found = [
            each
            for each in operations
            if wanted(each) and step in (None, each.step, each.id, str(each.id))
        ]
        if not found:
            raise Conflict(
                f"Run {self.id!r} has no {what}" + ("" if step is None else f" {step!r}")
            )
        return found
