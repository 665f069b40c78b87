"""Applies events to a Run."""

from __future__ import annotations

import contextlib
import contextvars
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from perdure_core.errors import UnstorableValue, describe
from perdure_runtime.machine import events, late, mending
from perdure_runtime.machine.frames import Halt, is_accident, place_of
from perdure_runtime.machine.library import waits
from perdure_runtime.machine.library.flows import run_flow
from perdure_runtime.machine.library.operations import READY, Operation
from perdure_runtime.machine.loop import Loop, Task, running_loop
from perdure_runtime.machine.program import Program

#: The first byte of a checkpoint. It covers the layout of frames and of the library's objects.
CHECKPOINT_FORMAT = b"\x01"


class Accident(Exception):
    """The flow cannot go on. Its machine is spoiled: restore it, and add `event`."""

    def __init__(self, event: events.Faulted) -> None:
        self.event = event


class Divergence(Exception):
    """The events do not fit what the Plan does."""


class Ending(NamedTuple):
    state: str
    reason: str
    #: The encoded result or exception.
    value: bytes
    place: int


class Machine:
    loop: Loop

    def __init__(self, program: Program, later: Mapping[str, Program] | None = None) -> None:
        """`later` has the Plans that the Run migrates to, by id."""
        self.program = program
        self._later = later or {}
        # A context of its own, which also gives the flow the default decimal settings.
        self._context = contextvars.Context()

    @classmethod
    def restore(
        cls, program: Program, checkpoint: bytes | None, tail: Sequence[events.Event]
    ) -> Machine:
        """Rebuild a Run in silence: what these events asked for has already been done."""
        machine = cls(program)
        first = 0
        for count, event in enumerate(tail, 1):
            if type(event) is events.Migrated:  # what came before it was on another Plan
                checkpoint, first = event.state, count
        if checkpoint is not None:
            machine._context.run(machine._load, checkpoint)
        for _ in machine.replay(tail[first:]):
            pass
        return machine

    def _load(self, checkpoint: bytes) -> None:
        if checkpoint[:1] != CHECKPOINT_FORMAT:
            raise Divergence("its checkpoint was written by a newer Perdure")
        try:
            loop = self.program.state_codec.decode(checkpoint[1:])
        except UnstorableValue as error:
            raise Divergence(str(error)) from None
        loop.attach(self.program)
        self._adopt(loop)

    def replay(self, tail: Sequence[events.Event]) -> Iterator[events.Event]:
        """Apply stored events, and yield each one before its commands are thrown away."""
        for index, event in enumerate(tail):
            following = index + 1
            # A claim is stored before it is applied, so more claims may precede its fault.
            while (
                type(event) is events.Claimed
                and following < len(tail)
                and type(tail[following]) is events.Claimed
            ):
                following += 1
            faulted = following < len(tail) and type(tail[following]) is events.Faulted
            try:
                self.apply(event, advance=not faulted)
            except Accident as accident:
                if following == len(tail):
                    raise
                raise Divergence(f"the flow now fails with {accident.event.reason}") from None
            yield event
            self.loop.commands.clear()
            self.loop.due.clear()

    def checkpoint(self) -> bytes:
        """Raises `UnstorableValue` if the flow holds something that cannot be stored."""
        try:
            return CHECKPOINT_FORMAT + self._context.run(self.program.state_codec.encode, self.loop)
        except Halt as halt:
            raise UnstorableValue(halt.reason) from None

    def inside(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call something that may run the Plan's code, such as a `__str__`."""
        return self._context.run(function, *args)

    def apply(self, event: events.Event, advance: bool = True) -> None:
        self._context.run(self._apply, event, advance)

    def ending(self) -> Ending | None:
        root = self.loop.root
        if not root._state:
            return None
        if root._error is None:
            return Ending("completed", "", self.loop.result, 0)
        if isinstance(root._error, CancelledError):
            return Ending(
                *(self.loop.verdict or ("cancelled", "the flow raised CancelledError", b"")), 0
            )
        reason, error = self.inside(self._told, root._error)
        return Ending("failed", reason, error, place_of(root._error))

    def _told(self, error: BaseException) -> tuple[str, bytes]:
        reason, encoded = type(error).__name__, b""
        with contextlib.suppress(Exception, Halt):
            reason = describe(error)
            encoded = self.program.codec.encode(error)
        return reason, encoded

    def _adopt(self, loop: Loop) -> None:
        self.loop = loop
        running_loop.set(loop)

    def _apply(self, event: events.Event, advance: bool) -> None:
        try:
            if type(event) is events.Started:
                return self._started(event)
            if type(event) is events.Migrated:
                self.program = self._later[event.plan_id]
                return self._load(event.state)
            loop = self.loop
            if event.at > loop.now:
                loop.now = event.at
            _HANDLERS[type(event)](loop, event)
            if advance:
                loop.advance()
                if not loop.operations:
                    self._check_progress()
        except Divergence:
            raise
        except (Exception, Halt) as stop:
            raise Accident(self._fault(stop)) from None

    def _fault(self, stop: BaseException) -> events.Faulted:
        error = stop.error if isinstance(stop, Halt) else stop
        if error is None:
            return events.Faulted(
                self.loop.now, str(getattr(stop, "reason", "")), place_of(stop), b""
            )
        reason, encoded = self._told(error)
        return events.Faulted(self.loop.now, reason, place_of(error) or place_of(stop), encoded)

    def _check_progress(self) -> None:
        loop = self.loop
        if loop.root._state:
            if loop.root._error is not None and is_accident(loop.root._error):
                raise Halt(error=loop.root._error)
        elif not (loop.timers or loop.children or loop.stuck or loop.fault):
            if not any(mailbox.waiters for mailbox in loop.mailboxes.values()):
                raise Halt("deadlock: every task waits, and nothing is left that could wake one")

    def _started(self, event: events.Started) -> None:
        self._adopt(Loop(self.program, event.run_id, event.seed))
        self.loop.now = event.at
        arguments = self.program.codec.decode(event.args)
        self.loop.root = Task(run_flow(self.program.definitions[event.flow], arguments, True))


def _claimed(loop: Loop, event: events.Claimed) -> None:
    for operation in list(loop.operations.values()):
        operation.worker_lost(event)


def _operation(loop: Loop, event: events.StepEvent) -> Operation:
    found: Operation | None = loop.operations.get(event.operation)
    if found is None or found.digest != event.digest or found.step != event.step:
        raise Divergence(f"the flow no longer calls {event.step} as it did")
    return found


def _timer_fired(loop: Loop, event: events.TimerFired) -> None:
    timer = loop.timers.pop(event.timer, None)
    if timer is None:
        raise Divergence("the flow no longer sets a timer that it did")
    loop.inputs.append((timer.fire,))


def _child_ended(loop: Loop, event: events.ChildEnded) -> None:
    if (child := loop.children.pop(event.operation, None)) is not None:
        loop.inputs.append((child.ended, event.state, event.reason, event.value))


def _faulted(loop: Loop, event: events.Faulted) -> None:
    loop.fault = event.reason, event.place, event.error


_HANDLERS: dict[type, Callable[[Loop, Any], None]] = {
    events.Claimed: _claimed,
    events.Sent: lambda loop, event: _operation(loop, event).sent(event.revision),
    events.Done: lambda loop, event: _operation(loop, event).applied(event.value),
    events.Failed: lambda loop, event: _operation(loop, event).failed(event),
    events.Deferred: lambda loop, event: _operation(loop, event).wait(event.delay, READY),
    events.TimerFired: _timer_fired,
    events.Message: lambda loop, event: loop.inputs.append(waits.delivery(loop, event)),
    events.ChildEnded: _child_ended,
    events.Faulted: _faulted,
    events.LateAnswer: late.answer,
    events.Resume: mending.resume,
    events.Resolve: mending.resolve,
    events.Release: mending.release,
    events.Cancel: mending.cancel,
    events.Compensate: mending.compensate,
    events.Forked: mending.fork,
}
