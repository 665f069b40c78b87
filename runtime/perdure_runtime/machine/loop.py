"""A Run's whole state, and the futures and tasks that live in it.

Scheduling follows asyncio's, callback for callback, so that tasks interleave as they would there.
Classes here and in `library` are stored by name and attribute, so both are part of the format.
"""

from __future__ import annotations

import hashlib
import heapq
from asyncio import CancelledError, InvalidStateError
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from perdure_core.errors import UsageError
from perdure_runtime.machine.frames import (
    PARKED,
    Awaitable,
    Frame,
    Halt,
    begin,
    deliberate,
    frames_of,
    is_accident,
    place_of,
)

SECOND = 1_000_000
_NEVER = 2**62
PENDING, FINISHED, CANCELLED = 0, 1, 2

running_loop: ContextVar[Loop] = ContextVar("perdure_loop")


def current_loop() -> Loop:
    try:
        return running_loop.get()
    except LookupError:
        raise UsageError("this needs a Run, so no constant can depend on it") from None


class Loop:
    #: Attributes that are rebuilt after loading, and not stored.
    TRANSIENT = ("program", "commands", "due", "_heap")

    now = 0
    serial = 0
    draws = 0
    tasks_made = 0
    current: Any = None
    root: Any = None
    parked_on: Future | None = None
    #: The accident that suspends the Run: its reason, place and encoded exception.
    fault: tuple[str, int, bytes] | None = None
    #: Set by an operator's cancel or compensate: the state, reason and cause to end with.
    verdict: tuple[str, str, bytes] | None = None
    skips_undos = False
    compensating = 0
    #: In a fork, the mutating steps that may go ahead. Any other is held for an operator.
    consent: list[str] | None = None
    result = b""

    def __init__(self, program: Any, run_id: str, seed: bytes) -> None:
        self.run_id = run_id
        self.seed = seed
        #: Begins each step's key. It is unique to the Run, and says nothing of the seed.
        self.token = hashlib.sha256(seed).hexdigest()[:24]
        self.ready: deque[tuple[Any, ...]] = deque()
        #: What has arrived from outside. Each waits for the one before it to run its course.
        self.inputs: deque[tuple[Any, ...]] = deque()
        self.timers: dict[int, Timer] = {}
        self.operations: dict[int, Any] = {}
        #: Whatever needs an operator before the Run can go on.
        self.stuck: dict[int, Any] = {}
        #: Effects whose doubt was closed unanswered: the last send, and if it was taken as applied.
        self.presumed: dict[int, tuple[int, bool]] = {}
        self.mailboxes: dict[tuple[str, str], Any] = {}
        self.conditions: list[Any] = []
        self.children: dict[int, Any] = {}
        self.scopes: dict[Any, None] = {}
        self.memos: dict[Any, dict[Any, Any]] = {}
        self.attach(program)

    def attach(self, program: Any) -> None:
        self.program = program
        self.commands: list[Any] = []
        #: Operations that a worker should now act on.
        self.due: list[Any] = []
        self._heap = sorted((timer.when, serial) for serial, timer in self.timers.items())

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def call_soon(self, *call: Any) -> None:
        self.ready.append(call)

    def call_later(self, seconds: float, *call: Any) -> Timer:
        delay = round(min(max(seconds, 0) * SECOND, _NEVER))
        timer = Timer(self, self.now + delay, call)
        if len(self._heap) > 2 * len(self.timers) + 32:
            self._heap = sorted((each.when, serial) for serial, each in self.timers.items())
        self.timers[timer.serial] = timer
        heapq.heappush(self._heap, (timer.when, timer.serial))
        return timer

    def next_timer(self) -> Timer | None:
        while self._heap:
            if timer := self.timers.get(self._heap[0][1]):
                return timer
            heapq.heappop(self._heap)
        return None

    def advance(self) -> None:
        """Run the flow until it can only wait."""
        ready, inputs = self.ready, self.inputs
        while not self.stuck and self.fault is None:
            if ready:
                call = ready.popleft()
            elif self.conditions and sum(waiter.poll() for waiter in self.conditions):
                continue
            elif inputs:
                call = inputs.popleft()
            else:
                return
            call[0](*call[1:])


