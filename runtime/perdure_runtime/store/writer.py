"""Group commit: every write that is asked for during one turn of the event loop shares one."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from perdure_core.errors import PerdureError, StoreError
from perdure_runtime.store.sqlite import Busy, Database, Full

#: An action may raise a `PerdureError` only before it writes; the rest of its group goes on.
Action = Callable[[Database], Any]
#: Called after the commit, in the order of submission, with the result or the error.
Outcome = Callable[[Any, Exception | None], None]

#: Handing a commit to a thread costs about as much as a fast disk's commit, so quick ones run on
#: the event loop itself. Slow ones, and any that must wait for the lock, go to the thread.
_QUICK_COMMIT = 0.001


class Writer:
    def __init__(self, db: Database, threaded: bool) -> None:
        self._db = db
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "perdure-commit") if threaded else None
        self._queue: list[tuple[Action, Outcome]] = []
        self._before_flush: list[Callable[[], None]] = []
        self._scheduled = False
        self._typical_commit = 0.0
        self.commits = 0
        #: Called when a commit failed in a way that may have left it on disk.
        self.on_doubt: Callable[[], None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._scheduled

    def submit(self, action: Action, outcome: Outcome, first: bool = False) -> None:
        self._queue.insert(0 if first else len(self._queue), (action, outcome))
        self._schedule()

    def give_up_after(self, seconds: float) -> None:
        """From then on, a write fails at once if another process holds the lock."""
        self._db.deadline = time.monotonic() + seconds

    def before_flush(self, collect: Callable[[], None]) -> None:
        """Call `collect` at the last moment at which it can still join the next group."""
        self._before_flush.append(collect)
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        while self._before_flush:
            self._before_flush.pop(0)()
        group, self._queue = self._queue, []
        if self._thread is None or self._typical_commit < _QUICK_COMMIT or not group:
            try:
                return self._deliver(group, self._commit(group, patient=self._thread is None))
            except Busy:
                pass
        done = self._loop.run_in_executor(self._thread, self._commit, group, True)
        done.add_done_callback(lambda future: self._deliver(group, future.result()))

    def _commit(
        self, group: list[tuple[Action, Outcome]], patient: bool
    ) -> list[tuple[Any, Exception | None]]:
        written = 0.0

        def run_all(db: Database) -> list[tuple[Any, Exception | None]]:
            nonlocal written
            results: list[tuple[Any, Exception | None]] = []
            for action, _ in group:
                try:
                    results.append((action(db), None))
                except StoreError:
                    raise
                except PerdureError as refusal:
                    results.append((None, refusal))
            written = time.perf_counter()
            return results

        if not group:
            return []
        try:
            results = self._db.write(run_all, patient)
        except Exception as error:
            if isinstance(error, Busy) and not patient:
                raise
            # Only a group that is certain not to be on disk may run again, to find the culprit.
            in_doubt = written and not isinstance(error, Full | Busy)
            if in_doubt and self.on_doubt is not None:
                self._loop.call_soon_threadsafe(self.on_doubt)
            if in_doubt or len(group) == 1 or isinstance(error, Busy):
                return [(None, error)] * len(group)
            return [self._commit([job], True)[0] for job in group]
        # One slow commit, such as a WAL checkpoint, does not make the disk slow.
        took = min(time.perf_counter() - written, 4 * _QUICK_COMMIT)
        self._typical_commit += (took - self._typical_commit) / 8
        self.commits += 1
        return results

    def _deliver(
        self, group: list[tuple[Action, Outcome]], results: list[tuple[Any, Exception | None]]
    ) -> None:
        self._scheduled = False
        for (_, outcome), (result, error) in zip(group, results):
            try:
                outcome(result, error)
            except Exception as failure:
                self._loop.call_exception_handler(
                    {"message": "a commit's callback failed", "exception": failure}
                )
        if self._queue or self._before_flush:
            self._schedule()

    async def close(self) -> None:
        while self._scheduled:
            await asyncio.sleep(0.001)
        if self._thread is not None:
            self._thread.shutdown()
        self._db.close()
