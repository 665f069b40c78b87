"""An engine whose clock stands still, and skips ahead when a test has nothing else to wait for."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from typing import Any, Self

from perdure.client import Location
from perdure.engine import Engine
from perdure.records import Status
from perdure.run import Run, status_of
from perdure.testing.script import (
    Call,
    Function,
    Hold,
    Mishap,
    Part,
    ReplyLost,
    Role,
    Script,
    Which,
    identify,
)
from perdure_core.errors import NotApplied, RunError, UsageError
from perdure_core.flows import Flow
from perdure_core.policies import Duration, span
from perdure_core.steps import Step
from perdure_runtime.machine.library.recorded import moment
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.store import runs, work
from perdure_runtime.store.sqlite import MEMORY
from perdure_runtime.store.store import Store, wall_clock
from perdure_runtime.worker.worker import Worker

#: Turns of the event loop without a commit, after which nothing more is coming.
_QUIET_TURNS = 12
_NOTHING = object()


class RunStuck(RunError):
    """A test awaits a Run that nothing will move."""

    outcome = "cannot go on"


class _WatchedStore(Store):
    """Knows which Runs the test is waiting for."""

    def __init__(self, location: Location, clock: Callable[[], int]) -> None:
        super().__init__(location, clock=clock)
        self.awaited: list[int] = []
        self.someone_waits = asyncio.Event()
        self.verdicts: dict[int, Exception] = {}

    async def changed(self, run: int, version: int) -> None:
        self.verdicts.pop(run, None)
        self.awaited.append(run)
        self.someone_waits.set()
        try:
            await super().changed(run, version)
        finally:
            self.awaited.remove(run)
        if run in self.verdicts:
            raise self.verdicts[run]

    def fail_waiters(self, verdicts: dict[int, Exception]) -> None:
        self.verdicts |= verdicts
        for run in verdicts:
            self.announce(run)


class TestEngine(Engine):
    """An `Engine` in memory, on a clock that moves only for `advance` or for an awaited Run.

    A Run that nothing moves for `patience` real seconds, or that is still awaited after
    `max_skips` skips of the clock, raises `RunStuck` in whoever awaits it.
    """

    __test__ = False  # pytest would collect it by its name

    def __init__(
        self,
        db: Location = MEMORY,
        flows: Iterable[Flow[..., Any]] = (),
        *,
        now: datetime | None = None,
        patience: Duration = 0.5,
        max_skips: int = 20_000,
        **options: Any,
    ) -> None:
        if now is not None and (not isinstance(now, datetime) or now.tzinfo is None):
            raise UsageError("now= takes a datetime with a time zone")
        super().__init__(db, flows, **{"drain": 1.0, **options})
        self._clock = wall_clock() if now is None else round(now.timestamp() * SECOND)
        self._patience, self._max_skips = span(patience, "patience"), max_skips
        self._script = Script(lambda: self.now)
        self._agenda: list[tuple[int, int, Callable[[], Awaitable[Any]]]] = []
        self._serial = itertools.count()
        self._moving = asyncio.Lock()

    def _open_store(self) -> Store:
        store = self._watched = _WatchedStore(self._location, lambda: self._clock)
        # An earlier engine on this file may have skipped ahead.
        latest = store.read_now(lambda db: db.value("SELECT max(updated_at) FROM runs"))
        self._clock = max(self._clock, latest or 0)
        return store

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._skipper = asyncio.create_task(self._skip_for_waiters())
        return self

    async def close(self) -> None:
        if self._working is not None:
            self._skipper.cancel()
            await asyncio.wait([self._skipper])
        await super().close()

    def _new_worker(self) -> Worker:
        worker = super()._new_worker()
        bind = worker.binding

        def binding(plan: Any, need: Any) -> Any:
            found = bind(plan, need)
            if isinstance(found, str):
                return found
            return self._script.applied_to(found, need.step, need.role == "undo")

        worker.binding = binding  # type: ignore[method-assign]
        return worker

    # Time

    @property
    def now(self) -> datetime:
        return moment(self._clock).astimezone(UTC)

    async def advance(self, duration: Duration, *, wait_for_steps: bool = True) -> None:
        """Move the clock, stopping at each timer on the way to let the Runs do what it asks.

        Pass `wait_for_steps=False` if a step is blocked on the test by other means than `hold`.
        """
        ahead = round(span(duration, "duration") * SECOND)
        async with self._moving:
            end = self._clock + ahead
            await self._settle(wait_for_steps)
            while self._clock < end:
                self._clock = min(self._next_moment() or end, end)
                await self._settle(wait_for_steps)

    async def parked(self, run: Run[Any]) -> Status:
        """Its status, once it has done all that it can without the clock moving."""
        await self.advance(0)
        return await run.status()

    async def until_idle(self, horizon: Duration = 5.0) -> None:
        """Skip to each timer that is within `horizon`, until there is none."""
        ahead = span(horizon, "horizon") * SECOND
        await self.advance(0)
        while (due := self._next_moment()) and due <= self._clock + ahead:
            await self.advance((due - self._clock) / SECOND)

    async def signal(
        self, run: Run[Any], name: str, value: Any = None, *, after: Duration = 0
    ) -> None:
        """Send a signal when the clock has moved on by `after`."""
        run._plan.message("signal", name, value)  # refuse a wrong one here, not when it is due
        due = self._clock + round(span(after, "after") * SECOND)
        if due == self._clock:
            return await run.signal(name, value)
        heapq.heappush(self._agenda, (due, next(self._serial), lambda: run.signal(name, value)))

    async def _settle(self, wait_for_steps: bool = True) -> None:
        """Do all that is due now."""
        worker, writer = self._worker, self._store.writer
        while self._agenda and self._agenda[0][0] <= self._clock:
            await heapq.heappop(self._agenda)[2]()
        for key, when in self._timers_in_memory():
            if when <= self._clock:
                worker.attend(key)
        quiet, turns, commits = 0, 0, -1
        while quiet < _QUIET_TURNS:
            stepping = len(worker.attempts) > self._script.held or self._script.on_threads
            if not writer.is_idle or wait_for_steps and stepping:
                quiet = 0
            elif writer.commits != commits:
                quiet, turns, commits = 0, 0, writer.commits
                worker.look_soon()
            else:
                quiet += 1
            turns += 1
            await asyncio.sleep(0 if turns < 100 else 0.001)

    def _timers_in_memory(self) -> list[tuple[int, int]]:
        timers = [(key, run.machine.loop.next_timer()) for key, run in self._worker.active.items()]
        return [(key, timer.when) for key, timer in timers if timer is not None]

    def _next_moment(self) -> int | None:
        moments = [when for _, when in self._timers_in_memory()]
        moments += [self._worker.next_due or 0, *(entry[0] for entry in self._agenda[:1])]
        return min((when for when in moments if when > self._clock), default=None)

    async def _skip_for_waiters(self) -> None:
        store = self._watched
        while True:
            await store.someone_waits.wait()
            store.someone_waits.clear()
            try:
                problem = await self._skip_while_awaited()
                verdicts = {run: self._stuck(run, problem) for run in store.awaited}
            except Exception as error:  # such as a signal that came too late
                verdicts = dict.fromkeys(store.awaited, error)
            store.fail_waiters(verdicts)

    async def _skip_while_awaited(self) -> str:
        """Returns when nobody waits, or with the reason why waiting is of no use."""
        skips, commits, last_change = 0, -1, 0.0
        while True:
            await self._settle()  # unlocked, since a step may be waiting for an `advance`
            async with self._moving:
                await self._settle()
                if not self._watched.awaited:
                    return ""
                if (due := self._next_moment()) is not None:
                    if (skips := skips + 1) > self._max_skips:
                        return f"the clock has skipped {self._max_skips} times (max_skips)"
                    self._clock = due
                    continue
            # Another task, or another process, may be about to send what the Run waits for.
            if commits != self._store.writer.commits:
                commits, last_change = self._store.writer.commits, time.monotonic()
            elif time.monotonic() - last_change > self._patience:
                return "a step is on hold" if self._script.held else "no timer is set"
            await asyncio.sleep(0.005)

    def _stuck(self, run: int, problem: str) -> Exception:
        row = self._store.read_now(lambda db: runs.by_key(db, run))
        status = status_of(row, self._plan(row))
        reason = f"{status.reason or status.state}, and {problem}"
        return RunStuck(row.id, reason, None, status.file, status.line)

    # Steps

    def replace(
        self, step: Which, function: Function | None = None, *, returns: Any = _NOTHING
    ) -> None:
        """From now on, call `function` in its place, or answer with `returns`."""
        if (function is None) == (returns is _NOTHING) or not callable(function or callable):
            raise UsageError("replace takes either a function or returns=")
        plain = function.function if isinstance(function, Step) else function
        self._part(step).replacement = plain or (lambda *args, **kwargs: returns)

    def fail(
        self, step: Which, error: BaseException | None = None, *, times: int | None = 1
    ) -> None:
        """Its next calls raise `error`, `NotApplied` by default, unrun. `times=None` means all."""
        self._add_mishap(step, Mishap(error or NotApplied("failed by the test"), False, times))

    def lose_reply(self, step: Which, *, times: int | None = 1) -> None:
        """Its next calls run, and then raise `ReplyLost`."""
        self._add_mishap(step, Mishap(ReplyLost("the test lost this reply"), True, times))

    def _add_mishap(self, step: Which, mishap: Mishap) -> None:
        if not isinstance(mishap.error, BaseException):
            raise UsageError("fail takes an exception, such as ConnectionError('down')")
        if mishap.times is not None and (type(mishap.times) is not int or mishap.times < 1):
            raise UsageError("times= takes 1 or more, or None for every call")
        self._part(step).mishaps.append(mishap)

    def hold(self, step: Which) -> Hold:
        """Keep its calls under way until the hold is released. Time can pass meanwhile."""
        part = self._part(step)
        if part.hold is None or part.hold.is_released:
            part.hold = Hold()
        return part.hold

    def calls(self, step: Which | None = None) -> list[Call]:
        """The attempts made so far, in order: all of them, or those of one function."""
        wanted = step and self._identify(step)
        return [call for call in self._script.calls if wanted in (None, (call.step, call.role))]

    def _part(self, step: Which) -> Part:
        return self._script.parts[self._identify(step)]

    def _identify(self, which: Which) -> tuple[str, Role]:
        # A step may be scripted before its flow has started.
        return identify(
            ({which.name: which} if isinstance(which, Step) else {}) | self._catalog.steps, which
        )

    def serve(self, *flows: Flow[..., Any]) -> None:
        """Take on the steps of these flows. Starting a flow does the same."""
        for flow in flows:
            self._open_source(flow)

    async def restart(self, *, crash: bool = False) -> None:
        """Replace the worker, so that every Run is rebuilt from the store.

        With `crash`, the steps under way are cut off, and nothing more of theirs is committed.
        """
        async with self._moving:
            old = self._worker
            if crash:
                old.draining = True
                await self._store.write(lambda db: work.retire(db, old.lease.owner.key, died=True))
                for attempt in list(old.attempts):
                    attempt.abort()
                old.active.clear()
            await old.stop()
            new = self._new_worker()
            await new.start()
            self._working = new
