"""A handle on one Run."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from perdure import inspection, operating, replaying
from perdure.records import HistoryEntry, Output, PendingStep, Replay, Status, Wait
from perdure_core.errors import (
    PlanError,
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
from perdure_runtime.machine.library.recorded import moment
from perdure_runtime.machine.machine import Machine
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.starting import check_id, first_event
from perdure_runtime.store import lineage, runs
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
        """Also keeps `_plan` up to date, which a migration changes."""
        self._row = await self._store.read(lambda db: runs.by_key(db, self._key))
        return self._row

    # Reading

    async def status(self) -> Status:
        return status_of(await self._read(), self._plan)

    async def result(self, *, timeout: Duration | None = None) -> R:
        """Raises `RunFailed`, `RunCancelled` or `RunSuspended` if there is none."""
        if timeout is not None:
            async with self._within(timeout, "result"):
                return await self.result()
        row = await self._read()
        while row.state != "completed" and row.state not in _ERRORS:
            await self._store.changed(self._key, row.version)
            row = await self._read()
        if row.state != "completed":
            raise self._error(row)
        return self._plan.codec.decode(row.standing.value)  # type: ignore[no-any-return]

    @contextlib.asynccontextmanager
    async def _within(self, timeout: Duration | None, what: str) -> AsyncIterator[None]:
        seconds = None if timeout is None else span(timeout, "timeout")
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise TimeoutError(
                f"Run {self.id!r} gave no {what} within {seconds} s, and goes on;"
                f" `perdure runs show {self.id}` says what it waits for"
            ) from None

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

        async with self._within(timeout, f"value {name!r}" if kind == "value" else kind):
            while True:
                row, found = await self._store.read(look)
                self._row = row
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
        rows = await self._store.read(lambda db: runs.history(db, self._key))
        history = [event for _, data in rows for event in events.decode_events(data)]
        keys = await self._store.read(lambda db: lineage.plan_keys(db, history))
        plans = {plan_id: self._client._open_stored(key) for plan_id, key in keys.items()}
        return inspection.history(next(iter(plans.values()), self._plan), history, plans)

    async def _machine(self) -> Machine:
        plan = self._plan
        return await self._store.read(lambda db: inspection.machine_of(plan, db, self._row))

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
        await self._send("signal", name, value, key)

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
        await self._send("request", name, value, key)
        return await self._output("reply", key, timeout)

    async def _send(
        self, kind: Literal["signal", "request"], name: str, value: Any, key: str | None
    ) -> None:
        while True:
            row = await self._read()
            letter = message_letter(self._plan, kind, self._client.actor, name, value, key)
            with contextlib.suppress(runs.PlanChanged):
                return await self._post(letter._replace(plan=row.plan))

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
        reason = reason.encode(errors="replace").decode()
        event = events.Cancel(0, self._client.actor, reason, compensate)
        try:
            await self._post(
                operating.letter(event, ["cancel", reason, compensate], key, precondition)
            )
        except RunFinished:
            if (await self._read()).state != "cancelled":
                raise

    async def resume(self, *, key: str | None = None, precondition: str | None = None) -> None:
        """Try again what suspended the Run. If it is not suspended, nothing happens."""
        await operating.send(self, operating.resume, ["resume"], key, precondition)

    async def compensate(self, *, key: str | None = None, precondition: str | None = None) -> None:
        """Give up on a suspended Run: undo what it did, or may have done, and fail it."""
        await operating.send(self, operating.compensate, ["compensate"], key, precondition)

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
        if not isinstance(applied, bool) or not applied and result is not None:
            raise UsageError("resolve takes applied=True with the result, or applied=False alone")
        decide = functools.partial(operating.resolve, applied=applied, result=result, step=step)
        await operating.send(self, decide, ["resolve", applied, result, step], key, precondition)

    async def release(
        self,
        step: str | int | None = None,
        *,
        key: str | None = None,
        precondition: str | None = None,
    ) -> None:
        """Let held effects go: all of them, or those of one step."""
        decide = functools.partial(operating.release, step=step)
        await operating.send(self, decide, ["release", step], key, precondition)

    # Going back

    async def replay(self) -> Replay:
        """Rebuild the Run from its first event and compare it with what is stored."""
        await self._read()
        try:
            plan = self._plan
        except PlanError as error:
            return Replay(self.id, "unavailable", str(error))
        return await self._store.read(lambda db: replaying.replay(plan, db, self._key))

    async def fork(
        self, step: str | int, *, id: str | None = None, allow: Iterable[str] = ()
    ) -> Run[R]:
        """Start a new Run from just before a step: the first of that name, or one by its number.

        It inherits no undos. Its mutating effects wait for `release`, but for those in `allow`.
        """
        return type(self)(self._client, await replaying.fork(self, step, id, allow))
