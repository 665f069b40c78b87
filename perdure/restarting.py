"""Replacing a Run with a new one, which starts from the top."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from perdure import inspection
from perdure.migrating import destination, open_target
from perdure.run import Run
from perdure_core.errors import Conflict, UnstorableValue, UsageError
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.evolution.recorded import recorded_run
from perdure_runtime.machine import events
from perdure_runtime.machine.machine import Divergence
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.starting import check_id, first_event, prepare_input
from perdure_runtime.store import migrating, runs
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.client import Target

Effects = Literal["undo", "keep"]


@dataclass(frozen=True)
class Restart:
    #: The replacement. Its steps have keys of their own, so its effects all happen anew.
    run: Run[Any]
    replaces: str
    #: The old Run's state when it was replaced. If it had not finished, it is being cancelled.
    old_state: str
    #: The old Run's effects that its cancel undoes, and those that stay as they are.
    undone: list[str]
    kept: list[str]


async def restart(
    old: Run[Any],
    target: Target | None = None,
    *,
    id: str | None = None,
    input: Mapping[str, Any] | None = None,
    effects: Effects | None = None,
) -> Restart:
    """Cancel a Run and start its replacement, in one transaction. Asking again changes nothing.

    If the old Run has applied effects, `effects` must say whether to undo or keep them.
    """
    if effects not in (None, "undo", "keep"):
        raise UsageError('effects is "undo" or "keep"')
    client, store, row = old._client, old._store, await old._read()
    plan = await open_target(client, row.flow if target is None else target)
    if plan.plan.entry != row.flow:
        raise UsageError(f"Run {old.id!r} is of flow {row.flow}, not {plan.plan.entry}")
    new_id = f"{old.id[:900]}-restart" if id is None else id
    check_id(new_id, "a Run's id")
    args = await _same_input(old, plan) if input is None else prepare_input(plan, input).args
    given = fingerprint(["restart", row.key, plan.plan.id, args.hex(), effects])
    seed, actor, old_plan = client._new_seed(), client.actor, old._plan

    def replace(db: Database) -> tuple[runs.Row, str, list[str], list[str]]:
        now = runs.by_key(db, row.key)
        if now.plan != row.plan:
            raise runs.PlanChanged(f"Run {old.id!r} has just moved to another Plan; try again")
        if (existing := runs.by_id(db, new_id)) is not None:
            if existing.given != given:
                raise Conflict(
                    f"Run {new_id!r} already exists and is not this restart; use another id"
                )
            return existing, now.state, [], []
        undone, kept = _fate_of_effects(db, old_plan, now, effects)
        if now.state not in FINISHED:
            cancel = events.Cancel(0, actor, f"replaced by Run {new_id!r}", effects != "keep")
            runs.append_to_inbox(db, row.key, cancel)
            migrating.fence(db, row.key)  # or its worker could apply an effect not counted here
        key, build = destination(db, plan.plan)
        new = runs.NewRun(new_id, row.flow, key, args, seed, actor, given, build=build)
        return runs.create(db, new, 0, None, [runs.started(db, new)]), now.state, undone, kept

    created, old_state, undone, kept = await store.write(replace)
    for key in (row.key, created.key):
        client._posted(key)
    return Restart(Run(client, created), old.id, old_state, undone, kept)


async def _same_input(old: Run[Any], plan: OpenPlan) -> bytes:
    args = (await first_event(old._store, old._key)).args
    try:
        plan.flow(plan.plan.entry).input.check(plan.program.codec.decode(args))
    except UnstorableValue as error:
        raise UsageError(f"the input of Run {old.id!r} no longer fits: {error}") from None
    return args


def _fate_of_effects(
    db: Database, plan: OpenPlan, row: runs.Row, effects: Effects | None
) -> tuple[list[str], list[str]]:
    """Those that will be undone, and those that stay."""
    try:
        applied = recorded_run(db, row, plan.program, inspection.watchdog()).standing_effects()
    except (Divergence, runs.Damaged) as error:
        raise Conflict(
            f"Run {row.id!r} cannot be rebuilt ({error}), so its effects are not known; find out"
            " what it did, and use `perdure start`"
        ) from None
    undoable: set[int] = set()
    if row.state not in FINISHED:
        loop = inspection.machine_of(plan, db, row).loop
        for each in loop.operations.values():
            if each.is_unsettled:
                raise Conflict(
                    f"Run {row.id!r} has an unsettled {each.step}, which its replacement could"
                    " repeat; let it settle, or resolve it, first"
                )
        undos = sorted(undo for scope in loop.scopes for undo in scope.undos)
        if effects == "undo" and (final := [undo.step for undo in undos if undo.irreversible]):
            raise Conflict(
                f"Run {row.id!r} has applied {final[0]}, which is irreversible; keep its effects"
            )
        undoable = {undo.operation for undo in undos if effects == "undo"}
    elif effects == "undo" and applied:
        raise Conflict(f"Run {row.id!r} has finished, so its effects are final; keep them")
    if applied and effects is None:
        raise Conflict(
            f"Run {row.id!r} has applied {', '.join(dict.fromkeys(applied.values()))}, which its"
            " replacement would apply again; say what becomes of them with --effects undo or"
            " --effects keep, or move the Run with `perdure migrate`"
        )
    undone = [step for number, step in applied.items() if number in undoable]
    return undone, [step for number, step in applied.items() if number not in undoable]
