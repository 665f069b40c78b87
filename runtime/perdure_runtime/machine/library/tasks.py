"""asyncio's ways to start and join tasks, on the machine's loop."""

from __future__ import annotations

import math
from asyncio import ALL_COMPLETED, FIRST_COMPLETED, FIRST_EXCEPTION, CancelledError
from collections import deque
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from perdure_core.values.sets import OrderedSet
from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.frames import PARKED, Awaitable, Frame, deliberate
from perdure_runtime.machine.loop import SECOND, Future, Task, Timer, current_loop


def as_seconds(delay: Any) -> float:
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    if not isinstance(seconds, int | float):
        raise TypeError(f"a delay must be seconds or a timedelta, not {type(delay).__name__}")
    if math.isnan(seconds):
        raise ValueError("Invalid delay: NaN (not a number)")
    return seconds


def deadline_timer(delay: Any, *call: Any) -> Timer | None:
    return None if delay is None else current_loop().call_later(as_seconds(delay), *call)


class Turn(Awaitable):
    """Lets the other tasks that are ready go first."""

    taken = False

    @staticmethod
    def run(turn: Turn) -> Any:
        task = current_loop().current
        if task._interrupt:
            raise task.take_cancel()
        if turn.taken:
            return None
        turn.taken = True
        return PARKED


@resumable
async def sleep(delay: Any, result: Any = None) -> Any:
    if as_seconds(delay) <= 0:
        await Turn()
        return result
    future = Future()
    timer = current_loop().call_later(as_seconds(delay), future.resolve)
    try:
        await future
    finally:
        timer.cancel()
    return result


def create_task(coro: Any, *, name: object = None) -> Task:
    return Task(coro, name=name)


def current_task() -> Task:
    return current_loop().current  # type: ignore[no-any-return]


def ensure_future(awaitable: Any) -> Future:
    if isinstance(awaitable, Future):
        return awaitable
    if isinstance(awaitable, Frame | Awaitable):
        return Task(awaitable)
    if hasattr(type(awaitable), "__await__"):
        return ensure_future(awaitable.__await__())
    raise TypeError("An asyncio.Future, a coroutine or an awaitable is required")


def outcome_of(future: Future) -> BaseException | None:
    try:
        return future.exception()
    except CancelledError as cancelled:
        return cancelled


class Gathering(Future):
    _cancel_requested = False

    def __init__(self, awaitables: tuple[Any, ...], return_exceptions: bool) -> None:
        super().__init__()
        futures: dict[int, Future] = {}
        for awaitable in awaitables:
            if id(awaitable) not in futures:
                futures[id(awaitable)] = ensure_future(awaitable)
        self._children = [futures[id(awaitable)] for awaitable in awaitables]
        self._unfinished = len(futures)
        self._return_exceptions = return_exceptions
        if not futures:
            self.set_result([])
        for future in futures.values():
            if future.done():
                self._child_done(future)
            else:
                future.add_done_callback(self._child_done)

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        accepted = [child.cancel(msg) for child in self._children]
        self._cancel_requested |= any(accepted)
        self._cancel_message = msg
        return any(accepted)

    def would_catch(self, error: BaseException) -> bool:
        return self._return_exceptions or self.is_asked_for(error)

    def _child_done(self, child: Future) -> None:
        self._unfinished -= 1
        error = outcome_of(child)
        if self.done():
            return
        if error is not None and not self._return_exceptions:
            self._outlived_cancel = self._cancel_requested and not child.cancelled()
            self._fail(error)
        elif not self._unfinished and self._cancel_requested:
            self._fail(self._cancelled_error())
        elif not self._unfinished:
            self.set_result([_result_or_error(each) for each in self._children])


def _result_or_error(future: Future) -> Any:
    if future.cancelled():
        return CancelledError(future._cancel_message or "")
    return future.result() if future.exception() is None else future.exception()


def gather(*awaitables: Any, return_exceptions: bool = False) -> Future:
    return Gathering(awaitables, return_exceptions)