class Timer:
    def __init__(self, loop: Loop, when: int, call: tuple[Any, ...]) -> None:
        self.loop = loop
        self.serial = loop.next_serial()
        self.when = when
        self.call = call

    def cancel(self) -> None:
        self.loop.timers.pop(self.serial, None)
        self.call = ()

    def fire(self) -> None:
        if self.call:
            self.call[0](*self.call[1:])


class Future(Awaitable):
    _state = PENDING
    _result: Any = None
    _error: BaseException | None = None
    _cancel_message: Any = None
    _retrieved = False
    #: Whether a cancel that comes too late to stop this still takes the place of its result.
    _interruptible = True
    #: It was asked to cancel, but had an effect under way and ended with its own outcome.
    _outlived_cancel = False

    def __init__(self) -> None:
        self._loop = loop = current_loop()
        self._serial = loop.next_serial()
        self._callbacks: list[Callable[[Any], Any]] = []

    def __class_getitem__(cls, item: Any) -> type:
        return cls

    @staticmethod
    def run(future: Future) -> Any:
        loop = future._loop
        if loop.current._interrupt:
            raise loop.current.take_cancel()
        if future._state == PENDING:
            loop.parked_on = future
            return PARKED
        return future.result()

    def done(self) -> bool:
        return self._state != PENDING

    def cancelled(self) -> bool:
        return self._state == CANCELLED

    def result(self) -> Any:
        if self._state == FINISHED and self._error is None:
            return self._result
        if self._state == PENDING:
            raise InvalidStateError("Result is not set.")
        raise self.exception()  # type: ignore[misc]

    def exception(self) -> BaseException | None:
        if self._state == CANCELLED:
            raise self._error or self._cancelled_error()
        if self._state == PENDING:
            raise InvalidStateError("Exception is not set.")
        self._retrieved = True
        return self._error

    def set_result(self, result: Any) -> None:
        self._settle(FINISHED)
        self._result = result

    def set_exception(self, error: Any) -> None:
        self._settle(FINISHED)
        self._error = deliberate(error)

    def resolve(self, result: Any = None) -> None:
        """`set_result`, unless it is too late."""
        if self._state == PENDING:
            self.set_result(result)

    def cancel(self, msg: Any = None) -> Any:
        if self._state != PENDING:
            return False
        self._cancel_message = msg
        self._settle(CANCELLED)
        return True

    def add_done_callback(self, callback: Callable[[Any], Any]) -> None:
        if self._state == PENDING:
            self._callbacks.append(callback)
        else:
            self._loop.call_soon(callback, self)

    def remove_done_callback(self, callback: Callable[[Any], Any]) -> int:
        before = len(self._callbacks)
        self._callbacks = [each for each in self._callbacks if each != callback]
        return before - len(self._callbacks)

    def is_asked_for(self, error: BaseException) -> bool:
        """Whether the flow would deal with this error, if the future ended with it."""
        watchers: list[Any] = [getattr(each, "__self__", None) for each in self._callbacks]
        answers = [each.would_catch(error) for each in watchers if hasattr(each, "would_catch")]
        return not answers or any(answers)

    def _settle(self, state: int) -> None:
        if self._state != PENDING:
            raise InvalidStateError("invalid state")
        self._state = state
        for callback in self._callbacks:
            self._loop.ready.append((callback, self))
        self._callbacks = []

    def _fail(self, error: BaseException) -> None:
        """`set_exception` for an error that is only passing through."""
        self._settle(FINISHED)
        self._error = error

    def _cancelled_error(self) -> CancelledError:
        return CancelledError(*[self._cancel_message] * (self._cancel_message is not None))


