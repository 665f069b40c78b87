"""Applies events to a Run."""

from __future__ import annotations

import contextvars
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from perdure_core.errors import UnstorableValue, describe
from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Output
from perdure_runtime.machine.frames import Halt, is_accident, place_of
from perdure_runtime.machine.library import operations, waits
from perdure_runtime.machine.library.flows import run_flow
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.library.scopes import Barrier, abandon_flow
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

    def __init__(self, program: Program) -> None:
        self.program = program
        # A context of its own, which also gives the flow the default decimal settings.
        self._context = contextvars.Context()

    @classmethod
    def restore(
        cls, program: Program, checkpoint: bytes | None, tail: Sequence[events.Event]
    ) -> Machine:
        """Rebuild a Run in silence: what these events asked for has already been done."""
        machine = cls(program)
        try:
            if checkpoint is not None:
                if checkpoint[:1] != CHECKPOINT_FORMAT:
                    raise Divergence("its checkpoint was written by a newer Perdure")
                loop = machine._context.run(program.state_codec.decode, checkpoint[1:])
                loop.attach(program)
                machine._context.run(machine._adopt, loop)
            for index, event in enumerate(tail, 1):
                # A claim is stored before it is applied, so more claims may precede its fault.
                while (
                    type(event) is events.Claimed
                    and index < len(tail)
                    and type(tail[index]) is events.Claimed
                ):
                    index += 1
                faulted = index < len(tail) and type(tail[index]) is events.Faulted
                try:
                    machine.apply(event, advance=not faulted)
                except Accident as accident:
                    if index == len(tail):
                        raise
                    raise Divergence(f"the flow now fails with {accident.event.reason}") from None
                machine.loop.commands.clear()
                machine.loop.due.clear()
        except UnstorableValue as error:
            raise Divergence(str(error)) from None
        return machine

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
        try:
            return describe(error), self.program.codec.encode(error)
        except (Exception, Halt):
            return type(error).__name__, b""

    def _adopt(self, loop: Loop) -> None:
        self.loop = loop
        running_loop.set(loop)

    def _apply(self, event: events.Event, advance: bool) -> None:
        try:
            if type(event) is events.Started:
                return self._started(event)
            loop = self.loop
            if event.at > loop.now:
                loop.now = event.at
            _HANDLERS[type(event)](self, event)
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

    # One method for each event

    def _started(self, event: events.Started) -> None:
        self._adopt(Loop(self.program, event.run_id, event.seed))
        self.loop.now = event.at
        arguments = self.program.codec.decode(event.args)
        self.loop.root = Task(run_flow(self.program.definitions[event.flow], arguments, True))

    def _claimed(self, event: events.Claimed) -> None:
        for operation in list(self.loop.operations.values()):
            operation.worker_lost(event.at, event.after_loss)

    def _operation(self, event: events.StepEvent) -> Operation:
        found: Operation | None = self.loop.operations.get(event.operation)
        if found is None or found.digest != event.digest or found.step != event.step:
            raise Divergence(f"the flow no longer calls {event.step} as it did")
        return found

    def _sent(self, event: events.Sent) -> None:
        self._operation(event).sent(event.revision)

    def _done(self, event: events.Done) -> None:
        self._operation(event).applied(event.value)

    def _failed(self, event: events.Failed) -> None:
        self._operation(event).failed(event)

    def _deferred(self, event: events.Deferred) -> None:
        self._operation(event).wait(event.delay, operations.READY)

    def _timer_fired(self, event: events.TimerFired) -> None:
        timer = self.loop.timers.pop(event.timer, None)
        if timer is None:
            raise Divergence("the flow no longer sets a timer that it did")
        self.loop.inputs.append((timer.fire,))

    def _message(self, event: events.Message) -> None:
        self.loop.inputs.append(waits.delivery(self.loop, event))

    def _child_ended(self, event: events.ChildEnded) -> None:
        if (child := self.loop.children.pop(event.operation, None)) is not None:
            self.loop.inputs.append((child.ended, event.state, event.reason, event.value))

    def _faulted(self, event: events.Faulted) -> None:
        self.loop.fault = event.reason, event.place, event.error

    def _late_answer(self, event: events.LateAnswer) -> None:
        loop, operation = self.loop, self.loop.operations.get(event.operation)
        was_denied = event.operation in loop.denied
        if operation is None or was_denied and operation.sends > 1:
            if event.applied and was_denied:
                text = (
                    f"{event.step} answered late that it was applied, after it was taken not to be"
                )
                loop.commands.append(
                    Output("incident", event.step, self.program.codec.encode(text))
                )
        elif event.applied:
            operation.applied(event.value)
        elif operation.sends == 1 and operation.doubt is not None:
            operation.doubt = None
            self._go_on(operation)

    def _go_on(self, operation: Operation) -> None:
        if operation.cancel_wanted and operation.role == "call":
            operation.drop()
        else:
            operation.try_again()

    def _resume(self, event: events.Resume) -> None:
        self.loop.fault = None
        for stuck in list(self.loop.stuck.values()):
            if isinstance(stuck, Operation):
                stuck.try_again()

    def _resolve(self, event: events.Resolve) -> None:
        operation = self.loop.operations.get(event.operation)
        if operation is None or operation.doubt is None or operation.phase == operations.SENT:
            return
        if event.applied:
            operation.applied(event.value)
        else:
            operation.after = operation.doubt
            operation.deny()
            self._go_on(operation)

    def _release(self, event: events.Release) -> None:
        for operation in map(self.loop.operations.get, event.operations):
            if operation is not None and operation.phase == operations.HELD:
                operation.move_to(operations.READY)

    def _cancel(self, event: events.Cancel) -> None:
        loop = self.loop
        # A repeated cancel must not interrupt the cleanup that the first one began.
        repeated = loop.verdict is not None and loop.operations and not (loop.stuck or loop.fault)
        loop.verdict = loop.verdict or (
            "cancelled",
            event.reason or f"cancelled by {event.actor}",
            b"",
        )
        loop.skips_undos |= not event.compensate
        if not repeated:
            self._interrupt()
        for stuck in list(loop.stuck.values()):
            if isinstance(stuck, Barrier):
                if loop.skips_undos:
                    stuck.lift()
            elif stuck.doubt is None and (stuck.role == "call" or loop.skips_undos):
                stuck.drop()
            else:
                stuck.cancel_wanted = True

    def _compensate(self, event: events.Compensate) -> None:
        loop, stuck_now = self.loop, list(self.loop.stuck.values())
        calls = [
            each
            for each in stuck_now
            if isinstance(each, Operation) and each.role in ("call", "system")
        ]
        if loop.fault or calls:
            reason, error = (
                loop.fault[::2]
                if loop.fault
                else (f"{calls[0].step}: {calls[0].problem}", calls[0].error)
            )
            loop.verdict = loop.verdict or ("failed", reason, error)
            self._interrupt()
        for stuck in stuck_now:
            if isinstance(stuck, Barrier):
                if stuck._serial in loop.stuck:
                    stuck.lift()
            elif stuck.phase != operations.STUCK:
                continue
            elif stuck.role in ("undo", "outcome"):
                stuck.try_again()
            else:
                if stuck.doubt is not None:
                    stuck.leave_undo(b"", stuck.doubt)
                    stuck.deny()
                stuck.drop()

    def _interrupt(self) -> None:
        loop = self.loop
        if loop.fault is None:
            loop.inputs.append((loop.root.cancel,))
            return
        # The flow's code would only meet the same accident again, so none of it runs any more.
        loop.fault = loop.current = None
        for collection in (loop.ready, loop.inputs, loop.conditions, loop.mailboxes):
            collection.clear()
        kept = [operation.timer for operation in loop.operations.values()]
        for timer in list(loop.timers.values()):
            if timer not in kept:
                timer.cancel()
        for future in [*loop.operations.values(), *loop.children.values()]:
            future._callbacks.clear()
        for operation in list(loop.operations.values()):
            operation.cancel()
            if operation.phase == operations.BACKOFF and operation.timer.serial not in loop.timers:
                loop.inputs.append((operation.timer.fire,))
        loop.root = Task(abandon_flow())


_HANDLERS: dict[type, Callable[[Machine, Any], None]] = {
    events.Claimed: Machine._claimed,
    events.Sent: Machine._sent,
    events.Done: Machine._done,
    events.Failed: Machine._failed,
    events.Deferred: Machine._deferred,
    events.TimerFired: Machine._timer_fired,
    events.Message: Machine._message,
    events.ChildEnded: Machine._child_ended,
    events.Faulted: Machine._faulted,
    events.LateAnswer: Machine._late_answer,
    events.Resume: Machine._resume,
    events.Resolve: Machine._resolve,
    events.Release: Machine._release,
    events.Cancel: Machine._cancel,
    events.Compensate: Machine._compensate,
}
