"""Rehearses a candidate Plan on a recorded Run. It has no steps, so it can change nothing."""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from perdure_core.errors import ContractError, UnstorableValue
from perdure_core.values.as_json import as_json, fingerprint
from perdure_runtime.evolution.recorded import Call, Recorded, Told, operations_after
from perdure_runtime.machine import events
from perdure_runtime.machine.library.flows import START
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.machine import Accident, Machine
from perdure_runtime.machine.program import Program
from perdure_runtime.machine.standing import FINISHED, Standing, standing
from perdure_runtime.worker.watchdog import Watchdog

#: A candidate that goes this far beyond the record is taken never to end.
_MAX_UNRECORDED = 10_000


@dataclass(frozen=True)
class Difference:
    kind: Literal["added", "removed", "arguments", "order", "outcome"]
    #: The effect, or None for the Run's outcome.
    step: str | None
    #: As JSON, with secrets hidden.
    recorded: Any = None
    candidate: Any = None


class _Unknowable(Exception):
    """The record does not say what would happen next."""


def _arguments(call: Call) -> Any:
    arguments = call.program.codec.decode(call.args)
    if call.step == START:  # a child's id and handle are numbered by the machine
        return {"flow": arguments["flow"], "input": call.program.codec.decode(arguments["args"])}
    return {k: v for k, v in arguments.items() if k != "id"} if call.role == "system" else arguments


def _kind(call: Call) -> tuple[str, bool]:
    return call.step, call.role == "undo"


def _title(call: Call) -> str:
    return f"undo of {call.step}" if call.role == "undo" else call.step


def _outcome(end: Standing, program: Program) -> dict[str, Any]:
    if end.state == "completed":
        return {"state": end.state, "result": program.codec.decode(end.value)}
    if end.state in ("failed", "suspended"):
        return {"state": end.state, "reason": end.reason.partition("; ")[0]}
    return {"state": end.state if end.state in FINISHED else "unfinished"}


class Rehearsal:
    """The candidate hears the recorded answers, messages and times, in the recorded order."""

    def __init__(
        self, record: Recorded, candidate: Program, assumed: Mapping[str, bytes], watchdog: Watchdog
    ) -> None:
        self._record, self._assumed, self._watchdog = record, assumed, watchdog
        self._machine = Machine(candidate)
        self._unused: defaultdict[Any, dict[Call, None]] = defaultdict(dict)
        for call in record.calls.values():
            for key in self._keys(call):
                self._unused[key][call] = None
        self._ties = itertools.count()
        self._queue = [(told.number, next(self._ties), told.event) for told in record.outside]
        self._handles: dict[int, int] = {}
        self._serial = self._latest_effect = self._unrecorded = 0
        self.differences: list[Difference] = []
        #: Why the rehearsal stopped short, if it did.
        self.stopped: str | None = None
        try:
            self._compare(self._play())
        except (_Unknowable, UnstorableValue, ContractError) as problem:
            self.stopped = str(problem)

    def _keys(self, call: Call) -> tuple[Any, Any]:
        return (_kind(call), fingerprint(_arguments(call))), _kind(call)

    def _play(self) -> Standing:
        machine, started = self._machine, self._record.started
        machine.program.definitions[started.flow].input.check(
            machine.program.codec.decode(started.args)
        )
        try:
            machine.apply(started)
            for event in self._events():
                self._watchdog.call(machine.apply, event)
                machine.loop.commands.clear()
                machine.loop.due.clear()
                fresh, self._serial = (
                    operations_after(machine.loop, self._serial),
                    machine.loop.serial,
                )
                for operation in fresh:
                    self._called(operation)
        except Accident as accident:
            return Standing("suspended", accident.event.reason)
        return standing(machine)

    def _events(self) -> Iterator[events.Event]:
        loop, record = self._machine.loop, self._record
        while not loop.root._state:
            if (timer := loop.next_timer()) is not None:
                told = record.timers.get(timer.when)
                number = (
                    told.number if told else bisect.bisect_right(record.times, timer.when) - 0.5
                )
                is_in_time = told or timer.when <= record.times[-1] or record.end.state in FINISHED
                if is_in_time and (not self._queue or number < self._queue[0][0]):
                    self._count_unrecorded(told is None)
                    yield events.TimerFired(told.event.at if told else timer.when, timer.serial)
                    continue
            if not self._queue:
                return
            event = heapq.heappop(self._queue)[2]
            if isinstance(event, events.ChildEnded):
                yield replace(event, operation=self._handles.get(event.operation, 0))
            elif not isinstance(event, events.StepEvent) or event.operation in loop.operations:
                yield event

    def _count_unrecorded(self, is_unrecorded: bool = True) -> None:
        self._unrecorded += is_unrecorded
        if self._unrecorded > _MAX_UNRECORDED:
            raise _Unknowable(f"it goes on for over {_MAX_UNRECORDED} steps beyond the record")

    def _called(self, operation: Operation) -> None:
        call = Call.of(operation, self._machine.program)
        exact, similar = (next(iter(self._unused[key]), None) for key in self._keys(call))
        # A step that only computes may answer otherwise to other arguments. An effect's receipt
        # is taken to be the same, so that the rehearsal can go on to what follows.
        match = exact or (similar if call.mutates else None)
        if match is None:
            if call.mutates:
                self._differ("added", _title(call), None, _arguments(call))
            return self._assume(operation, similar is not None)
        for key in self._keys(match):
            del self._unused[key][match]
        if call.mutates:
            if exact is None:
                self._differ("arguments", _title(call), _arguments(match), _arguments(call))
            elif match.id < self._latest_effect:
                self._differ("order", _title(call), None, None)
            self._latest_effect = max(self._latest_effect, match.id)
        if call.step == START:
            was, now = (each.program.codec.decode(each.args)["handle"] for each in (match, call))
            self._handles[was] = now
        if match.answer is not None:
            self._answer(operation, match.answer)

    def _answer(self, operation: Operation, told: Told) -> None:
        event, program = told.event, self._machine.program
        if isinstance(event, events.Done) and operation.role in ("call", "staged"):
            program.steps[operation.step].output.check(program.codec.decode(event.value))
        event = replace(event, operation=operation.id, digest=operation.digest)
        heapq.heappush(self._queue, (told.number, next(self._ties), event))

    def _assume(self, operation: Operation, has_other_arguments: bool) -> None:
        program, value = self._machine.program, self._assumed.get(operation.step)
        is_unread = operation.role != "call"
        if value is None and (is_unread or program.steps[operation.step].output.schema == _NOTHING):
            value = program.codec.encode(None)
        if value is None or operation.step == START:
            why = "with other arguments" if has_other_arguments else "which the Run did not"
            raise _Unknowable(f"it calls {operation.step}, {why}, so no result is recorded")
        self._count_unrecorded()
        done = events.Done(self._machine.loop.now, operation.id, operation.step, 0, value)
        self._answer(operation, Told(-1, done))

    def _compare(self, end: Standing) -> None:
        record = self._record
        for call in record.calls.values():
            if call.mutates and call in self._unused[_kind(call)]:
                self._differ("removed", _title(call), _arguments(call), None)
        was, now = _outcome(record.end, record.program), _outcome(end, self._machine.program)
        if fingerprint(was) != fingerprint(now):
            self._differ("outcome", None, was, now)

    def _differ(self, kind: Any, step: str | None, recorded: Any, candidate: Any) -> None:
        self.differences.append(Difference(kind, step, as_json(recorded), as_json(candidate)))


_NOTHING = {"type": "null"}
