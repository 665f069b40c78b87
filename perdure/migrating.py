"""Moving a flow's Runs in flight to another Plan."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perdure import inspection
from perdure_core.errors import PlanError, UsageError, describe
from perdure_core.ir.plan import Plan
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.evolution.migration import Blocked
from perdure_runtime.evolution.migration.moving import Move, Mover
from perdure_runtime.evolution.migration.outline import Outline
from perdure_runtime.evolution.routing import route_of
from perdure_runtime.machine import events
from perdure_runtime.machine.machine import Machine
from perdure_runtime.store import migrating, plans, runs
from perdure_runtime.store.migrating import Candidate, Destination, Snapshot
from perdure_runtime.store.sqlite import Database
from perdure_runtime.worker.watchdog import Watchdog

if TYPE_CHECKING:
    from perdure.client import AsyncClient, Target

#: Gets the flow's variables, and gives those to set or replace.
Variables = Callable[[dict[str, Any]], Mapping[str, Any] | None]

#: Runs in one transaction: few enough that workers hardly wait for it.
_BATCH = 200
_STATES = ("running", "waiting", "suspended", "compensating")


@dataclass(frozen=True)
class MovedRun:
    run_id: str
    from_plan_id: str
    #: The new Plan's steps and waits that lie behind the Run, so that it will not do them.
    passed: list[str]
    #: Variables that keep their old values, though the new Plan computes them another way.
    kept: list[str]
    supplied: list[str]


@dataclass(frozen=True)
class BlockedRun:
    run_id: str
    reason: str


@dataclass(frozen=True)
class Migration:
    plan_id: str
    dry_run: bool
    #: In a dry run, those that could move.
    migrated: list[MovedRun] = field(default_factory=list)
    blocked: list[BlockedRun] = field(default_factory=list)


async def open_target(client: AsyncClient, target: Target) -> OpenPlan:
    """A name stands for that flow's head."""
    if isinstance(target, str):
        return await client._open_named(target)
    return client._links.of(client._open_source(target))


def destination(db: Database, plan: Plan) -> Destination:
    """If the Plan has been released with a build of its own, its Runs need that build."""
    pins = [each.pin for each in route_of(db, plan.entry).releases if each.plan_id == plan.id]
    return Destination(plans.ensure(db, plan), pins[0] if pins else "")


async def migrate(
    client: AsyncClient,
    target: Target,
    *,
    dry_run: bool = False,
    ids: Iterable[str] | None = None,
    state: str | None = None,
    from_plan: str | None = None,
    variables: Variables | None = None,
) -> Migration:
    """Move each unfinished Run of the flow to `target`, if that can be shown to be safe."""
    if state not in (None, *_STATES):
        raise UsageError(f"only unfinished Runs migrate; state is one of {', '.join(_STATES)}")
    if isinstance(ids, str):
        raise UsageError("ids= takes a list of Run ids")
    migrator = _Migrator(client, await open_target(client, target), dry_run, variables)
    chosen = await migrator.choose(ids, state, from_plan)
    for first in range(0, len(chosen), _BATCH):
        await migrator.move(chosen[first : first + _BATCH])
    return migrator.report


