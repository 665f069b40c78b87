"""Where a Run stands, in words and data for people and for the store."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from perdure_runtime.machine.frames import PLAN_FILE, Frame, frames_of
from perdure_runtime.machine.library import operations
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.library.recorded import moment
from perdure_runtime.machine.library.scopes import Barrier
from perdure_runtime.machine.loop import Future, Loop, Task
from perdure_runtime.machine.machine import Machine

FINISHED = ("completed", "failed", "cancelled")
_LISTED_WAITS = 20


class Wait(msgspec.Struct, frozen=True, array_like=True):
    #: `signal`, `request`, `release`, `child`, `worker`, `condition` or `timer`.
    kind: str
    name: str
    until: int | None = None


class Standing(msgspec.Struct, frozen=True, array_like=True):
    state: str
    reason: str = ""
    place: int = 0
    waits: tuple[Wait, ...] = ()
    #: The encoded result, or the exception that failed or suspended the Run.
    value: bytes = b""


RUNNING, COMPENSATING = Standing("running"), Standing("compensating")


def is_busy(loop: Loop) -> bool:
    """Whether a step is under way, or should be."""
    wanted = (operations.SENT,) if loop.stuck or loop.fault else operations.ACTIVE
    for operation in loop.operations.values():
        if operation.phase in wanted:
            return True
    return False


def standing(machine: Machine) -> Standing:
    loop = machine.loop
    if loop.root._state:
        ending = machine.ending()
        assert ending is not None
        return Standing(ending.state, ending.reason, ending.place, (), ending.value)
    if loop.fault or loop.stuck:
        return _suspension(loop)
    if is_busy(loop):
        return COMPENSATING if loop.compensating else RUNNING
    waits = tuple(itertools.islice(_waits(loop), _LISTED_WAITS))
    for operation in loop.operations.values():
        if operation.phase == operations.BACKOFF:
            state = "compensating" if loop.compensating else "running"
            return Standing(state, _retrying(operation), place_of_waiter(operation), waits)
    reason = ", ".join(map(_in_words, waits[:3])) + " and more" * (len(waits) > 3)
    waiters = (waiter for mailbox in loop.mailboxes.values() for waiter in mailbox.waiters)
    place = place_of_waiter(next(waiters, loop.root))
    return Standing("waiting", f"waiting for {reason}", place, waits)


def plan_frames(task: Task) -> list[Frame]:
    return [
        frame for frame in frames_of(task._frame) if frame.run.__code__.co_filename == PLAN_FILE
    ]


def place_of_waiter(future: Future) -> int:
    """The innermost line of the user's that is waiting on a future."""
    loop = future._loop
    pending: list[Any] = [loop.root, future]
    seen: set[int] = set()
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        frames = [f for f in plan_frames(each) if f.at] if isinstance(each, Task) else []
        if frames:
            return int(loop.program.code_of(frames[-1]).layout.sites[frames[-1].at - 1].place)
        pending += [
            getattr(callback, "__self__", None) for callback in getattr(each, "_callbacks", ())
        ]
    return 0


def _waits(loop: Loop) -> Iterator[Wait]:
    explained = {operation.timer for operation in loop.operations.values()}
    for (kind, name), mailbox in loop.mailboxes.items():
        for waiter in mailbox.waiters:
            explained.add(waiter.timer)
            yield Wait(kind, name, waiter.timer and waiter.timer.when)
    for operation in loop.operations.values():
        if operation.phase == operations.HELD:
            yield Wait("release", operation.step)
    for child in loop.children.values():
        yield Wait("child", child.id)
    for waiter in loop.conditions:
        explained.add(waiter.timer)
        yield Wait("condition", "", waiter.timer and waiter.timer.when)
    for timer in loop.timers.values():
        if timer not in explained:
            yield Wait("timer", "", timer.when)


def clock_text(when: int) -> str:
    return moment(when).strftime("%Y-%m-%d %H:%M:%S UTC")


def _in_words(wait: Wait) -> str:
    what = {
        "timer": "a timer",
        "condition": "a condition",
        "release": f"the release of {wait.name}",
    }
    text = what.get(wait.kind, f"{wait.kind} {wait.name!r}")
    return text if wait.until is None else f"{text} until {clock_text(wait.until)}"


def title(operation: Operation) -> str:
    return f"the undo of {operation.step}" if operation.role == "undo" else operation.step


def _retrying(operation: Operation) -> str:
    when = clock_text(operation.timer.when) if operation.timer else ""
    if operation.doubt is not None:
        return (
            f"the outcome of {operation.step} is unknown ({operation.problem}); next try at {when}"
        )
    if not operation.problem:
        return f"{title(operation)} starts at {when}, once an earlier request can no longer arrive"
    return f"{title(operation)} failed ({operation.problem}); next attempt at {when}"


def _suspension(loop: Loop) -> Standing:
    def command(verb: str, rest: str = "") -> str:
        return f"`perdure runs {verb} {shlex.quote(loop.run_id)}{rest}`"

    if loop.fault:
        reason, place, error = loop.fault
        mend = (
            "the flow stopped at its last commit; move it to a fixed flow with `perdure migrate`,"
            f" or end it with {command('compensate')}"
        )
        return Standing("suspended", f"{reason}; {mend}", place, (), error)
    stuck = next(iter(loop.stuck.values()))
    if isinstance(stuck, Barrier):
        reason = (
            f"compensating after {stuck.cause} would cross {stuck.step}, which is irreversible; go"
            f" on past it with {command('compensate')}, or stop with"
            f" {command('cancel', ' --no-compensate')}"
        )
        return Standing("suspended", reason, place_of_waiter(stuck))
    if stuck.doubt is not None:
        reason = (
            f"the outcome of {stuck.step} is unknown ({stuck.problem}); find out what happened,"
            f" then {command('resolve', ' --applied RESULT')} or"
            f" {command('resolve', ' --not-applied')}"
        )
        if stuck.safety["undo"] and stuck.role == "call":
            reason += f", or undo it in case with {command('compensate')}"
    else:
        tries = (
            f" after {stuck.attempts} attempt{'s' * (stuck.attempts > 1)}" if stuck.attempts else ""
        )
        other = (
            command("cancel", " --no-compensate")
            if stuck.role in ("undo", "outcome")
            else command("compensate")
        )
        giving_up = "commit without it" if stuck.role == "staged" else "give up"
        reason = (
            f"{title(stuck)} failed{tries} ({stuck.problem}); try again with {command('resume')},"
            f" or {giving_up} with {other}"
        )
    return Standing("suspended", reason, place_of_waiter(stuck), (), stuck.error)