class Task(Future):
    _frame: Any = None
    _waiter: Future | None = None
    _cancels = 0
    _must_cancel = False
    _interrupt = False
    _forwarded_cancel = False
    #: While above zero, a cancel waits. Undos and commits run under it.
    shields = 0

    def __init__(self, coro: Any, *, name: object = None) -> None:
        if not isinstance(coro, Frame | Awaitable) or isinstance(coro, Future):
            raise TypeError(f"a coroutine was expected, got {coro!r}")
        super().__init__()
        loop = self._loop
        loop.tasks_made += 1
        self._coro: Any = coro
        self._name = f"Task-{loop.tasks_made}" if name is None else str(name)
        self.scope = self._owner = loop.current.scope if loop.current else None
        if self._owner is not None:
            self._owner.adopt(self)
        loop.call_soon(self._step)

    def get_name(self) -> str:
        return self._name

    def set_name(self, name: object) -> None:
        self._name = str(name)

    def cancelling(self) -> int:
        return self._cancels

    def uncancel(self) -> int:
        self._cancels = max(self._cancels - 1, 0)
        self._must_cancel = self._must_cancel and self._cancels > 0
        return self._cancels

    def cancel(self, msg: Any = None) -> bool:
        if self._state != PENDING:
            return False
        self._cancels += 1
        self._must_cancel, self._cancel_message = True, msg
        self._forward_cancel()
        return True

    def take_cancel(self) -> CancelledError:
        self._interrupt = self._must_cancel = False
        return self._cancelled_error()

    def would_catch(self, error: BaseException, outside: Any = None) -> bool:
        """Whether a handler here, or in whoever awaits this task, would take the error."""
        guards = [g for frame in reversed(list(frames_of(self._frame))) for g in frame.catches]
        start = next((index for index, guard in enumerate(guards) if guard is outside), 0)
        for guard in guards[start:]:
            if hasattr(guard, "wrap_error") and not isinstance(guard, type):
                error = guard.wrap_error(error)
            elif _guards(guard, error):
                return True
        return self is not self._loop.root and self.is_asked_for(error)

    def _forward_cancel(self) -> None:
        waiter = self._waiter
        if waiter is not None and not self.shields and waiter.cancel(self._cancel_message):
            self._must_cancel, self._forwarded_cancel = False, True

    def _step(self, waiter: Future | None = None) -> None:
        loop = self._loop
        if self._forwarded_cancel:
            self._forwarded_cancel = False
            self._must_cancel |= waiter is not None and waiter._outlived_cancel
        if self._must_cancel and not self.shields:
            self._interrupt = (
                waiter is None or waiter._interruptible and not waiter._outlived_cancel
            )
        self._waiter = loop.parked_on = None
        loop.current = self
        try:
            if self._frame is None:
                if self._interrupt:
                    raise self.take_cancel()
                self._frame = begin(self._coro)
            result = self._frame.run(self._frame)
        except Halt:
            raise
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and is_accident(error):
                raise
            self._error = error
            self._end(CANCELLED if isinstance(error, CancelledError) else FINISHED)
        else:
            if result is not PARKED:
                self._result = result
                self._end(FINISHED)
            elif loop.parked_on is None:
                loop.call_soon(self._step)
            else:
                self._waiter = loop.parked_on
                loop.parked_on._callbacks.append(self._step)
                if self._must_cancel:
                    self._forward_cancel()

    def _end(self, state: int) -> None:
        self._outlived_cancel = self._must_cancel and state == FINISHED
        self._coro = self._frame = None
        self._settle(state)
        if self._owner is not None:
            self._owner.release(self)


def _guards(guard: Any, error: BaseException) -> bool:
    """A guard is a handler's types, the same in a list for `except*`, or a context manager."""
    if isinstance(guard, list):
        if isinstance(error, BaseExceptionGroup):
            return all(_guards(guard, inner) for inner in error.exceptions)
        return _guards(guard[0], error)
    if isinstance(guard, tuple):
        return any(_guards(each, error) for each in guard)
    if isinstance(guard, type):
        return isinstance(error, guard)
    return _guards(getattr(guard, "__perdure_swallows__", ()), error)


def unwinding(frame: Frame, error: BaseException, catches: tuple[Any, ...]) -> None:
    """An error is about to run cleanup that awaits. An accident that nothing catches must not."""
    if isinstance(error, Halt):
        raise error
    if not is_accident(error):
        if not isinstance(error, CancelledError):
            deliberate(error, place_of(error))  # its traceback will not be stored
        return
    frame.awaiting, frame.catches = None, catches
    if not current_loop().current.would_catch(error):
        raise Halt(error=error)
