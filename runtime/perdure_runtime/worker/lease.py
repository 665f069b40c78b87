"""A worker's right to its Runs, and the taking over of those whose worker has lost it.

A worker that freezes loses its lease when that expires. One that dies is noticed at once, because
the system releases a lock that it holds on a small file beside the store.
"""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

import apsw

from perdure_core.errors import StoreError
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.store import work
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store, wall_clock

_log = logging.getLogger("perdure")
_LOOK_AROUND = 0.25


class Lease:
    """Renewed on a thread of its own, so a step that blocks the event loop does not cost it."""

    owner: work.Owner

    def __init__(
        self, store: Store, build: str, seconds: float, on_lost: Callable[[], None]
    ) -> None:
        self._store = store
        self._build = build
        self._length = round(seconds * SECOND)
        self._on_lost = on_lost
        self._token = os.urandom(8).hex()
        self._expires_at = 0
        self._steady_since = 0
        self._stopped = threading.Event()
        self._lock: apsw.Connection | None = None
        self._thread: threading.Thread | None = None

    @property
    def is_valid(self) -> bool:
        """With a margin, since a dispatch follows this check."""
        return self._store.in_memory or wall_clock() < self._expires_at - self._length // 10

    async def acquire(self) -> None:
        if not self._store.in_memory:
            try:
                self._lock = _locked(self._file(self._token), create=True)
            except apsw.Error as error:
                raise StoreError(
                    f"a lock file cannot be made beside {self._store.label}: {error}"
                ) from None

        def register(db: Database) -> work.Owner:
            self._reap(db, self._gone(db))
            self._expires_at = wall_clock() + self._length
            return work.register(db, self._token, self._build, self._expires_at)

        try:
            self.owner = await self._store.write(register)
        except BaseException:
            self._unlock()
            raise
        if not self._store.in_memory:
            self._thread = threading.Thread(target=self._keep, name="perdure-lease", daemon=True)
            self._thread.start()

    async def release(self) -> None:
        self._stopped.set()
        try:
            await self._store.write(lambda db: work.retire(db, self.owner.key, died=False))
        finally:
            self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            self._file(self._token).unlink(missing_ok=True)
            self._lock.close()

    def _file(self, token: str) -> Path:
        return Path(f"{self._store.path}-worker-{token}")

    def _keep(self) -> None:
        db = None
        while not self._stopped.wait(min(_LOOK_AROUND, self._length / SECOND / 5)):
            try:
                db = db or self._store.connect()
                if wall_clock() > self._expires_at - self._length * 4 // 5 and not self._renew(db):
                    break
                if db.read(self._gone):
                    db.write(lambda db: self._reap(db, self._gone(db)))
            except StoreError as error:
                _log.warning("%s", error)
                self._stopped.wait(1)
        if db is not None:
            db.close()

    def _renew(self, db: Database) -> bool:
        def renew(db: Database) -> int:
            expires_at = wall_clock() + self._length
            return expires_at if work.renew(db, self.owner, expires_at) else 0

        before, self._expires_at = self._expires_at, db.write(renew)
        if wall_clock() > before - self._length // 2:
            # Whatever held this renewal up held up the others' too, so they get time to catch up.
            self._steady_since = wall_clock() + self._length // 2
        if not self._expires_at and not self._stopped.is_set():
            self._on_lost()
        return bool(self._expires_at)

    def _gone(self, db: Database) -> list[tuple[int, str]]:
        if self._store.in_memory:
            return []
        now = wall_clock()
        return [
            (key, token)
            for key, token, expires_at in work.workers(db)
            if token != self._token
            and (self._steady_since < now > expires_at or not _is_locked(self._file(token)))
        ]

    def _reap(self, db: Database, gone: list[tuple[int, str]]) -> None:
        for key, token in gone:
            work.retire(db, key, died=True)
            with contextlib.suppress(OSError):
                self._file(token).unlink()


def _locked(file: Path, create: bool) -> apsw.Connection:
    """SQLite's own locking is portable, and a forked child does not inherit it."""
    connection = apsw.Connection(
        str(file), apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE * create
    )
    try:
        connection.execute("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE").fetchall()
    except apsw.Error:
        connection.close()
        raise
    return connection


def _is_locked(file: Path) -> bool:
    try:
        _locked(file, create=False).close()
    except apsw.Error:
        return file.exists()
    return False
