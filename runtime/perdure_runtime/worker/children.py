"""The steps that start, signal and cancel a child Run. Each is safe to repeat."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from typing import TYPE_CHECKING, Any

from perdure_core.context import context
from perdure_core.errors import Conflict, ContractError, RunFinished, UsageError
from perdure_core.policies import INSIST
from perdure_runtime.machine import events
from perdure_runtime.machine.library import flows
from perdure_runtime.starting import check_id, check_same_start
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database
from perdure_runtime.worker.bindings import Binding, Callee
from perdure_runtime.worker.policy import Rules

if TYPE_CHECKING:
    from perdure_runtime.worker.active_run import ActiveRun

_RULES = Rules(INSIST, (Conflict, ContractError, RunFinished, UsageError))


def bind_system_step(parent: ActiveRun, step: str) -> Binding:
    function: Any = {flows.START: _start, flows.SIGNAL: _signal, flows.CANCEL: _cancel}[step]
    return Binding(Callee(functools.partial(function, parent), True), None, _RULES)


async def _start(parent: ActiveRun, flow: str, id: str, args: bytes, handle: int) -> int:
    check_id(id, "a child Run's id")
    worker = parent.worker
    seed = hashlib.sha256(parent.machine.loop.seed + context().key.encode()).digest()[:16]
    new = runs.NewRun(
        id, flow, parent.plan_key, args, seed, f"run:{parent.id}", root=parent.root or parent.key
    )

    def create(db: Database) -> runs.Row | None:
        existing = runs.by_id(db, id)
        if existing is None:
            runs.watch(
                db, runs.create(db, new, 0, None, [runs.started(db, new)]), parent.key, handle
            )
        return existing

    if (existing := await worker.store.write(create)) is not None:
        await check_same_start(worker.store, worker.catalog, existing, new)
        await worker.store.write(
            lambda db: runs.watch(db, runs.by_key(db, existing.key), parent.key, handle)
        )
    worker.look_soon()
    return existing.generation if existing else 0


async def _signal(parent: ActiveRun, child: list[Any], name: str, value: Any) -> None:
    store = parent.worker.store
    row = await store.read(lambda db: runs.by_generation(db, *child))
    encoded = parent.worker.catalog.open(store, row.plan).message("signal", name, value)
    await _post(
        parent, row, events.Message(0, "signal", name, encoded, context().key, f"run:{parent.id}")
    )


async def _cancel(parent: ActiveRun, child: list[Any]) -> None:
    row = await parent.worker.store.read(lambda db: runs.by_generation(db, *child))
    with contextlib.suppress(RunFinished):
        await _post(
            parent, row, events.Cancel(0, f"run:{parent.id}", "cancelled by its parent", True)
        )


async def _post(parent: ActiveRun, child: runs.Row, event: events.Event) -> None:
    letter = runs.Letter(event, context().key)
    posted = parent.worker.store.write(lambda db: runs.post(db, child.key, letter))
    parent.worker.attend(child.key)
    await posted
