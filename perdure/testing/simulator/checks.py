"""The built-in invariants. They go by what is in the store and in the world's ledger."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from perdure.testing.simulator.records import Applied
from perdure.testing.simulator.twin import Twin
from perdure_core.context import StepContext
from perdure_runtime.machine import events
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.machine import Accident, Divergence, Machine
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.testing.simulator.cluster import Node
    from perdure.testing.simulator.scenario import Scenario

_ROWS = (
    "SELECT key, version, owner, wake_at, (SELECT max(seq) FROM events WHERE run = key) FROM runs"
)
_NAMES = {
    events.Sent: "intent",
    events.Done: "result",
    events.Failed: "failure",
    events.Deferred: "delay",
    events.Claimed: "claim",
    events.TimerFired: "timer",
    events.ChildEnded: "child's end",
    events.LateAnswer: "late answer",
}
#: Waits that someone outside the Run will end. Any other needs a timer.
_NAMED_WAITS = {"signal", "request", "release", "child"}


@dataclass
class Followed:
    """What has been seen of one Run."""

    row: runs.Row
    twin: Twin
    token: str = ""
    seq: int = 0
    #: The intents that no dispatch has used yet. Effects are known by their keys.
    intents: Counter[str] = field(default_factory=Counter)
    dispatched: set[str] = field(default_factory=set)
    known_applied: set[str] = field(default_factory=set)
    #: Staged, or made in a final scope, so that no undo is owed.
    final: set[str] = field(default_factory=set)
    #: Made in the flow's own scope, so that they stay if the Run completes.
    outermost: set[str] = field(default_factory=set)
    message_keys: set[str] = field(default_factory=set)

    def key_of(self, operation: int) -> str:
        return f"{self.token}-{operation}"


class Change(NamedTuple):
    """What a transaction did to the Runs."""

    runs: list[tuple[runs.Row, int, list[events.Event]]]
    #: A name for it that other faults seldom alter. Empty if it has no events.
    label: str
    run_id: str


class Checks:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._violated = scenario.scheduler.violated
        self._program = scenario.setup.plan.program
        self.followed: dict[int, Followed] = {}
        self.by_id: dict[str, Followed] = {}

    def change(self, db: Database) -> Change:
        changed, label, run_id = [], "", ""
        for key, version, owner, wake_at, seq in db.rows(_ROWS):
            run = self.followed.get(key)
            seen = run and (run.row.version, run.row.owner, run.row.wake_at, run.seq)
            if seen == (version, owner, wake_at, seq):
                continue
            stored = runs.history(db, key, run.seq if run else 0)
            new = [event for _, data in stored for event in events.decode_events(data)]
            changed.append((row := runs.by_key(db, key), seq, new))
            if new and not label:
                label, run_id = f"commit of the {_name(new[-1])}", row.id
        return Change(changed, label, run_id)

    def is_anything_due(self) -> bool:
        now = self._scenario.scheduler.now
        wakes = (run.row.wake_at for run in self.followed.values())
        return any(when is not None and when <= now for when in wakes)

    # After each commit

    def committed(self, row: runs.Row, seq: int, new: list[events.Event], by: Node | None) -> None:
        run = self.followed.get(row.key)
        if run is None:
            run = self.followed[row.key] = self.by_id[row.id] = Followed(row, Twin(self._program))
        elif new and by and by.worker and not isinstance(new[0], events.Claimed):
            if by.worker.lease.owner.key != run.row.owner:
                self._violated("fence", f"{by.name} wrote to {row.id}, which it does not hold")
        was, run.row, run.seq = run.row.state, row, seq
        if was in FINISHED and row.state != was:
            self._violated("restore", f"{row.id} had ended as {was}, and is now {row.state}")
        if new:
            restored = self._restored(run, new, by)
            for event in new:
                self._note(run, event, restored)
        if row.state not in FINISHED and row.owner is None and row.wake_at is None:
            self._check_explained(row)

    def _restored(self, run: Followed, new: list[events.Event], by: Node | None) -> Machine | None:
        """The Run as the store has it, if that can be compared with a worker's."""
        live = by.worker.active.get(run.row.key) if by and by.worker else None
        if live is None or isinstance(new[-1], events.Claimed):
            return None
        try:
            restored = run.twin.caught_up(runs.continuation(self._scenario.disk.db, run.row.key))
        except (Divergence, Accident) as error:
            self._violated("restore", f"{run.row.id} cannot be restored: {error}")
            return None
        # After a slow or failed commit, the live Run may be ahead of the store.
        is_level = live._journal.seq == run.seq and not live._journal.unsaved
        if is_level and not run.twin.equals(live.machine):
            self._violated("restore", f"{run.row.id} is not the same when restored from the store")
        return restored

    def _note(self, run: Followed, event: events.Event, restored: Machine | None) -> None:
        if isinstance(event, events.Started):
            run.token = hashlib.sha256(event.seed).hexdigest()[:24]
        elif isinstance(event, events.Sent):
            run.intents[run.key_of(event.operation)] += 1
            if restored and (operation := restored.loop.operations.get(event.operation)):
                _note_scope(run, operation)
        elif isinstance(event, events.Done):
            run.known_applied.add(key := run.key_of(event.operation))
            if key in run.dispatched and key not in self._scenario.world.ledger:
                self._violated("lost", f"{event.step} is recorded as done, and never happened")
        elif isinstance(event, events.Resolve) and event.applied:
            run.known_applied.add(run.key_of(event.operation))
        elif isinstance(event, events.LateAnswer) and event.outcome == "applied":
            run.known_applied.add(run.key_of(event.operation))
        elif isinstance(event, events.Message) and event.key:
            if event.key in run.message_keys:
                self._violated("doubled", f"the message {event.name!r} was delivered twice")
            run.message_keys.add(event.key)
        elif isinstance(event, events.Faulted):
            file, line = self._scenario.setup.plan.plan.source.position(event.place)
            self._violated(
                "accident",
                f"the flow's own code stopped at {file}:{line} with {event.reason}. If a made-up"
                " value caused that, give the input, a fake or the message",
            )

    def _check_explained(self, row: runs.Row) -> None:
        """No worker has this Run, and no timer will wake it."""
        now = row.standing
        if now.state == "suspended" and "`perdure " in now.reason:
            return
        if not any(wait.kind in _NAMED_WAITS and wait.until is None for wait in now.waits):
            self._violated("stuck", f"{row.id} is {now.state}, and nothing will wake it")

    def dispatched(self, step: str, caller: StepContext) -> None:
        run = self.by_id[caller.run_id]
        run.dispatched.add(caller.key)
        run.intents[caller.key] -= 1
        if run.intents[caller.key] < 0:
            self._violated("intent", f"{step} was dispatched before its intent was stored")

    # At the end

    def ended(self) -> None:
        for run in self.followed.values():
            if run.row.state not in FINISHED:
                why = run.row.standing.reason or run.row.state
                self._violated("stuck", f"{run.row.id} never ends: {why}")
        for applied in self._scenario.world.ledger.values():
            self._check_accounted_for(self.by_id[applied.run_id], applied)

    def _check_accounted_for(self, run: Followed, applied: Applied) -> None:
        step, key, setup = applied.step, applied.key, self._scenario.setup
        is_completed = run.row.state == "completed"
        if applied.undone:
            if is_completed and key in run.outermost and key in run.known_applied:
                self._violated("lost", f"{step} was undone, though {run.row.id} completed")
        elif key not in run.known_applied:
            self._violated("lost", f"{step} was applied, and {run.row.id} ended without knowing")
        elif not (is_completed or key in run.final or step in setup.may_stay):
            safety = self._program.steps[step].safety or {}
            fix = (
                f"; add @{step}.undo, stage it, declare it irreversible, or pass --may-stay {step}"
            )
            fix *= not safety["undo"]
            if not safety["irreversible"]:
                end = f"{run.row.id} ended as {run.row.state} ({run.row.standing.reason})"
                self._violated("not_undone", f"{step} stays applied, though {end}{fix}")


def _note_scope(run: Followed, operation: Operation) -> None:
    scope, key = operation.scope, run.key_of(operation.id)
    if scope is not None and scope.parent is None:
        run.outermost.add(key)
    while scope is not None and not scope.final:
        scope = scope.parent
    if scope is not None or operation.role == "staged":
        run.final.add(key)


def _name(event: events.Event) -> str:
    name = _NAMES.get(type(event)) or type(event).__name__.lower()
    return f"{name} of {event.step}" if isinstance(event, events.StepEvent) else name
