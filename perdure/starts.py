"""One call of `start`: choosing the Run's Plan, then creating the Run or joining the one there."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from perdure.run import Run, message_letter
from perdure_core.errors import Conflict, ContractError, RunFinished, UsageError
from perdure_runtime.evolution.routing import Destination, Route
from perdure_runtime.machine import events
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.starting import Prepared, check_same_start
from perdure_runtime.store import heads, plans, rollouts, runs
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.client import AsyncClient

IfRunning = Literal["join", "refuse", "replace"]
IfFinished = Literal["return", "new"]
#: A name and a value, and optionally a key.
Signal = tuple[str, Any] | tuple[str, Any, str]

_UNDEPLOYED = Route()
_MISFITS = (ContractError, UsageError)


class _Placed(NamedTuple):
    """The start, as one Plan takes it."""

    prepared: Prepared
    letter: runs.Letter | None
    new: runs.NewRun
    may_create: bool = True


class _Outcome(NamedTuple):
    #: None if the start must be placed again.
    row: runs.Row | None
    #: For a new Run, what to do once it is on disk.
    then: Callable[[], None] | None = None


@dataclass(slots=True)
class Start:
    client: AsyncClient
    prepared: Prepared
    flow: str
    seed: bytes
    id: str
    if_running: IfRunning
    if_finished: IfFinished
    signal: Signal | None

    async def run(self) -> Run[Any]:
        while True:
            route = self.client._routes.get(self.flow, _UNDEPLOYED)
            try:
                placed = self._by_route(route)
            except _MISFITS:
                if route.head and await self.client._read_route(self.flow) != route:
                    continue  # it was a former head that refused
                if (joining := await self._for_existing_run(route)) is None:
                    raise
                placed = joining
            row, then = await self._write(placed, route)
            if row is None:
                await self.client._read_route(self.flow)
            elif then is not None or await self._join(row, placed):
                return Run(self.client, row)

    def _by_route(self, route: Route) -> _Placed:
        chosen = route.choose(self.id)
        if chosen is None or route.head is None or self.prepared.for_plan is None:
            return self._placed(self.prepared)
        if chosen is route.head:
            return self._at(chosen)
        with contextlib.suppress(*_MISFITS):
            return self._at(chosen)
        # A canary must not turn callers away. This Run is evidence for neither arm.
        return self._at(route.head._replace(arm=None))

    def _at(self, destination: Destination) -> _Placed:
        release = destination.release
        is_in_hand = release.plan_id == self.prepared.plan.plan.id
        prepared = self.prepared if is_in_hand else self._for_plan(release.plan)
        return self._placed(prepared, release.pin, destination.arm)

    async def _for_existing_run(self, route: Route) -> _Placed | None:
        """A start that is repeated must fit its Run's Plan, which need not be the head."""
        if route.head is None:
            return None
        row = await self.client._store.read(lambda db: runs.by_id(db, self.id))
        if not row or row.flow != self.flow or not self._keeps(row):
            return None
        return self._placed(self._for_plan(row.plan))._replace(may_create=False)

    def _for_plan(self, key: int) -> Prepared:
        for_plan = self.prepared.for_plan
        return for_plan(self.client._open_stored(key)) if for_plan else self.prepared

    def _placed(self, prepared: Prepared, build: str = "", arm: int | None = None) -> _Placed:
        actor, plan = self.client.actor, prepared.plan
        key = self.client._keys.get(plan, 0)  # the Plan is stored only with a Run
        new = runs.NewRun(
            self.id,
            self.flow,
            key,
            prepared.args,
            self.seed,
            actor,
            prepared.given,
            build=build,
            arm=arm,
        )
        return _Placed(
            prepared, self.signal and message_letter(plan, "signal", actor, *self.signal), new
        )

    def _keeps(self, existing: runs.Row) -> bool:
        if existing.state in FINISHED:
            return self.if_finished != "new"
        return self.if_running != "replace"

    async def _write(self, placed: _Placed, route: Route) -> _Outcome:
        def created(outcome: _Outcome) -> None:
            """The worker takes the Run up even if the caller is cancelled meanwhile."""
            if outcome.row is not None and outcome.then is not None:
                if not placed.new.plan:
                    self.client._saved(placed.prepared.plan, outcome.row.plan)
                self.client._heads.add(outcome.row.plan)
                outcome.then()

        return await self.client._store.write(lambda db: self._create(db, placed, route), created)

    def _create(self, db: Database, placed: _Placed, route: Route) -> _Outcome:
        prepared, letter, new, may_create = placed
        existing = runs.by_id(db, new.id)
        if existing and (
            self._keeps(existing) or letter and runs.is_repeat(db, existing.key, letter)
        ):
            return _Outcome(existing)
        if not may_create or prepared.for_plan and heads.revision(db, new.flow) != route.revision:
            return _Outcome(None)
        if existing and existing.state not in FINISHED:
            cancel = events.Cancel(0, new.actor, "replaced by a new Run", True)
            runs.append_to_inbox(db, existing.key, cancel)
        if not new.plan:
            new = new._replace(plan=plans.ensure(db, prepared.plan.plan))
        if route.head is None and new.plan not in self.client._heads:
            heads.offer(db, {new.flow: new.plan})
        if existing:  # its id decides its arm, so it is no new toss of the gates' coin
            new = new._replace(arm=None)
        if new.arm is not None:
            rollouts.count_start(db, new.arm)
        generation = existing.generation + 1 if existing else 0
        row, then = self.client._insert(db, new, generation, alone=letter is None)
        if letter is not None:
            runs.post(db, row.key, letter)
        return _Outcome(row, then)

    async def _join(self, row: runs.Row, placed: _Placed) -> bool:
        """False if the Run ended before it could take the signal, and a new one is wanted."""
        if row.state not in FINISHED and self.if_running == "refuse":
            raise Conflict(
                f"Run {self.id!r} has not finished; use another id, or if_running='join'"
            )
        store, catalog = self.client._store, self.client._catalog
        await check_same_start(store, catalog, row, placed.new, placed.prepared.plan)
        if self.signal is not None:
            name, value, *key = self.signal
            try:
                await Run(self.client, row).signal(name, value, key=key[0] if key else None)
            except RunFinished:
                if self.if_finished != "new":
                    raise
                return False
        return True
