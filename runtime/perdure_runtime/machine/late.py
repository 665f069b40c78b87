"""A late answer settles an open question, and raises an incident if it contradicts a closed one."""

from __future__ import annotations

from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Abort, Output
from perdure_runtime.machine.library.operations import BACKOFF, LOST, READY, SENT, Operation, Undo
from perdure_runtime.machine.loop import Loop


def answer(loop: Loop, event: events.LateAnswer) -> None:
    operation: Operation | None = loop.operations.get(event.operation)
    last_send, as_applied = loop.presumed.get(event.operation, (0, False))
    if event.outcome != "applied":
        if operation is not None:
            _not_applied(loop, operation, event)
        elif as_applied and event.send == last_send:
            _incident(loop, event, "not applied, after it was resolved as applied")
        return
    contradicts = not as_applied and event.send <= last_send
    if operation is not None and not (contradicts and operation.is_unsettled):
        loop.presumed.pop(operation.id, None)
        if operation.phase != SENT:
            loop.commands.append(Abort(operation.id))  # its reconcile need not go on
        operation.applied(event.value)
    elif contradicts and not _informs_undo(loop, event):
        _incident(loop, event, "applied, after it was taken not to be")


def _not_applied(loop: Loop, operation: Operation, event: events.LateAnswer) -> None:
    """It speaks for one send, so it clears the doubt only if no other is in doubt."""
    if operation.doubt is None or not event.send == operation.sends == operation.doubted_send:
        return
    loop.commands.append(Abort(operation.id))
    operation.doubt, operation.problem, operation.error = None, event.text, event.error
    if event.outcome == "rejected":
        identity = event.at, operation.id, operation.step, operation.digest
        operation.failed(
            events.Failed(*identity, "rejected", "raise", 0.0, False, event.text, event.error)
        )
    else:
        operation.go_on(lambda: operation.move_to(LOST))


def _informs_undo(loop: Loop, event: events.LateAnswer) -> bool:
    """An undo-in-case that has not begun learns the result, and need not wait any longer."""

    def informed(undo: Undo) -> Undo:
        del loop.presumed[event.operation]
        return undo._replace(
            result=event.value
        )  # its `doubt` still keeps its scope from committing

    if event.send != loop.presumed[event.operation][0]:
        return False
    for scope in loop.scopes:
        for index, undo in enumerate(scope.undos):
            if undo.operation == event.operation and undo.doubt is not None:
                scope.undos[index] = informed(undo)
                return True
    for each in loop.operations.values():
        is_deferred = each.phase == BACKOFF and not each.attempts and not each.losses
        if is_deferred and each.undoes and each.undoes.operation == event.operation:
            each.undoes, each.after = informed(each.undoes), None
            each.move_to(READY)
            return True
    return False


def _incident(loop: Loop, event: events.LateAnswer, what: str) -> None:
    text = f"{event.step} (key {loop.token}-{event.operation}) answered late that it was {what}"
    loop.commands.append(Output("incident", event.step, loop.program.codec.encode(text)))
