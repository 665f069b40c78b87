"""What an operator's commands do to a Run. One that no longer applies does nothing."""

from __future__ import annotations

from asyncio import CancelledError

from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Abort
from perdure_runtime.machine.frames import frames_of
from perdure_runtime.machine.library.operations import BACKOFF, HELD, READY, SENT, STUCK, Operation
from perdure_runtime.machine.library.scopes import Barrier, abandon_flow
from perdure_runtime.machine.loop import Loop, Task


def resume(loop: Loop, event: events.Resume) -> None:
    loop.fault = None
    for stuck in list(loop.stuck.values()):
        if isinstance(stuck, Operation):
            stuck.try_again()


def resolve(loop: Loop, event: events.Resolve) -> None:
    operation: Operation | None = loop.operations.get(event.operation)
    if operation is None or operation.doubt is None or operation.phase == SENT:
        return
    loop.commands.append(Abort(operation.id))  # its reconcile need not go on
    if event.applied:
        if operation.sends == operation.doubted_send:
            loop.presumed.setdefault(operation.id, (operation.sends, True))
        operation.applied(event.value)
    else:
        operation.after = operation.doubt
        operation.deny()
        operation.go_on(operation.try_again)


def release(loop: Loop, event: events.Release) -> None:
    for operation in map(loop.operations.get, event.operations):
        if operation is not None and operation.phase == HELD:
            operation.move_to(READY)


def cancel(loop: Loop, event: events.Cancel) -> None:
    is_repeat = loop.verdict is not None and _is_cleaning_up(loop)
    reason = event.reason or f"cancelled by {event.actor}"
    loop.verdict = loop.verdict or ("cancelled", reason, b"")
    loop.skips_undos |= not event.compensate
    if not is_repeat:
        _interrupt(loop)
    for operation in list(loop.operations.values()) if loop.skips_undos else ():
        if operation.phase == HELD and operation.role != "call" and not operation.opens_commit:
            operation.drop()
    for stuck in list(loop.stuck.values()):
        if isinstance(stuck, Barrier):
            if loop.skips_undos:
                stuck.lift()
        elif stuck.doubt is None and (stuck.role == "call" or loop.skips_undos):
            stuck.drop()
        else:
            stuck.cancel_wanted = True


def _is_cleaning_up(loop: Loop) -> bool:
    """Whether the flow still deals with a cancel, and will get to the end of that by itself."""
    if loop.stuck or loop.fault or any(box.waiters for box in loop.mailboxes.values()):
        return False
    root = loop.root
    held = (value for frame in frames_of(root._frame) for value in (frame.saved or {}).values())
    return bool(
        root._must_cancel
        or root._forwarded_cancel
        or any(isinstance(value, CancelledError) for value in held)
    )


def compensate(loop: Loop, event: events.Compensate) -> None:
    stuck_now = list(loop.stuck.values())
    calls = [s for s in stuck_now if isinstance(s, Operation) and s.role in ("call", "system")]
    if loop.fault or calls:
        if loop.fault:
            reason, _, error = loop.fault
        else:
            reason, error = f"{calls[0].step}: {calls[0].problem}", calls[0].error
        loop.verdict = loop.verdict or ("failed", reason, error)
        _interrupt(loop)
    for stuck in stuck_now:
        if isinstance(stuck, Barrier):
            stuck.lift()
        elif stuck.phase != STUCK:
            continue
        elif stuck.role in ("undo", "outcome"):
            stuck.try_again()
        elif stuck.doubt is None:
            stuck.drop()
        elif can_undo_in_case(stuck):
            stuck.leave_undo(b"", stuck.doubt)
            stuck.deny()
            stuck.drop()
        else:
            stuck.cancel_wanted = True


def can_undo_in_case(operation: Operation) -> bool:
    """A staged effect cannot be: its scope has committed, and will run no undo."""
    return operation.role == "call" and operation.safety is not None and operation.safety["undo"]


def _interrupt(loop: Loop) -> None:
    if loop.fault is None:
        loop.inputs.append((loop.root.cancel,))
        return
    # The flow's code would only meet the same accident again, so none of it runs any more.
    loop.fault = loop.current = None
    for collection in (loop.ready, loop.inputs, loop.conditions, loop.mailboxes):
        collection.clear()
    kept = {operation.timer for operation in loop.operations.values()}
    for timer in list(loop.timers.values()):
        if timer not in kept:
            timer.cancel()
    for future in [*loop.operations.values(), *loop.children.values()]:
        future._callbacks.clear()
    for operation in list(loop.operations.values()):
        operation.cancel()
        if operation.phase == BACKOFF and operation.timer.serial not in loop.timers:
            loop.inputs.append((operation.timer.fire,))
    loop.root = Task(abandon_flow())


def fork(loop: Loop, event: events.Forked) -> None:
    """The flow's variables stay. What the other Run did to the world stays that Run's."""
    fresh = Loop(loop.program, event.run_id, event.seed)
    loop.run_id, loop.seed, loop.token = fresh.run_id, fresh.seed, fresh.token
    loop.consent, loop.presumed = event.consent, {}
    for scope in loop.scopes:
        scope.undos = []
    for operation in loop.operations.values():
        operation.start_afresh()
