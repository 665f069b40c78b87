"""A client and a worker in one."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any, Self

from perdure.client import AsyncClient, Location
from perdure.compiling import compiled
from perdure.importing import refuse_during_import
from perdure.records import Status
from perdure.run import status_of
from perdure_core.errors import LinkError, UsageError
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_core.policies import Duration, span
from perdure_core.steps import Step
from perdure_runtime.builds import code_of
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.evolution.deploying import step_changes
from perdure_runtime.evolution.gatekeeper import Gatekeeper
from perdure_runtime.evolution.routing import Route
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.store import heads, plans, runs
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store
from perdure_runtime.worker.worker import Settings, Worker

_NOT_OPEN = "an Engine works only inside `async with Engine(...) as engine:`"


class Engine(AsyncClient):
    """Works the store's Runs while its `async with` block is open.

    It serves the steps that `flows` reach, the other steps of their modules, and `steps`.
    """

    def __init__(
        self,
        db: Location | None = None,
        flows: Iterable[Flow[..., Any] | Plan] = (),
        *,
        steps: Iterable[Step[..., Any]] = (),
        resources: Any = None,
        on_suspended: Callable[[Status], Any] | None = None,
        build: str | None = None,
        actor: str | None = None,
        max_runs: int = Settings.max_runs,
        threads: int = Settings.threads,
        lease: Duration = Settings.lease,
        drain: Duration = Settings.drain,
        compute_limit: Duration = Settings.compute_limit,
    ) -> None:
        super().__init__(db, actor=actor)
        if isinstance(flows, Flow | Plan) or isinstance(steps, Step):
            raise UsageError("flows= and steps= each take a list")
        flows = list(flows)
        if strays := [each for each in flows if not isinstance(each, Flow | Plan)]:
            raise UsageError(
                f"flows= takes functions decorated with @flow, not {strays[0]!r};"
                " the steps that they call are found from them"
            )
        if min(max_runs, threads) < 1 or span(lease, "lease") <= 0:
            raise UsageError("max_runs, threads and lease must be above 0")
        self._settings = Settings(
            build,
            max_runs,
            threads,
            span(lease, "lease"),
            span(drain, "drain"),
            span(compute_limit, "compute_limit"),
        )
        self._resources = resources
        self._on_suspended = on_suspended
        self._hooks: set[asyncio.Task[None]] = set()
        self._working: Worker | None = None
        self._gatekeeper: Gatekeeper | None = None
        self._only_family: int | None = None
        self._flows: dict[str, Flow[..., Any]] = {}
        listed = list(steps)
        if not all(isinstance(step, Step) for step in listed):
            raise UsageError("steps= takes functions decorated with @component or @effect")
        self._catalog.add(listed)
        self._served = [self._open_source(flow) for flow in flows]

    def _open_flow(self, flow: Flow[..., Any]) -> OpenPlan:
        found = compiled(flow)
        for name, reached in found.flows.items():
            if self._flows.setdefault(name, reached) is not reached:
                raise UsageError(f"two flows are named {name!r}; give one of them name=...")
        self._catalog.add_outcomes(found.flows.values())
        self._catalog.add(found.steps.values())
        # A Run on an older Plan may still need a step that this flow no longer calls.
        neighbours = inspect.unwrap(flow.function).__globals__.values()
        self._catalog.add([each for each in neighbours if isinstance(each, Step)], asked_for=False)
        return super()._open_flow(flow)

    def _module_plan(self, flow: Flow[..., Any] | Plan) -> Plan:
        """An engine that publishes a module also serves those of its steps that it lacks."""
        if isinstance(flow, Flow):
            found = compiled(flow)
            self._catalog.add(found.steps.values(), found.classes, asked_for=False)
            self._catalog.add_outcomes(found.flows.values())
        return super()._module_plan(flow)

    async def __aenter__(self) -> Self:
        refuse_during_import("opens an Engine")
        if self._opened is not None:
            raise UsageError("an Engine can be opened once; make a new one")
        self._opened = self._open_store()
        try:
            await self._offer_flows()
            worker = self._new_worker()
            for opened in self._served:
                await self._read_route(opened.plan.entry)
            await worker.start()
        except BaseException:
            await super().close()
            raise
        self._working = worker
        self._gatekeeper = Gatekeeper(self._store, self._catalog)
        self._gatekeeper.start()
        return self

    async def _offer_flows(self) -> None:
        linked = []
        for source in self._served:
            try:
                linked.append(self._links.of(source))
            except LinkError as error:  # its Runs under way, and the other flows, need no linking
                logging.getLogger("perdure").warning("a flow cannot be started yet: %s", error)

        def offer(db: Database) -> dict[OpenPlan, int]:
            keys = {opened: plans.ensure(db, opened.plan) for opened in linked}
            heads.offer(db, {opened.plan.entry: key for opened, key in keys.items()})
            return keys

        for opened, key in (await self._store.write(offer)).items():
            self._saved(opened, key)
            self._heads.add(key)

    def _new_worker(self) -> Worker:
        worker = Worker(self._store, self._catalog, self._settings, self._resources)
        worker.only_family = self._only_family
        worker.on_suspended = self._suspended if self._on_suspended else None
        return worker

    def _differs(self, opened: OpenPlan, route: Route) -> str | None:
        flow, build = opened.plan.entry, self._settings.build or self._catalog.build()
        if all(each.pin not in ("", build) for each in route.releases):
            wanted = " and ".join(dict.fromkeys(repr(each.pin) for each in route.releases))
            return (
                f"this worker is build {build!r}, and new Runs of {flow} go only to {wanted};"
                " release its code with `perdure deploy` or `perdure rollout start`"
            )
        code = code_of(self._catalog.steps.values())
        changes = [step_changes(each.steps, code) for each in route.releases]
        if problem := super()._differs(opened, route):
            return problem
        if all(changes):
            return (
                f"{changes[0][0].message} since {flow} was deployed, and this worker runs the new"
                " code; record it with `perdure deploy`"
            )
        return None

    async def close(self) -> None:
        """Let the steps under way finish, for up to `drain`, and hand all Runs back."""
        worker, self._working = self._working, None
        try:
            try:
                if worker is not None:
                    await worker.stop()
            finally:
                if worker is not None and self._gatekeeper is not None:
                    await self._gatekeeper.stop()
            if self._hooks:
                await asyncio.wait(self._hooks, timeout=self._settings.drain)
        finally:
            await super().close()

    @property
    def _worker(self) -> Worker:
        if self._working is None:
            raise UsageError(_NOT_OPEN)
        return self._working

    @property
    def build(self) -> str:
        return self._worker.build

    async def until_idle(self, horizon: Duration = 5.0) -> None:
        """Return once this engine has no Run to work, and none that is due within `horizon`."""
        worker, ahead = self._worker, span(horizon, "horizon") * SECOND
        while (
            not worker.is_idle
            or worker.next_due is not None
            and worker.next_due <= self._store.now() + ahead
        ):
            await asyncio.sleep(0.005)
        if self._gatekeeper is not None:
            await self._gatekeeper.look()

    @property
    def _store(self) -> Store:
        if self._opened is None:
            raise UsageError(_NOT_OPEN)
        return self._opened

    def _insert(
        self, db: Database, new: runs.NewRun, generation: int, alone: bool
    ) -> tuple[runs.Row, Callable[[], None]]:
        if self._working is None:
            return super()._insert(db, new, generation, alone)
        if alone:
            return self._working.create(db, new, generation)
        return super()._insert(db, new, generation, alone)[0], self._working.look_soon

    def _posted(self, run: int) -> None:
        if self._working is not None:
            self._working.attend(run)

    def _suspended(self, run: int) -> None:
        row = self._store.read_now(lambda db: runs.by_key(db, run))

        async def call(status: Status) -> None:
            assert self._on_suspended is not None
            try:
                if inspect.isawaitable(outcome := self._on_suspended(status)):
                    await outcome
            except Exception:
                logging.getLogger("perdure").exception("on_suspended failed for Run %r", row.id)

        if row.state == "suspended":
            task = asyncio.create_task(call(status_of(row, self._plan(row))))
            self._hooks.add(task)
            task.add_done_callback(self._hooks.discard)
