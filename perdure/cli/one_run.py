"""The engine behind `perdure run`. It works one Run and its children, and leaves the rest alone."""

from __future__ import annotations

import asyncio
import os
from typing import Any

from perdure.client import AsyncClient, Prepared
from perdure.engine import Engine
from perdure.run import Run
from perdure_core.errors import Conflict, RunNotFound
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.starting import check_id
from perdure_runtime.store import runs

_FROM_OUTSIDE = ("signal", "request", "release", "worker")


class OneRunEngine(Engine):
    async def prepare(
        self, source: Flow[..., Any] | Plan, input: Any, id: str | None
    ) -> Prepared | None:
        """Check the input before the store is touched. None if `id` alone continues a Run."""
        self._only_family = 0
        name = self._open_source(source).plan.entry
        if id is not None:
            check_id(id, "a Run's id")
        if id is not None and input is None and os.path.exists(self._location):
            try:
                async with AsyncClient(self._location) as client:
                    flow = (await (await client.get(id)).status()).flow
            except RunNotFound:
                pass
            else:
                if flow != name:
                    raise Conflict(f"Run {id!r} already exists, of flow {flow}; use another id")
                return None
        return await self._prepare(source, input)

    async def work(self, run: Run[Any]) -> None:
        self._worker.only_family = root = run._row.root or run._key
        self._worker.look_soon()
        pause = 0.0
        while not self._has_stopped(
            await self._store.read(lambda db: runs.family(db, root)), run._key
        ):
            pause = min(pause + 0.001, 0.05)
            await asyncio.sleep(pause)

    def _has_stopped(self, family: list[runs.Row], key: int) -> bool:
        own = next((row for row in family if row.key == key), None)
        if own is None or own.state in (*FINISHED, "suspended"):
            return True
        if (
            any(row.state in ("running", "compensating") for row in family)
            or not self._worker.is_idle
        ):
            return False
        return any(
            row.state == "suspended" or any(w.kind in _FROM_OUTSIDE for w in row.standing.waits)
            for row in family
        )
