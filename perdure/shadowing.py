"""Rehearsing a release on a flow's recorded Runs."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from perdure import inspection
from perdure.migrating import open_target
from perdure_core.errors import PlanError, UsageError
from perdure_core.policies import Duration, span
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.evolution.recorded import recorded_run
from perdure_runtime.evolution.shadow import Difference, Rehearsal
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.machine import Divergence
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.store import migrating, runs
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.client import AsyncClient, Target

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Shadowed:
    run_id: str
    #: `unknown` if nothing differed as far as the record could tell, which was not to the end.
    verdict: Literal["same", "different", "unknown"]
    differences: list[Difference]
    #: Why the rehearsal stopped short, if it did.
    stopped: str | None


async def shadow(
    client: AsyncClient,
    target: Target,
    *,
    ids: Iterable[str] | None = None,
    since: Duration | None = None,
    limit: int | None = 1000,
    assume: Mapping[str, Any] | None = None,
    follow: bool = False,
) -> AsyncIterator[Shadowed]:
    """Run `target` on the flow's newest Runs, with their recorded results. No step is called.

    `assume` gives a step's result where none is recorded. `follow` goes on with each Run that
    finishes or is suspended from now on.
    """
    if isinstance(ids, str) or ids is not None and follow:
        raise UsageError("give either a list of Run ids, or follow the flow's Runs")
    plan, store = await open_target(client, target), client._store
    flow, assumed = plan.plan.entry, _encoded(plan, assume or {})
    rows = await client._rows(None, flow, limit) if ids is None else []
    rows = [row for row in rows if follow or _has_begun(row)]
    rows += [(await client.get(run_id))._row for run_id in ids or ()]
    if other := next((row for row in rows if row.flow != flow), None):
        raise UsageError(f"Run {other.id!r} is of flow {other.flow}, not {flow}")
    oldest = 0 if since is None else store.now() - span(since, "since") * SECOND
    newest = max((row.key for row in rows), default=0)
    rows = [row for row in rows if row.created_at >= oldest]
    while True:
        unfinished = [row for row in rows if follow and row.state not in (*FINISHED, "suspended")]
        for row in rows:
            if not follow or row.state in (*FINISHED, "suspended"):
                yield await _rehearse(client, row, plan, assumed)
        if not follow:
            return
        await asyncio.sleep(_POLL_SECONDS)
        rows = await store.read(functools.partial(_news, flow, unfinished, newest))
        newest = max([newest, *(row.key for row in rows)])


def _has_begun(row: runs.Row) -> bool:
    """One that has not is no evidence that two Plans agree."""
    return row.version > 0 or row.state != "running"


def _news(flow: str, watched: list[runs.Row], newest: int, db: Database) -> list[runs.Row]:
    keys = [row.key for row in watched] + migrating.started_after(db, flow, newest)
    return [runs.by_key(db, key) for key in keys]


def _encoded(plan: OpenPlan, results: Mapping[str, Any]) -> dict[str, bytes]:
    steps = plan.program.steps
    for name in results.keys() - steps.keys():
        raise UsageError(f"{name!r} is not a step of the candidate, which has {', '.join(steps)}")
    return {
        name: plan.codec.encode(plan.read(steps[name].output, value))
        for name, value in results.items()
    }


async def _rehearse(
    client: AsyncClient, row: runs.Row, candidate: OpenPlan, assumed: dict[str, bytes]
) -> Shadowed:
    await asyncio.sleep(0)
    if not _has_begun(row):
        return Shadowed(row.id, "unknown", [], "no worker has begun the Run")
    watchdog = inspection.watchdog()
    try:
        program = client._plan(row).program
        record = await client._store.read(lambda db: recorded_run(db, row, program, watchdog))
    except (Divergence, runs.Damaged, PlanError) as error:
        return Shadowed(row.id, "unknown", [], f"the Run cannot be rebuilt: {error}")
    done = Rehearsal(record, candidate.program, assumed, watchdog)
    verdict: Any = "different" if done.differences else "unknown" if done.stopped else "same"
    return Shadowed(row.id, verdict, done.differences, done.stopped)
