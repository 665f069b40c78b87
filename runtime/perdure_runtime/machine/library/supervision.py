"""asyncio's timeouts and task groups, which cancel the task that entered them."""

from __future__ import annotations

from asyncio import ALL_COMPLETED, CancelledError
from typing import Any

from perdure_runtime.machine.code.resumable import resumable
from perdure_runtime.machine.frames import deliberate
from perdure_runtime.machine.library.tasks import (
    Completions,
    as_seconds,
    current_task,
    deadline_timer,
    ensure_future,
)
from perdure_runtime.machine.loop import SECOND, Future, Task, Timer, current_loop


class Timeout:
    _task: Any = None
    _timer: Timer | None = None
    _expired = False
    _active = False

    def __init__(self, when: float | None) -> None:
        self._when = when

    def when(self) -> float | None:
        return self._when

    def expired(self) -> bool:
        return self._expired

    def reschedule(self, when: float | None) -> None:
        if not self._active or self._expired:
            raise RuntimeError("Cannot change state of a Timeout that is not active")
        self._when = when
        if self._timer:
            self._timer.cancel()
        delay = None if when is None else when - current_loop().now / SECOND
        self._timer = deadline_timer(delay, self._expire)
        if self._timer and delay is not None and delay <= 0:
            del current_loop().timers[self._timer.serial]
            current_loop().call_soon(self._timer.fire)

    @resumable
    async def __aenter__(self) -> Timeout:
        if self._task is not None:
            raise RuntimeError("Timeout has already been entered")
        self._task, self._active = current_task(), True
        self._cancels_before = self._task.cancelling()
        self.reschedule(self._when)
        return self

    @resumable
    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._active = False
        if self._timer:
            self._timer.cancel()
        if not self._expired or self._task.uncancel() > self._cancels_before or error is None:
            return
        if isinstance(error, CancelledError):
            raise deliberate(TimeoutError) from error
        for each in (error, *(error.exceptions if isinstance(error, ExceptionGroup) else ())):
            _note_timeout(each)

    def _expire(self) -> None:
        self._expired = True
        self._task.cancel()


def _note_timeout(error: BaseException) -> None:
    """An error raised while the cancel was handled gets the timeout into its context."""
    while (context := error.__context__) is not None:
        if isinstance(context, CancelledError):
            error.__context__ = expiry = TimeoutError()
            expiry.__context__ = expiry.__cause__ = context
            return
        error = context


def timeout_after(delay: Any) -> Timeout:
    return Timeout(None if delay is None else current_loop().now / SECOND + as_seconds(delay))


@resumable
async def wait_for(fut: Any, timeout: Any) -> Any:
    if timeout is None or as_seconds(timeout) > 0:
        async with timeout_after(timeout):
            return await fut
    future = ensure_future(fut)
    if future.done():
        return future.result()
    ended = Completions([future], ALL_COMPLETED)
    future.cancel()
    try:
        await ended
    finally:
        future.remove_done_callback(ended.one_done)
    try:
        return future.result()
    except CancelledError as cancelled:
        raise deliberate(TimeoutError) from cancelled


class TaskGroup:
    _parent: Any = None
    _exiting = False
    _aborting = False
    _cancelled_parent = False
    _all_done: Future | None = None

    def __init__(self) -> None:
        self._tasks: dict[Task, None] = {}
        self._errors: list[BaseException] = []

    def create_task(self, coro: Any, *, name: object = None) -> Task:
        if self._parent is None:
            raise RuntimeError("TaskGroup has not been entered")
        if self._aborting or self._exiting and not self._tasks:
            raise RuntimeError(f"TaskGroup is {'shutting down' if self._aborting else 'finished'}")
        task = Task(coro, name=name)
        self._tasks[task] = None
        task.add_done_callback(self._task_done)
        return task

    def wrap_error(self, error: BaseException) -> BaseException:
        return BaseExceptionGroup("", [error])

    def would_catch(self, error: BaseException) -> bool:
        return self._aborting or self._parent.would_catch(error, outside=self)

    @resumable
    async def __aenter__(self) -> TaskGroup:
        if self._parent is not None:
            raise RuntimeError("TaskGroup has already been entered")
        self._parent = current_task()
        return self

    @resumable
    async def __aexit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._exiting = True
        cancelled = error if kind is CancelledError else None
        if error is not None:
            self._abort()
        while self._tasks:
            self._all_done = Future()
            try:
                await self._all_done
            except CancelledError as interruption:
                if not self._aborting:
                    cancelled = interruption
                    self._abort()
        if self._cancelled_parent and self._parent.uncancel() == 0:
            cancelled = None
        if error is not None and kind is not CancelledError:
            self._errors.append(error)
        if self._errors:
            if self._parent.cancelling():  # a cancel from outside must outlive these errors
                self._parent.uncancel()
                self._parent.cancel()
            raise BaseExceptionGroup("unhandled errors in a TaskGroup", self._errors) from None
        if cancelled is not None:
            raise cancelled

    def _abort(self) -> None:
        if not self._aborting:
            self._aborting = True
            for task in list(self._tasks):
                task.cancel()

    def _task_done(self, task: Task) -> None:
        del self._tasks[task]
        if self._all_done is not None and not self._tasks:
            self._all_done.resolve()
        if task.cancelled() or (error := task.exception()) is None:
            return
        self._errors.append(error)
        if not self._aborting:
            self._abort()
            self._cancelled_parent = True
            self._parent.cancel()