class Shielded(Future):
    def __init__(self, inner: Future) -> None:
        super().__init__()
        self._inner = inner
        inner.add_done_callback(self._inner_done)

    def cancel(self, msg: Any = None) -> Any:
        self._inner.remove_done_callback(self._inner_done)
        return super().cancel(msg)

    def would_catch(self, error: BaseException) -> bool:
        return self.is_asked_for(error)

    def _inner_done(self, inner: Future) -> None:
        if self.done():
            return
        if inner.cancelled():
            self.cancel()
        elif (error := inner.exception()) is not None:
            self._fail(error)
        else:
            self.set_result(inner.result())


def shield(awaitable: Any) -> Future:
    inner = ensure_future(awaitable)
    return inner if inner.done() else Shielded(inner)


class Completions(Future):
    """Done when enough of some futures are."""

    def __init__(self, futures: list[Future], return_when: str) -> None:
        super().__init__()
        self._unfinished = len(futures)
        self._return_when = return_when
        for future in futures:
            future.add_done_callback(self.one_done)

    def would_catch(self, error: BaseException) -> bool:
        return True

    def one_done(self, future: Future) -> None:
        self._unfinished -= 1
        failed = not future.cancelled() and future._error is not None
        early = (
            self._return_when == FIRST_COMPLETED or self._return_when == FIRST_EXCEPTION and failed
        )
        if early or not self._unfinished:
            self.resolve()


@resumable
async def wait(fs: Iterable[Any], *, timeout: Any = None, return_when: str = ALL_COMPLETED) -> Any:
    if isinstance(fs, Frame | Awaitable):
        raise TypeError(f"expect a list of futures, not {type(fs).__name__}")
    futures = list(dict.fromkeys(fs))
    if not futures:
        raise ValueError("Set of Tasks/Futures is empty.")
    if return_when not in (FIRST_COMPLETED, FIRST_EXCEPTION, ALL_COMPLETED):
        raise ValueError(f"Invalid return_when value: {return_when}")
    if not all(isinstance(future, Future) for future in futures):
        raise TypeError("Passing coroutines is forbidden, use tasks explicitly.")
    waiter = Completions(futures, return_when)
    timer = deadline_timer(timeout, waiter.resolve)
    try:
        await waiter
    finally:
        if timer:
            timer.cancel()
        for future in futures:
            future.remove_done_callback(waiter.one_done)
    return OrderedSet(f for f in futures if f.done()), OrderedSet(
        f for f in futures if not f.done()
    )


class AsCompleted:
    def __init__(self, fs: Iterable[Any], *, timeout: Any = None) -> None:
        if isinstance(fs, Frame | Awaitable):
            raise TypeError(f"expect an iterable of futures, not {type(fs).__name__}")
        self._pending = dict.fromkeys(map(ensure_future, dict.fromkeys(fs)))
        self._left = len(self._pending)
        self._finished: deque[Future | None] = deque()
        self._waiters: list[Future] = []
        for future in self._pending:
            future.add_done_callback(self._one_done)
        self._timer = deadline_timer(timeout, self._expire) if self._pending else None

    def would_catch(self, error: BaseException) -> bool:
        return True

    def _one_done(self, future: Future) -> None:
        if future in self._pending:
            del self._pending[future]
            self._deliver([future])
            if self._timer and not self._pending:
                self._timer.cancel()

    def _expire(self) -> None:
        self._deliver([None] * len(self._pending))
        self._pending = {}

    def _deliver(self, finished: list[Future | None]) -> None:
        self._finished += finished
        for waiter in self._waiters:
            waiter.resolve()
        self._waiters = []

    def __iter__(self) -> AsCompleted:
        return self

    def __aiter__(self) -> AsCompleted:
        return self

    def __next__(self) -> Any:
        if not self._left:
            raise StopIteration
        self._left -= 1
        return self._next_finished(resolve=True)

    def __anext__(self) -> Any:
        if not self._left:
            raise StopAsyncIteration
        self._left -= 1
        return self._next_finished(resolve=False)

    @resumable
    async def _next_finished(self, resolve: bool) -> Any:
        while not self._finished:
            self._waiters.append(Future())
            await self._waiters[-1]
        future = self._finished.popleft()
        if future is None:
            raise deliberate(TimeoutError)
        return future.result() if resolve else future


class EventLoop:
    """The little of asyncio's loop that a flow may use."""

    def time(self) -> float:
        return current_loop().now / SECOND

    def create_future(self) -> Future:
        return Future()

    def create_task(self, coro: Any, *, name: object = None) -> Task:
        return Task(coro, name=name)