class _Migrator:
    def __init__(
        self, client: AsyncClient, target: OpenPlan, dry_run: bool, variables: Variables | None
    ) -> None:
        self._client, self._store, self._target = client, client._store, target
        self._variables = variables
        self._outline = Outline(target.plan)
        self._movers: dict[int, Mover | str] = {}
        self._plan_ids: dict[int, str] = {}
        self.report = Migration(target.plan.id, dry_run)

    async def choose(
        self, ids: Iterable[str] | None, state: str | None, from_plan: str | None
    ) -> list[Candidate]:
        flow, store = self._target.plan.entry, self._store
        found = await store.read(lambda db: migrating.candidates(db, flow))
        self._plan_ids = {key: plan_id for key, plan_id, *_ in await store.read(plans.listed)}
        if ids is not None:
            wanted = set(ids)
            found = [each for each in found if each.id in wanted]
            for run_id in sorted(wanted - {each.id for each in found}):
                row = (await self._client.get(run_id))._row
                if row.flow != flow:
                    raise UsageError(f"Run {run_id!r} is of flow {row.flow}, not {flow}")
                self.report.blocked.append(BlockedRun(run_id, f"it has finished ({row.state})"))
        prefix = "" if from_plan is None else "sha256:" + from_plan.removeprefix("sha256:")
        sources = {key for key, plan_id in self._plan_ids.items() if plan_id.startswith(prefix)}
        if from_plan is not None and not sources:
            raise UsageError(f"{store.label} has no Plan {from_plan}; see `perdure plans list`")
        return [
            each
            for each in found
            if each.plan in sources
            and self._plan_ids[each.plan] != self._target.plan.id
            and state in (None, each.state)
        ]

    async def move(self, batch: list[Candidate]) -> None:
        for key in {each.plan for each in batch} - self._movers.keys():
            self._movers[key] = self._mover(key)
        watchdog = inspection.watchdog()
        proved = await self._store.read(lambda db: [self._prove(db, e, watchdog) for e in batch])
        if self.report.dry_run or all(isinstance(each, str) for each in proved):
            await asyncio.sleep(0)
        else:
            proved = await self._store.write(functools.partial(self._write, batch, proved))
        for run, outcome in zip(batch, proved):
            if isinstance(outcome, str):
                self.report.blocked.append(BlockedRun(run.id, outcome))
                continue
            move, source = outcome[1], self._plan_ids[run.plan]
            self.report.migrated.append(
                MovedRun(run.id, source, move.passed, move.kept, move.supplied)
            )
            if not self.report.dry_run:
                self._store.announce(run.key)
                if move.wakes:
                    self._client._posted(run.key)

    def _mover(self, key: int) -> Mover | str:
        try:
            old = self._client._open_stored(key)
        except PlanError as error:
            return f"its Plan cannot be loaded: {error}"
        supplier = functools.partial(self._supply, old) if self._variables else None
        return Mover(Outline(old.plan), self._outline, supplier)

    def _supply(self, old: OpenPlan, machine: Machine) -> dict[str, bytes]:
        assert self._variables is not None
        try:
            given = self._variables(inspection.variables(old, machine) or {}) or {}
            return {name: self._target.codec.encode(value) for name, value in given.items()}
        except Exception as error:
            raise Blocked(f"the function for its variables failed: {describe(error)}") from None

    def _prove(
        self, db: Database, run: Candidate, watchdog: Watchdog
    ) -> tuple[Snapshot, Move] | str:
        """The move, or why there is none."""
        mover = self._movers[run.plan]
        try:
            snapshot = migrating.snapshot(db, run.key)
            if snapshot is None:
                return "it finished meanwhile"
            if snapshot.plan != run.plan:
                return "another migration has just moved it"
            return mover if isinstance(mover, str) else (snapshot, mover.move(snapshot, watchdog))
        except (Blocked, runs.Damaged) as problem:
            return str(problem)

    def _write(
        self, batch: list[Candidate], proved: list[tuple[Snapshot, Move] | str], db: Database
    ) -> list[tuple[Snapshot, Move] | str]:
        to, watchdog = destination(db, self._target.plan), inspection.watchdog()
        outcomes = []
        for run, outcome in zip(batch, proved):
            # A busy Run has gone on since. Under the lock it cannot, so the second proof stands.
            while not isinstance(outcome, str) and not self._record(db, run, to, *outcome):
                outcome = self._prove(db, run, watchdog)
            outcomes.append(outcome)
        return outcomes

    def _record(
        self, db: Database, run: Candidate, to: Destination, snapshot: Snapshot, move: Move
    ) -> bool:
        ids = self._plan_ids[run.plan], self._target.plan.id
        receipt = events.Migrated(
            db.now, self._client.actor, *ids, move.checkpoint, move.passed, move.supplied
        )
        return migrating.move(db, snapshot, to, [*move.unsaved, receipt], move.standing, move.wakes)
