"""Reading a Run's insides from the store, without taking it from its worker."""

from __future__ import annotations

from typing import Any

import msgspec

from perdure.records import HistoryEntry, PendingStep
from perdure_core.errors import Conflict, UnstorableValue
from perdure_core.values.as_json import as_json
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.frames import Halt
from perdure_runtime.machine.library.recorded import moment
from perdure_runtime.machine.machine import Divergence, Machine
from perdure_runtime.machine.standing import place_of_waiter, plan_frames
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database
from perdure_runtime.worker.journal import Journal
from perdure_runtime.worker.watchdog import Watchdog

#: Seconds that flow code may take over one event while it is only being looked at.
_COMPUTE_LIMIT = 15
_KINDS = {
    "Sent": "intent",
    "Done": "result",
    "TimerFired": "timer",
    "ChildEnded": "child",
    "LateAnswer": "late_answer",
}
_HIDDEN = ("at", "step", "digest", "seed", "error", "timer", "place", "spent")
_RENAMED = {"args": "input", "operation": "number", "operations": "numbers", "text": "error"}


def watchdog() -> Watchdog:
    return Watchdog(_COMPUTE_LIMIT)


def machine_of(plan: OpenPlan, db: Database, row: runs.Row, with_unread: bool = False) -> Machine:
    """A copy of the Run at its last commit."""
    try:
        journal = Journal(plan.program, runs.continuation(db, row.key), watchdog())
        for _, event in runs.unread(db, row.key) if with_unread else ():
            journal.apply(event)
    except (Divergence, runs.Damaged) as error:
        raise Conflict(f"Run {row.id!r} cannot be rebuilt here: {error}") from None
    return journal.machine


def variables(plan: OpenPlan, machine: Machine) -> dict[str, Any] | None:
    """None if the flow has not begun."""
    frames = plan_frames(machine.loop.root)
    if not frames:
        return None

    def copied(value: Any) -> Any:
        try:
            return plan.codec.decode(plan.program.codec.encode(value))
        except (UnstorableValue, Halt):  # a task, say, has no meaning outside its Run
            return as_json(value)

    return {
        name: machine.inside(copied, value)
        for name, value in plan.program.variables(frames[0]).items()
    }


def pending_steps(
    plan: OpenPlan, machine: Machine, progress: list[runs.OutputRow]
) -> list[PendingStep]:
    reports = {row.name: row for row in progress}
    found = []
    for each in machine.loop.operations.values():
        report = reports.get(each.key)
        file, line = plan.plan.source.position(place_of_waiter(each))
        found.append(
            PendingStep(
                each.id,
                each.step,
                each.role,
                each.phase,
                each.attempts,
                each.key,
                moment(each.since),
                each.doubt is not None,
                each.problem or None,
                file,
                line,
                report and plan.codec.decode(report.value),
                moment(report.at) if report else None,
            )
        )
    return found


def history(
    plan: OpenPlan, recorded: list[events.Event], later: dict[str, OpenPlan]
) -> list[HistoryEntry]:
    """`plan` is the Run's first, and `later` has those that it migrated to."""
    entries: list[HistoryEntry] = []
    build = None
    for event in recorded:
        fields = msgspec.structs.asdict(event)
        if isinstance(event, events.Migrated):
            plan = later[event.plan_id]
            del fields["state"]
        kind = fields.pop("kind", None) or _KINDS.get(
            type(event).__name__, type(event).__name__.lower()
        )
        detail = {
            _RENAMED.get(k, k): _readable(plan, v)
            for k, v in fields.items()
            if k not in _HIDDEN and v != b""
        }
        if isinstance(event, events.Claimed):
            build = event.build
        elif isinstance(event, events.StepEvent):
            detail["build"] = build
        entries.append(
            HistoryEntry(len(entries) + 1, moment(event.at), kind, fields.get("step"), detail)
        )
    return entries


def _readable(plan: OpenPlan, value: Any) -> Any:
    try:
        return plan.codec.decode(value) if isinstance(value, bytes) else value
    except UnstorableValue:  # the user's class has changed, but the Plan's has not
        return plan.program.codec.decode(value)
