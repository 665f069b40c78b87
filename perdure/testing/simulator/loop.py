"""Simulated processes: one event loop each, all on one thread and one virtual clock."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from perdure_core.errors import describe
from perdure_runtime.machine.loop import SECOND

#: 2030-01-01, in microseconds.
EPOCH = 1_893_456_000 * SECOND
#: A scenario that makes this many calls with no commit has a loop that spins.
_MAX_CALLS_BETWEEN_COMMITS = 300_000


class Killed(BaseException):
    """Unwinds the callback in which a process dies."""


class Violation(Exception):
    """An invariant does not hold."""

    def __init__(self, invariant: str, message: str) -> None:
        super().__init__(message)
        self.invariant = invariant


class Handle:
    __slots__ = ("args", "callback", "context", "process")

    def __init__(self, process: Process, callback: Any, args: Any, context: Context | None) -> None:
        self.process, self.callback, self.args, self.context = process, callback, args, context

    def cancel(self) -> None:
        self.callback = None


class Scheduler:
    def __init__(self) -> None:
        self.now = EPOCH
        self.ready: deque[Handle] = deque()
        self.timers: list[tuple[int, int, Handle]] = []
        self.order = itertools.count()
        self.coroutines: list[Coroutine[Any, Any, Any]] = []
        self.calls_since_commit = 0
        #: What has happened, as the time and a `str.format` template with its arguments.
        self.trace: list[tuple[int, str, tuple[Any, ...]]] = []
        self._error: Exception | None = None

    def clock(self) -> int:
        return self.now

    def note(self, template: str, *args: Any) -> None:
        if self._error is None:
            self.trace.append((self.now, template, args))

    def stop(self, error: Exception) -> None:
        """Make `run` raise this. Raising it on the spot would only fail some step."""
        self._error = self._error or error

    def violated(self, invariant: str, message: str) -> None:
        self.stop(Violation(invariant, message))

    def run(self) -> None:
        """Until nothing is left to happen."""
        outer = asyncio._get_running_loop()
        try:
            self._run()
        finally:
            asyncio._set_running_loop(outer)
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """End what dead processes left, so that no cleanup of theirs runs in a later scenario."""
        for coroutine in self.coroutines:
            with contextlib.suppress(Exception):
                coroutine.close()

    def _run(self) -> None:
        ready, timers, running = self.ready, self.timers, None
        while self._error is None and (ready or timers):
            if ready:
                handle = ready.popleft()
            else:
                when, _, handle = heapq.heappop(timers)
                if handle.callback is not None:
                    self.now = when
            process = handle.process
            if handle.callback is None or process.is_dead:
                continue
            if process.backlog is not None:
                process.backlog.append(handle)
                continue
            if process is not running:
                asyncio._set_running_loop(running := process)
            self.calls_since_commit += 1
            if self.calls_since_commit > _MAX_CALLS_BETWEEN_COMMITS:
                self.violated("stuck", f"{process.name} keeps busy, and commits nothing")
            try:
                if handle.context is None:
                    handle.callback(*handle.args)
                else:
                    handle.context.run(handle.callback, *handle.args)
            except Killed:
                pass
            except Exception as error:
                process.call_exception_handler({"exception": error})


_AbstractLoop: Any = asyncio.AbstractEventLoop


class Process(_AbstractLoop):  # type: ignore[misc]
    """As much of an event loop as tasks, futures and timers need. It has no sockets."""

    is_dead = False
    #: While it is frozen, the calls that it would have made.
    backlog: list[Handle] | None = None

    def __init__(self, scheduler: Scheduler, name: str) -> None:
        self.scheduler = scheduler
        self.name = name

    def freeze(self) -> None:
        self.backlog = []

    def thaw(self) -> None:
        self.scheduler.ready.extend(self.backlog or ())
        self.backlog = None

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        """A task of the simulator's own, which must not fail."""
        self.create_task(work).add_done_callback(asyncio.Task.result)

    # What asyncio calls

    def time(self) -> float:
        return (self.scheduler.now - EPOCH) / SECOND

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Handle:
        handle = Handle(self, callback, args, context)
        self.scheduler.ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Handle:
        scheduler, handle = self.scheduler, Handle(self, callback, args, context)
        when = scheduler.now + (math.ceil(delay * SECOND) if delay > 0 else 0)
        heapq.heappush(scheduler.timers, (when, next(scheduler.order), handle))
        return handle

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> Handle:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, work: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        self.scheduler.coroutines.append(work)
        return asyncio.Task(work, loop=self, **options)

    def run_in_executor(
        self, executor: Any, function: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        """Inline, after a pause in which the process goes on with other things."""
        future = self.create_future()

        def call() -> None:
            if not future.cancelled():
                try:
                    future.set_result(function(*args))
                except Exception as error:
                    future.set_exception(error)

        self.call_later(0.1, call)
        return future

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, details: dict[str, Any]) -> None:
        """Complaints from the garbage collector are ignored: their timing is not the seed's."""
        error = details.get("exception")
        if error is not None and "future" not in details:
            violation = Violation("error", f"{self.name} raised {describe(error)}")
            violation.__cause__ = error
            self.scheduler.stop(violation)
