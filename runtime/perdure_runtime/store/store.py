"""A store, open in one event loop."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from perdure_core.errors import StoreError
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import MEMORY, Database
from perdure_runtime.store.writer import Writer

T = TypeVar("T")

_log = logging.getLogger("perdure")
#: How often to look for other processes' commits: soon after one, and when all is quiet.
_FAST_PULSE, _SLOW_PULSE = 0.001, 0.02


def wall_clock() -> int:
    return time.time_ns() // 1000


class Store:
    def __init__(
        self,
        location: str | os.PathLike[str],
        *,
        create: bool = True,
        clock: Callable[[], int] = wall_clock,
    ) -> None:
        self.label = os.fspath(location)
        if "://" in self.label or not self.label:
            scheme = self.label.partition("://")[0]  # the rest may hold a password
            raise StoreError(
                f"a store is the path of a SQLite file; {scheme!r} URLs are not supported"
            )
        self.in_memory = self.label == MEMORY
        self.path = f"/{os.urandom(8).hex()}" if self.in_memory else os.path.realpath(self.label)
        self.now = clock
        self._loop = asyncio.get_running_loop()
        self.writer = Writer(self.connect(create), threaded=not self.in_memory)
        self._reader = self.connect()
        self._listeners: list[Callable[[bool], None]] = []
        #: Who waits for each Run to pass a version.
        self._waiting: dict[int, list[tuple[int, asyncio.Future[None]]]] = {}
        self._pulse: asyncio.TimerHandle | None = None
        self._interval = _FAST_PULSE
        self._data_version = 0
        self._next_comparison = 0.0
        self._compare_versions = False
        self._closed = False

    def connect(self, create: bool = False) -> Database:
        db = Database(self.path, self.label, self.now, create)
        db.prepare(create)
        return db

    def read_now(self, action: Callable[[Database], T]) -> T:
        self._check_open()
        return self._reader.read(action)

    async def read(self, action: Callable[[Database], T]) -> T:
        return self.read_now(action)

    def write(
        self, action: Callable[[Database], T], after: Callable[[T], Any] | None = None
    ) -> asyncio.Future[T]:
        """It joins the next group at once. The future is done when that is on disk.

        `after` gets the result even if the future was cancelled.
        """
        self._check_open()
        future: asyncio.Future[T] = self._loop.create_future()

        def outcome(result: Any, error: Exception | None) -> None:
            if after is not None and error is None:
                after(result)
            if not future.done():
                future.set_result(result) if error is None else future.set_exception(error)

        self.writer.submit(action, outcome)
        return future

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("this client is closed; use its Runs inside its `with` block")

    async def changed(self, run: int, version: int) -> None:
        """Wait until a Run may be past this version."""
        self._check_open()
        entry = version, self._loop.create_future()
        self._waiting.setdefault(run, []).append(entry)
        self._compare_versions = True
        self._start_pulse()
        try:
            await entry[1]
        finally:
            if entry in self._waiting.get(run, ()):
                self._waiting[run].remove(entry)
                if not self._waiting[run]:
                    del self._waiting[run]

    def announce(self, run: int) -> None:
        """This process changed the Run, so its waiters need not wait for the pulse."""
        for _, future in self._waiting.pop(run, ()):
            if not future.done():
                future.set_result(None)

    def listen(self, listener: Callable[[bool], None]) -> None:
        """Call `listener` on each pulse, saying whether anything was committed since the last."""
        self._listeners.append(listener)
        self._start_pulse()

    def _start_pulse(self) -> None:
        if self._pulse is None:
            self._interval = _FAST_PULSE
            self._pulse = self._loop.call_later(self._interval, self._beat)

    def _beat(self) -> None:
        self._pulse = None
        if not self._listeners and not self._waiting:
            return
        self._pulse = self._loop.call_later(self._interval, self._beat)
        try:
            before, self._data_version = self._data_version, self._reader.data_version()
            changed = before != self._data_version
            self._interval = _FAST_PULSE if changed else min(self._interval * 1.1, _SLOW_PULSE)
            for listener in self._listeners:
                listener(changed)
            self._compare_versions |= changed
            if (
                self._compare_versions
                and self._waiting
                and time.monotonic() >= self._next_comparison
            ):
                self._wake_waiters()
        except StoreError as error:
            _log.warning("%s", error)
            self._data_version, self._interval = 0, 1.0

    def _wake_waiters(self) -> None:
        began = time.monotonic()
        for run, version in self._reader.read(lambda db: runs.versions(db, list(self._waiting))):
            if any(version != seen for seen, _ in self._waiting[run]):
                self.announce(run)
        self._compare_versions = False
        # However many wait, this takes a small share of the time.
        self._next_comparison = began + 50 * (time.monotonic() - began)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._pulse is not None:
            self._pulse.cancel()
        for run in list(self._waiting):
            self.announce(run)
        self._reader.close()
        await self.writer.close()
