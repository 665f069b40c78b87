"""One connection to a SQLite store."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import apsw

from perdure_core.errors import StoreError
from perdure_runtime.store.schema import MIGRATIONS

T = TypeVar("T")

MEMORY = ":memory:"
_APPLICATION_ID = 0x50524452  # "PRDR"
_PATIENCE = 60.0


class Busy(StoreError):
    """Another connection holds the write lock."""


class Full(StoreError):
    """The disk took no more, so the transaction is certain not to have committed."""


class Database:
    #: The store's time, in microseconds, read once the transaction holds its lock.
    now = 0
    #: On the monotonic clock, when to stop waiting for another connection's lock.
    deadline = float("inf")

    def __init__(
        self, path: str, label: str, clock: Callable[[], int], create: bool = False
    ) -> None:
        self.label = label
        self._clock = clock
        self._patient = True
        self._busy_since = 0.0
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE * create
        in_memory = label == MEMORY
        try:
            self._connection = apsw.Connection(path, flags, vfs="memdb" if in_memory else None)
        except apsw.Error as error:
            raise StoreError(f"{label} cannot be opened: {_why_not(path, create, error)}") from None
        self._connection.set_busy_handler(self._wait_for_lock)
        self._cursor = self._connection.cursor()
        self.execute = self._cursor.execute

    def _wait_for_lock(self, tries: int) -> bool:
        """SQLite's own handler backs off to 100 ms, which lets a busy process starve the rest."""
        if not tries:
            self._busy_since = time.monotonic()
        waited = time.monotonic() - self._busy_since
        if not self._patient or waited > _PATIENCE or time.monotonic() > self.deadline:
            return False
        time.sleep(_jitter.uniform(0.0001, 0.001 if waited < 1 else 0.01))
        return True

    def prepare(self, create: bool) -> None:
        """Refuse a file that is not a store before anything is written to it."""
        try:
            version = self.read(lambda db: self._version(create))
            self.execute("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON").fetchall()
            deadline = time.monotonic() + _PATIENCE
            while self.label != MEMORY and self.value("PRAGMA journal_mode") != "wal":
                try:
                    if self.value("PRAGMA journal_mode = WAL") != "wal":
                        raise StoreError(
                            f"{self.label} is on a file system without WAL; use a local disk"
                        )
                except apsw.BusyError:  # a race to switch fails at once, whatever the handler
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(_jitter.uniform(0.001, 0.01))
            if version < len(MIGRATIONS):
                self.write(lambda db: self._migrate(create))
        except apsw.Error as error:
            self.close()
            raise self._translated(error) from None
        except BaseException:
            self.close()
            raise

    def _version(self, create: bool) -> int:
        version: int = self.value("PRAGMA user_version")
        if self.value("PRAGMA application_id") != _APPLICATION_ID:
            if not create or version or self.value("SELECT count(*) FROM sqlite_schema"):
                raise StoreError(f"{self.label} is not a Perdure store; choose another path")
        if version > len(MIGRATIONS):
            raise StoreError(
                f"{self.label} was written by a newer Perdure (store version {version}); upgrade"
            )
        return version

    def _migrate(self, create: bool) -> None:
        for script in MIGRATIONS[self._version(create) :]:
            self.execute(script).fetchall()
        self.execute(
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {len(MIGRATIONS)}"
        )

    def rows(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        return self.execute(sql, args).fetchall()

    def row(self, sql: str, args: Sequence[Any] = ()) -> Any:
        found = self.execute(sql, args).fetchall()
        return found[0] if found else None

    def value(self, sql: str, args: Sequence[Any] = ()) -> Any:
        found = self.execute(sql, args).fetchall()
        return found[0][0] if found else None

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._cursor.executemany(sql, rows)

    def read(self, action: Callable[[Database], T]) -> T:
        return self._transaction("BEGIN", action)

    def write(self, action: Callable[[Database], T], patient: bool = True) -> T:
        # A transaction that reads first and then writes would fail at once if it lost a race.
        return self._transaction("BEGIN IMMEDIATE", action, patient)

    def _transaction(self, begin: str, action: Callable[[Database], T], patient: bool = True) -> T:
        try:
            try:
                self._patient = patient
                self.execute(begin)
                self._patient = True
                self.now = self._clock()
                result = action(self)
                self.execute("COMMIT")
                return result
            except BaseException:
                if self._connection.in_transaction:
                    self.execute("ROLLBACK")
                raise
        except apsw.Error as error:
            raise self._translated(error) from None

    def data_version(self) -> int:
        """It changes when another connection commits."""
        try:
            return int(self.value("PRAGMA data_version"))
        except apsw.Error as error:
            raise self._translated(error) from None

    def _translated(self, error: apsw.Error) -> StoreError:
        if isinstance(error, apsw.BusyError):
            return Busy(f"another process has kept {self.label} locked; see whether one is frozen")
        failed_write = getattr(error, "extendedresult", 0) == apsw.SQLITE_IOERR_WRITE
        if failed_write or isinstance(error, apsw.FullError):
            return Full(f"{self.label} cannot be written ({error}); see whether its disk is full")
        if isinstance(error, apsw.NotADBError):
            return StoreError(f"{self.label} is not a Perdure store; choose another path")
        if isinstance(error, apsw.CorruptError):
            return StoreError(f"{self.label} is damaged; restore it from a backup")
        return StoreError(f"{self.label} cannot be used: {error}")

    def close(self) -> None:
        self._connection.close()


_jitter = random.Random()


def _why_not(path: str, create: bool, error: Exception) -> str:
    if os.path.isdir(path):
        return "it is a folder; name a file"
    if not create and not os.path.exists(path):
        return "there is no such store; check the path, or start a Run to create it"
    if not os.path.isdir(os.path.dirname(path)):
        return "its folder does not exist"
    return str(error)
