"""Starting and finding Runs."""

from __future__ import annotations

import builtins
import functools
import getpass
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, get_args, overload

from perdure.records import State, Status
from perdure.run import Run, message_letter, status_of
from perdure_core.errors import Conflict, ContractError, RunFinished, RunNotFound, UsageError
from perdure_core.flows import Flow, Invocation
from perdure_core.ir.plan import Plan
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.starting import check_id, check_same_start
from perdure_runtime.store import plans, runs
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store

R = TypeVar("R")

Location = str | os.PathLike[str]
Target = str | Flow[..., Any] | Plan
IfRunning = Literal["join", "refuse", "replace"]
IfFinished = Literal["return", "new"]
#: A name and a value, and optionally a key.
Signal = tuple[str, Any] | tuple[str, Any, str]


class StartOptions(TypedDict, total=False):
    id: str | None
    if_running: IfRunning
    if_finished: IfFinished
    signal: Signal | None


@dataclass(frozen=True)
class Prepared:
    """A start whose input has been checked. No store has been touched yet."""

    plan: OpenPlan
    args: bytes
    given: bytes | None = None


class AsyncClient:
    """Starts Runs and talks to them. It does none of their work, so it needs no steps."""

    def __init__(
        self, db: Location | None = None, *, actor: str | None = None, create: bool = True
    ) -> None:
        self._location = os.environ.get("PERDURE_DB", "perdure.db") if db is None else db
        self._create = create
        self._actor = actor
        self._opened: Store | None = None
        self._catalog = Catalog()
        self._by_source: dict[object, OpenPlan] = {}
        self._keys: dict[OpenPlan, int] = {}
        #: The Plans that this client has already made, or found to be, what a start by name uses.
        self._heads: set[int] = set()

    async def __aenter__(self) -> Self:
        self._opened = self._store
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.close()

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
        letter = signal and message_letter(prepared.plan, "signal", self.actor, *signal)
        plan_key = self._keys.get(prepared.plan) or await self._save(prepared.plan)
        name, seed = prepared.plan.plan.entry, self._new_seed()
        run_id = id or f"{name}-{self._new_seed()[:8].hex()}"
        new = runs.NewRun(run_id, name, plan_key, prepared.args, seed, self.actor, prepared.given)
        while True:
            row, is_new = await self._create_unless_there(new, if_running, if_finished, letter)
            run: Run[Any] = Run(self, row)
            if is_new:
                return run
            if row.state not in FINISHED and if_running == "refuse":
                raise Conflict(
                    f"Run {run_id!r} has not finished; use another id, or if_running='join'"
                )
            await check_same_start(self._store, self._catalog, row, new)
            try:
                if signal is not None:
                    await run.signal(
                        signal[0], signal[1], key=signal[2] if len(signal) > 2 else None
                    )
                return run
            except RunFinished:
                if if_finished != "new":
                    raise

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
        self, *, state: State | None = None, flow: str | None = None, limit: int | None = None
    ) -> builtins.list[Status]:
        """Newest first."""
        return [status_of(row, self._plan(row)) for row in await self._rows(state, flow, limit)]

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
            entry = plan.flow(plan.plan.entry)
            try:
                arguments = entry.parameters.bind(flow.args, flow.kwargs)
            except TypeError as error:
                raise ContractError(entry.input.boundary, "", str(error)) from None
            entry.input.check(arguments)
            return Prepared(plan, plan.codec.encode(arguments))
        plan = await self._open_named(flow) if isinstance(flow, str) else self._open_source(flow)
        input = {} if input is None else dict(input) if isinstance(input, Mapping) else input
        arguments = plan.read(plan.flow(plan.plan.entry).input, input)
        return Prepared(plan, plan.codec.encode(arguments), fingerprint(input))

    def _open_source(self, source: Flow[..., Any] | Plan) -> OpenPlan:
        if not isinstance(source, Flow | Plan):
            raise UsageError(f"expected flow(...), or a flow's name, not a {type(source).__name__}")
        if source not in self._by_source:
            self._by_source[source] = (
                OpenPlan(source, self._catalog)
                if isinstance(source, Plan)
                else self._open_flow(source)
            )
        return self._by_source[source]

    def _open_flow(self, flow: Flow[..., Any]) -> OpenPlan:
        from perdure.compiling import (
            compiled,
        )  # a client that starts by name never loads the compiler

        found = compiled(flow)
        self._catalog.add((), found.classes)
        return OpenPlan(found.plan, self._catalog, found.classes)

    async def _open_named(self, name: str) -> OpenPlan:
        heads = await self._store.read(plans.heads)
        if name not in heads:
            known = f"it has {', '.join(heads)}" if heads else "start a worker for it first"
            raise UsageError(f"{self._store.label} has no flow {name!r}; {known}")
        plan = self._catalog.open(self._store, heads[name])
        self._keys[plan] = heads[name]
        self._heads.add(heads[name])
        return plan

    async def _save(self, opened: OpenPlan) -> int:
        key = await self._store.read(lambda db: plans.find(db, opened.plan))
        key = key or await self._store.write(lambda db: plans.save(db, opened.plan))
        self._keys[opened] = key
        self._catalog.remember(key, opened)
        return key

    def _new_seed(self) -> bytes:
        return os.urandom(16)

    async def _create_unless_there(
        self, new: runs.NewRun, if_running: str, if_finished: str, letter: runs.Letter | None
    ) -> tuple[runs.Row, bool]:
        def create(db: Database) -> tuple[runs.Row, Callable[[], None] | None]:
            existing = runs.by_id(db, new.id)
            if existing is not None:
                if (
                    (if_finished != "new")
                    if existing.state in FINISHED
                    else (if_running != "replace")
                ):
                    return existing, None
                if letter is not None and runs.is_repeat(db, existing.key, letter):
                    return existing, None
                if existing.state not in FINISHED:
                    runs.append_to_inbox(
                        db, existing.key, events.Cancel(0, new.actor, "replaced by a new Run", True)
                    )
            if new.plan not in self._heads:
                plans.set_heads(db, {new.flow: new.plan})
            row, then = self._insert(
                db, new, existing.generation + 1 if existing else 0, alone=letter is None
            )
            if letter is not None:
                runs.post(db, row.key, letter)
            return row, then

        # The worker takes the Run up even if this caller is cancelled meanwhile.
        row, then = await self._store.write(create, after=lambda result: result[1] and result[1]())
        if then is not None:
            self._heads.add(new.plan)
        return row, then is not None

    # What an engine does differently

    def _insert(
        self, db: Database, new: runs.NewRun, generation: int, alone: bool
    ) -> tuple[runs.Row, Callable[[], None]]:
        return runs.create(db, new, generation, None, [runs.started(db, new)]), lambda: None

    def _posted(self, run: int) -> None:
        """A letter for this Run has joined the next commit."""

    def _plan(self, row: runs.Row) -> OpenPlan:
        return self._catalog.open(self._store, row.plan)
