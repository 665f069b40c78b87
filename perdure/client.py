"""Starting and finding Runs."""

from __future__ import annotations

import builtins
import functools
import getpass
import logging
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, get_args, overload

from perdure.importing import refuse_during_import
from perdure.linking import Links
from perdure.records import State, Status
from perdure.run import Run, status_of
from perdure.starts import IfFinished, IfRunning, Signal, Start
from perdure_core.errors import RunNotFound, UsageError
from perdure_core.flows import Flow, Invocation
from perdure_core.ir.plan import Plan, short_id
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.evolution.deploying import existing_head
from perdure_runtime.evolution.routing import Route, route_of
from perdure_runtime.starting import (
    Prepared,
    check_id,
    prepare_call,
    prepare_input,
)
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store

if TYPE_CHECKING:
    from perdure_runtime.evolution.relinking import Published

R = TypeVar("R")

_log = logging.getLogger("perdure")

Location = str | os.PathLike[str]
Target = str | Flow[..., Any] | Plan


class StartOptions(TypedDict, total=False):
    id: str | None
    if_running: IfRunning
    if_finished: IfFinished
    signal: Signal | None


class AsyncClient:
    """Starts Runs and talks to them. It does none of their work, so it needs no steps."""

    def __init__(
        self, db: Location | None = None, *, actor: str | None = None, create: bool = True
    ) -> None:
        self._location = os.environ.get("PERDURE_DB", "perdure.db") if db is None else db
        if not isinstance(self._location, str | os.PathLike):
            raise UsageError('the first argument is the store, as in Engine("app.db", flows=[...])')
        self._create = create
        self._actor = actor
        self._opened: Store | None = None
        self._catalog = Catalog()
        self._by_source: dict[object, OpenPlan] = {}
        self._links = Links(self)
        self._keys: dict[OpenPlan, int] = {}
        #: The Plans that this client has already made, or found to be, what a start by name uses.
        self._heads: set[int] = set()
        self._routes: dict[str, Route] = {}
        self._warned: set[str] = set()

    async def __aenter__(self) -> Self:
        self._opened = self._store
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

    if not TYPE_CHECKING:

        def __enter__(self):
            raise UsageError(f"use `async with {type(self).__name__}(...)`; only Client is sync")

        __exit__ = None

    async def close(self) -> None:
        if self._opened is not None:
            await self._opened.close()

    def _open_store(self) -> Store:
        return Store(self._location, create=self._create)

    @property
    def _store(self) -> Store:
        if self._opened is None:
            self._opened = self._open_store()
        return self._opened

    @functools.cached_property
    def actor(self) -> str:
        """Who is recorded as the sender of this client's starts, messages and commands."""
        try:
            return self._actor or os.environ.get("PERDURE_ACTOR") or getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            return "unknown"

    @overload
    async def start(self, flow: Invocation[R], /, **options: Unpack[StartOptions]) -> Run[R]: ...
    @overload
    async def start(
        self,
        flow: Target | Prepared,
        /,
        input: Mapping[str, Any] | None = ...,
        **options: Unpack[StartOptions],
    ) -> Run[Any]: ...
    async def start(
        self,
        flow: Any,
        /,
        input: Any = None,
        *,
        id: str | None = None,
        if_running: IfRunning = "join",
        if_finished: IfFinished = "return",
        signal: Signal | None = None,
    ) -> Run[Any]:
        """Start `flow(x)`, or a flow by name with its `input` keyed by parameter.

        The same id and input give the same Run. It is on disk when this returns.
        """
        refuse_during_import("starts a Run")
        if if_running not in ("join", "refuse", "replace") or if_finished not in ("return", "new"):
            raise UsageError(
                'if_running takes "join", "refuse" or "replace"; if_finished takes "return" or'
                ' "new"'
            )
        if signal is not None and not (isinstance(signal, tuple) and len(signal) in (2, 3)):
            raise UsageError("signal= takes (name, value) or (name, value, key)")
        if id is not None:
            check_id(id, "a Run's id")
        prepared = flow if isinstance(flow, Prepared) else await self._prepare(flow, input)
        name, seed = prepared.plan.plan.entry, self._new_seed()
        run_id = id or f"{name}-{self._new_seed()[:8].hex()}"
        return await Start(
            self, prepared, name, seed, run_id, if_running, if_finished, signal
        ).run()

    @overload
    async def run(self, flow: Invocation[R], /, **options: Unpack[StartOptions]) -> R: ...
    @overload
    async def run(
        self,
        flow: Target,
        /,
        input: Mapping[str, Any] | None = ...,
        **options: Unpack[StartOptions],
    ) -> Any: ...
    async def run(self, flow: Any, /, input: Any = None, **options: Any) -> Any:
        """`start`, then wait for the result."""
        return await (await self.start(flow, input, **options)).result()

    async def get(self, id: str) -> Run[Any]:
        check_id(id, "a Run's id")
        row = await self._store.read(lambda db: runs.by_id(db, id))
        if row is None:
            raise RunNotFound(f"{self._store.label} has no Run {id!r}; see `perdure runs list`")
        return Run(self, row)

    async def list(
        self,
        *,
        state: State | None = None,
        flow: str | Flow[..., Any] | None = None,
        limit: int | None = None,
    ) -> builtins.list[Status]:
        """Newest first."""
        name = flow.name if isinstance(flow, Flow) else flow
        return [status_of(row, self._plan(row)) for row in await self._rows(state, name, limit)]

    async def publish(self, flow: Flow[..., Any] | Plan, *, name: str | None = None) -> Published:
        """Make a flow the newest revision of the module `name`, and relink the flows using it."""
        return await self._links.publish(self._module_plan(flow), name)

    def _module_plan(self, flow: Flow[..., Any] | Plan) -> Plan:
        from perdure.compiling import compiled

        return flow if isinstance(flow, Plan) else compiled(flow).plan

    async def _rows(
        self, state: str | None, flow: str | None, limit: int | None
    ) -> builtins.list[runs.Row]:
        if state is not None and state not in get_args(State):
            raise UsageError(
                f"{state!r} is not a state; the states are {', '.join(get_args(State))}"
            )
        return await self._store.read(lambda db: runs.listed(db, state, flow, limit))

    # The steps of a start

    async def _prepare(self, flow: Any, input: Any) -> Prepared:
        if isinstance(flow, Invocation):
            if input is not None:
                raise UsageError(
                    f"{flow.flow.name}(...) already has its input; pass the id as id=..."
                )
            plan = self._by_source.get(flow.flow) or self._open_source(flow.flow)
            return prepare_call(self._links.of(plan), flow.args, flow.kwargs)
        plan = await self._open_named(flow) if isinstance(flow, str) else self._open_source(flow)
        return prepare_input(self._links.of(plan), input)

    def _open_source(self, source: Flow[..., Any] | Plan) -> OpenPlan:
        if not isinstance(source, Flow | Plan):
            raise UsageError(
                f"expected flow(...), or a flow's name, but got {type(source).__name__};"
                " only an `async def` under @flow can be a Run"
            )
        if source not in self._by_source:
            self._by_source[source] = (
                OpenPlan(source, self._catalog)
                if isinstance(source, Plan)
                else self._open_flow(source)
            )
        return self._by_source[source]

    def _open_flow(self, flow: Flow[..., Any]) -> OpenPlan:
        # A client that starts by name never loads the compiler.
        from perdure.compiling import compiled

        found = compiled(flow)
        self._catalog.add((), found.classes)
        return OpenPlan(found.plan, self._catalog, found.classes)

    async def _open_named(self, name: str) -> OpenPlan:
        key = (await self._store.read(lambda db: existing_head(db, name))).release.plan
        self._heads.add(key)
        return self._open_stored(key)

    def _open_stored(self, key: int) -> OpenPlan:
        plan = self._catalog.open(self._store, key)
        self._keys[plan] = key
        return plan

    def _saved(self, opened: OpenPlan, key: int) -> None:
        self._keys[opened] = key
        self._catalog.remember(key, opened)

    async def _read_route(self, flow: str) -> Route:
        route = self._routes[flow] = await self._store.read(lambda db: route_of(db, flow))
        for opened in self._by_source.values():
            problem = opened.plan.entry == flow and route.head and self._differs(opened, route)
            if problem and problem not in self._warned:
                self._warned.add(problem)
                _log.warning("%s", problem)
        return route

    def _differs(self, opened: OpenPlan, route: Route) -> str | None:
        plan, releases = opened.plan, route.releases
        if any(self._links.is_source_of(opened, each) for each in releases):
            return None
        return (
            f"the code of {plan.entry} here ({short_id(plan.id)}) is not the deployed Plan"
            f" ({short_id(releases[0].plan_id)}), which new Runs use; see `perdure diff`, and"
            " release it with `perdure deploy` or `perdure rollout start`"
        )

    def _new_seed(self) -> bytes:
        return os.urandom(16)

    # What an engine does differently

    def _insert(
        self, db: Database, new: runs.NewRun, generation: int, alone: bool
    ) -> tuple[runs.Row, Callable[[], None]]:
        return runs.create(db, new, generation, None, [runs.started(db, new)]), lambda: None

    def _posted(self, run: int) -> None:
        """A letter for this Run has joined the next commit."""

    def _plan(self, row: runs.Row) -> OpenPlan:
        return self._catalog.open(self._store, row.plan)
