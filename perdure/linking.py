"""Linking where a store may be at hand: for a client's flows, and for the command line's."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from perdure.transactions import has_store, transact
from perdure_core.errors import LinkError
from perdure_core.ir.plan import Plan
from perdure_core.link.choosing import stubs_of
from perdure_core.link.linker import needs_linking, unlinked
from perdure_core.link.names import check_module_name
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.store import heads, modules
from perdure_runtime.store.heads import Release
from perdure_runtime.store.sqlite import MEMORY, Database
from perdure_runtime.store.store import Store

if TYPE_CHECKING:
    from perdure.client import AsyncClient, Location
    from perdure_runtime.evolution.relinking import Published


def check_store_exists(plan: Plan, location: Location) -> None:
    label = os.fspath(location)
    if label != MEMORY and not has_store(label):
        wanted = ", ".join(sorted({stub["module"] for stub in stubs_of(plan).values()}))
        raise LinkError(
            f"{plan.entry} uses modules ({wanted}), and there is no store at {label} to find them"
            " in; name the store with --db, or make it with `perdure module publish`"
        )


def linked(plan: Plan, location: Location) -> Plan:
    """With the newest revisions that fit. A Plan that needs no linking needs no store."""
    if not needs_linking(plan):
        return plan
    from perdure_runtime.evolution.relinking import link

    check_store_exists(plan, location)
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        return thread.submit(transact, location, lambda db: link(db, plan)).result()


class Links:
    """A client's flows as its new Runs get them. Each follows what is published and deployed."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._latest: dict[OpenPlan, tuple[tuple[int, int], OpenPlan]] = {}

    def of(self, source: OpenPlan) -> OpenPlan:
        if not source.needs_linking:
            return source
        return self._store_with_modules(source.plan).read_now(
            lambda db: self._refreshed(db, source)
        )

    def is_source_of(self, source: OpenPlan, release: Release) -> bool:
        """Whether a release is this code, whichever revisions of its modules it has."""
        if not source.needs_linking:
            return release.plan_id == source.plan.id
        return unlinked(self._client._open_stored(release.plan).plan).id == source.plan.id

    async def publish(self, plan: Plan, name: str | None) -> Published:
        from perdure_runtime.evolution.relinking import publish

        module, actor = plan.entry if name is None else name, self._client.actor
        check_module_name(module)
        store = self._store_with_modules(plan) if stubs_of(plan) else self._client._store
        return await store.write(lambda db: publish(db, module, plan, actor))

    def _store_with_modules(self, plan: Plan) -> Store:
        if self._client._opened is None:
            check_store_exists(plan, self._client._location)
        return self._client._store

    def _refreshed(self, db: Database, source: OpenPlan) -> OpenPlan:
        from perdure_runtime.evolution.relinking import link_for_runs

        stamp = modules.stamp(db), heads.revision(db, source.plan.entry)
        seen, opened = self._latest.get(source, (None, source))
        if seen != stamp:
            plan = link_for_runs(db, source.plan)
            opened = opened if plan.id == opened.plan.id else source.with_plan(plan)
            self._latest[source] = stamp, opened
        return opened
