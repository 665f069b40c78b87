"""asyncio's locks and queues, on the machine's loop. Waiters are served in order."""

from __future__ import annotations

import heapq
from asyncio import CancelledError, QueueEmpty, QueueFull
from collections import deque
from collections.abc import Callable
from typing import Any

from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.frames import Awaitable
from perdure_runtime.machine.loop import Future


class Primitive:
    __repr__ = Awaitable.__repr__

    def __class_getitem__(cls, item: Any) -> type:
        return cls


@resumable
async def wait_in_line(line: deque[Future], pass_on: Callable[[], Any] | None = None) -> None:
    """`pass_on` is called if this waiter was given its turn, but cancelled before it took it."""
    turn = Future()
    line.append(turn)
    try:
        try:
            await turn
        finally:
            line.remove(turn)
    except CancelledError:
        if pass_on is not None and not turn.cancelled():
            pass_on()
        raise


def wake_next(line: deque[Future]) -> bool:
    for turn in line:
        if not turn.done():
            turn.set_result(None)
            return True
    return False


class Acquirable(Primitive):
    acquire: Any
    release: Any

    @resumable
    async def __aenter__(self) -> None:
        await self.acquire()

    @resumable
    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self.release()


class Semaphore(Acquirable):
    def __init__(self, value: int = 1) -> None:
        if value < 0:
            raise ValueError("Semaphore initial value must be >= 0")
        self._value = value
        self._line: deque[Future] = deque()

    def locked(self) -> bool:
        return self._value == 0 or any(not turn.cancelled() for turn in self._line)

    @resumable
    async def acquire(self) -> bool:
        if not self.locked():
            self._value -= 1
            return True
        await wait_in_line(self._line, self._give_back)
        self._hand_over()
        return True

    def release(self) -> None:
        self._give_back()

    def _give_back(self) -> None:
        self._value += 1
        self._hand_over()

    def _hand_over(self) -> None:
        if self._value > 0 and wake_next(self._line):
            self._value -= 1


class BoundedSemaphore(Semaphore):
    def __init__(self, value: int = 1) -> None:
        super().__init__(value)
        self._bound = value

    def release(self) -> None:
        if self._value >= self._bound:
            raise ValueError("BoundedSemaphore released too many times")
        super().release()


class Lock(Acquirable):
    _locked = False

    def __init__(self) -> None:
        self._line: deque[Future] = deque()

    def locked(self) -> bool:
        return self._locked

    @resumable
    async def acquire(self) -> bool:
        if self._locked or any(not turn.cancelled() for turn in self._line):
            try:
                await wait_in_line(self._line)
            except CancelledError:
                self._wake_first()
                raise
        self._locked = True
        return True

    def release(self) -> None:
        if not self._locked:
            raise RuntimeError("Lock is not acquired.")
        self._locked = False
        self._wake_first()

    def _wake_first(self) -> None:
        if self._line and not self._locked:
            self._line[0].resolve()


class Event(Primitive):
    _set = False

    def __init__(self) -> None:
        self._line: deque[Future] = deque()

    def is_set(self) -> bool:
        return self._set

    def set(self) -> None:
        self._set = True
        for turn in self._line:
            turn.resolve()

    def clear(self) -> None:
        self._set = False

    @resumable
    async def wait(self) -> bool:
        if not self._set:
            await wait_in_line(self._line)
        return True


class Condition(Acquirable):
    def __init__(self, lock: Lock | None = None) -> None:
        self._lock = lock or Lock()
        self._line: deque[Future] = deque()

    def locked(self) -> bool:
        return self._lock.locked()

    def acquire(self) -> Any:
        return self._lock.acquire()

    def release(self) -> None:
        self._lock.release()

    @resumable
    async def wait(self) -> bool:
        if not self.locked():
            raise RuntimeError("cannot wait on un-acquired lock")
        self.release()
        try:
            await wait_in_line(self._line)
        finally:
            interruption = None
            while True:
                try:
                    await self.acquire()
                    break
                except CancelledError as cancelled:
                    interruption = cancelled
            if interruption is not None:
                raise interruption
        return True

    @resumable
    async def wait_for(self, predicate: Callable[[], Any]) -> Any:
        while not (result := predicate()):
            await self.wait()
        return result

    def notify(self, n: int = 1) -> None:
        if not self.locked():
            raise RuntimeError("cannot notify on un-acquired lock")
        for _ in range(n):
            wake_next(self._line)

    def notify_all(self) -> None:
        self.notify(len(self._line))


class Queue(Primitive):
    def __init__(self, maxsize: int = 0) -> None:
        self.maxsize = maxsize
        self._items: Any = deque() if type(self)._take is Queue._take else []
        self._getters: deque[Future] = deque()
        self._putters: deque[Future] = deque()
        self._unfinished = 0
        self._finished = Event()
        self._finished.set()

    def _add(self, item: Any) -> None:
        self._items.append(item)

    def _take(self) -> Any:
        return self._items.popleft()

    def qsize(self) -> int:
        return len(self._items)

    def empty(self) -> bool:
        return not self._items

    def full(self) -> bool:
        return 0 < self.maxsize <= len(self._items)

    def put_nowait(self, item: Any) -> None:
        if self.full():
            raise QueueFull
        self._add(item)
        self._unfinished += 1
        self._finished.clear()
        self._wake_getter()

    def get_nowait(self) -> Any:
        if self.empty():
            raise QueueEmpty
        item = self._take()
        self._wake_putter()
        return item

    @resumable
    async def put(self, item: Any) -> None:
        while self.full():
            await wait_in_line(self._putters, self._wake_putter)
        self.put_nowait(item)

    @resumable
    async def get(self) -> Any:
        while self.empty():
            await wait_in_line(self._getters, self._wake_getter)
        return self.get_nowait()

    def task_done(self) -> None:
        if self._unfinished <= 0:
            raise ValueError("task_done() called too many times")
        self._unfinished -= 1
        if not self._unfinished:
            self._finished.set()

    @resumable
    async def join(self) -> None:
        await self._finished.wait()

    def _wake_getter(self) -> None:
        if not self.empty():
            wake_next(self._getters)

    def _wake_putter(self) -> None:
        if not self.full():
            wake_next(self._putters)


class LifoQueue(Queue):
    def _take(self) -> Any:
        return self._items.pop()


class PriorityQueue(Queue):
    def _add(self, item: Any) -> None:
        heapq.heappush(self._items, item)

    def _take(self) -> Any:
        return heapq.heappop(self._items)
