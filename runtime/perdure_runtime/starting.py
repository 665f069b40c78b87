"""When a second start with one id means the same Run."""

from __future__ import annotations

from perdure_core.errors import Conflict, UnstorableValue, UsageError
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import Catalog
from perdure_runtime.machine import events
from perdure_runtime.store import runs
from perdure_runtime.store.store import Store

MAX_ID_LENGTH = 1000


def check_id(value: object, what: str) -> None:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH or not value.isprintable():
        raise UsageError(
            f"{what} must be 1 to {MAX_ID_LENGTH} printable characters, not {ascii(value)[:80]}"
        )


async def first_event(store: Store, run: int) -> events.Started:
    ((_, data),) = await store.read(lambda db: runs.history(db, run, rows=1))
    started = events.decode_events(data)[0]
    assert isinstance(started, events.Started)
    return started


async def check_same_start(
    store: Store, catalog: Catalog, existing: runs.Row, new: runs.NewRun
) -> None:
    if existing.flow != new.flow:
        raise Conflict(f"Run {new.id!r} already exists, of flow {existing.flow}; use another id")
    if new.given is not None and new.given == existing.given:
        return
    args = (await first_event(store, existing.key)).args
    if args == new.args:
        return
    try:
        before = catalog.open(store, existing.plan).codec.decode(args)
        if fingerprint(before) == fingerprint(catalog.open(store, new.plan).codec.decode(new.args)):
            return
    except UnstorableValue:
        pass  # the classes have changed so much that the old input is not a possible one
    raise Conflict(
        f"Run {new.id!r} already exists with other input; use another id, or the same input"
    )
