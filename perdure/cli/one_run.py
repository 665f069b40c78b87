"""The engine behind `perdure run`. It works one Run and its children, and leaves the rest alone."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, Self

from perdure.engine import Engine
from perdure.run import Run
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.store import runs

_FROM_OUTSIDE = ("signal", "request", "release", "worker")
#: A sleep beyond this would look like a hang.
_LONG = 5 * SECOND


class OneRunEngine(Engine):
    async def __aenter__(self) -> Self:
        self._only_family = 0
        return await super().__aenter__()

    async def work(self, run: Run[Any], remark: Callable[[str], None]) -> None:
        """Until the Run ends, is suspended, or needs something from outside."""
        self._worker.only_family = root = run._row.root or run._key
        self._worker.look_soon()
        pause, has_remarked = 0.0, False
        while not self._has_stopped(
            family := await self._store.read(lambda db: runs.family(db, root)), run._key
        ):
            if not has_remarked and (row := self._long_asleep(family)):
                has_remarked = True
                remark(f"{row.id} is {row.standing.reason}; Ctrl-C leaves it to a worker")
            pause = min(pause + 0.001, 0.05)
            await asyncio.sleep(pause)

    def _long_asleep(self, family: list[runs.Row]) -> runs.Row | None:
        far = self._store.now() + _LONG
        for row in family:
            timers = [wait.until for wait in row.standing.waits if wait.until is not None]
            if row.state == "waiting" and timers and min(timers) > far:
                return row
        return None

    def _has_stopped(self, family: list[runs.Row], key: int) -> bool:
        own = next((row for row in family if row.key == key), None)
        if own is None or own.state in (*FINISHED, "suspended"):
            return True
        if (
            any(row.standing.state in ("running", "compensating") for row in family)
            or not self._worker.is_idle
        ):
            return False
        return any(
            row.state == "suspended" or any(w.kind in _FROM_OUTSIDE for w in row.standing.waits)
            for row in family
        )
