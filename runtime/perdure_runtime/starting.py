"""Checking a start: its id, its input, and whether it repeats an earlier one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from perdure_core.errors import Conflict, ContractError, UnstorableValue, UsageError
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.store import runs
from perdure_runtime.store.store import Store

MAX_ID_LENGTH = 1000


class Prepared(NamedTuple):
    """A start whose input has been checked. No store has been touched yet."""

    plan: OpenPlan
    args: bytes
    given: bytes | None = None
    #: Prepares the same input for another Plan. Without it, the Run gets `plan`, whatever the head.
    for_plan: Callable[[OpenPlan], Prepared] | None = None


def prepare_call(plan: OpenPlan, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Prepared:
    entry = plan.flow(plan.plan.entry)
    try:
        arguments = entry.parameters.bind(args, kwargs)
    except TypeError as error:
        raise ContractError(entry.input.boundary, "", str(error)) from None

    def for_plan(plan: OpenPlan) -> Prepared:
        plan.flow(plan.plan.entry).input.check(arguments)
        return Prepared(plan, plan.codec.encode(arguments), None, for_plan)

    return for_plan(plan)


def prepare_input(plan: OpenPlan, input: Any) -> Prepared:
    data = {} if input is None else dict(input) if isinstance(input, Mapping) else input
    if "cymule" in plan.plan.ir:  # it takes one value, not named arguments
        data = {"input": input}
    args = plan.codec.encode(plan.read(plan.flow(plan.plan.entry).input, data))
    return Prepared(plan, args, fingerprint(data), lambda other: prepare_input(other, input))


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
    store: Store,
    catalog: Catalog,
    existing: runs.Row,
    new: runs.NewRun,
    plan: OpenPlan | None = None,
) -> None:
    """`plan` is that of `new`, if the store may not have it."""
    if existing.flow != new.flow:
        raise Conflict(f"Run {new.id!r} already exists, of flow {existing.flow}; use another id")
    if new.given is not None and new.given == existing.given:
        return
    args = (await first_event(store, existing.key)).args
    if args == new.args:
        return
    try:
        before = catalog.open(store, existing.plan).codec.decode(args)
        now = (plan or catalog.open(store, new.plan)).codec.decode(new.args)
        if fingerprint(before) == fingerprint(now):
            return
    except UnstorableValue:
        pass  # the classes have changed so much that the old input is not a possible one
    raise Conflict(
        f"Run {new.id!r} already exists with other input; use another id, or the same input"
    )
