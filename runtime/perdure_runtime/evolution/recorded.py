"""What a Run asked of the world and what it was told, read back from its events."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from perdure_runtime.machine import events
from perdure_runtime.machine.library.operations import APPLIED, CLOSED, STUCK, Operation
from perdure_runtime.machine.loop import Loop
from perdure_runtime.machine.machine import Accident, Machine
from perdure_runtime.machine.program import Program
from perdure_runtime.machine.standing import Standing, standing
from perdure_runtime.store import lineage, runs
from perdure_runtime.store.sqlite import Database
from perdure_runtime.worker.watchdog import Watchdog

_FROM_OUTSIDE = (events.Message, events.Cancel, events.Compensate, events.ChildEnded)


class Told(NamedTuple):
    """An event, at the time that the flow saw, and its number in the history."""

    number: int
    event: events.Event


@dataclass(eq=False)
class Call:
    id: int
    step: str
    role: str
    args: bytes
    #: The Plan that the Run was on, which can read the arguments.
    program: Program
    #: For an undo, the call that it undoes.
    undoes: int | None
    mutates: bool
    #: The last word on it, without the attempts before that.
    answer: Told | None = None

    @staticmethod
    def of(operation: Operation, program: Program) -> Call:
        undoes = operation.undoes.operation if operation.undoes else None
        mutates = operation.role in ("undo", "system") or bool(program.steps[operation.step].safety)
        return Call(
            operation.id, operation.step, operation.role, operation.args, program, undoes, mutates
        )

    @property
    def is_applied(self) -> bool:
        return self.answer is not None and isinstance(self.answer.event, events.Done)


@dataclass
class Recorded:
    started: events.Started
    program: Program
    end: Standing = Standing("running")
    calls: dict[int, Call] = field(default_factory=dict)
    outside: list[Told] = field(default_factory=list)
    #: The timers that fired, by when they were due.
    timers: dict[int, Told] = field(default_factory=dict)
    #: The time of each event.
    times: list[int] = field(default_factory=list)

    def standing_effects(self) -> dict[int, str]:
        """Those that were applied and not undone, by number."""
        applied = [call for call in self.calls.values() if call.mutates and call.is_applied]
        undone = {call.undoes for call in applied}
        return {c.id: c.step for c in applied if c.role != "undo" and c.id not in undone}


def operations_after(loop: Loop, serial: int) -> list[Operation]:
    """Those that are newer than a serial number, oldest first."""
    found = []
    for operation in reversed(loop.operations.values()):
        if operation.id <= serial:
            break
        found.append(operation)
    return found[::-1]


def recorded_run(db: Database, row: runs.Row, program: Program, watchdog: Watchdog) -> Recorded:
    """Raises `Damaged` or `Divergence` if the Run cannot be rebuilt from its first event."""
    history = runs.decoded(runs.history(db, row.key))
    machine = lineage.machine_for(db, history, program)
    assert isinstance(history[0], events.Started)
    record, replaying = Recorded(history[0], program), machine.replay(history)
    serial = 0
    for number, event in enumerate(history):
        concerned = getattr(event, "operation", None) if number else None
        operation = machine.loop.operations.get(concerned) if concerned else None
        timer = machine.loop.timers.get(event.timer) if type(event) is events.TimerFired else None
        try:
            watchdog.call(next, replaying)
        except Accident as accident:  # no worker has met it yet
            record.end = Standing("suspended", accident.event.reason)
            return record
        told = Told(number, replace(event, at=machine.loop.now))
        record.times.append(told.event.at)
        if timer is not None:
            record.timers.setdefault(timer.when, told)
        elif isinstance(event, _FROM_OUTSIDE) or type(event) is events.Claimed and not record.calls:
            record.outside.append(told)
        elif operation is not None and operation.phase in (APPLIED, CLOSED, STUCK):
            record.calls[operation.id].answer = _answer(told, operation)
        for operation in operations_after(machine.loop, serial):
            record.calls[operation.id] = Call.of(operation, machine.program)
        serial = machine.loop.serial
    record.end = _end(machine)
    return record


def _answer(told: Told, operation: Operation) -> Told:
    """An operator's or a late answer reads as the step's own."""
    event = told.event
    head = event.at, operation.id, operation.step, operation.digest
    if operation.phase == APPLIED:
        return Told(told.number, events.Done(*head, getattr(event, "value", b"")))
    if isinstance(event, events.Failed):
        return Told(told.number, replace(event, error=operation.error))
    rejected = "rejected", "raise", 0.0, False, operation.problem, operation.error
    return Told(told.number, events.Failed(*head, *rejected))  # type: ignore[arg-type]


def _end(machine: Machine) -> Standing:
    """An accident's reason, without the advice that follows it."""
    end, fault = standing(machine), machine.loop.fault
    return replace(end, reason=fault[0]) if fault and not machine.loop.root._state else end
