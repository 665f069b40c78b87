"""The Plans that one Run has been on."""

from __future__ import annotations

from collections.abc import Iterable

from perdure_runtime.machine import events
from perdure_runtime.machine.machine import Machine
from perdure_runtime.machine.program import Program, load_program
from perdure_runtime.store import plans
from perdure_runtime.store.sqlite import Database


def plan_keys(db: Database, history: Iterable[events.Event]) -> dict[str, int]:
    """By Plan id, the first Plan first. Empty for a Run that never migrated."""
    moves = (event for event in history if type(event) is events.Migrated)
    ids = (each for move in moves for each in (move.from_plan_id, move.plan_id))
    return {each: plans.with_prefix(db, each)[0] for each in ids}


def machine_for(db: Database, history: Iterable[events.Event], current: Program) -> Machine:
    """A machine that can replay a whole history, across its migrations."""
    keys = plan_keys(db, history)
    programs = {plan_id: load_program(plans.load(db, key)) for plan_id, key in keys.items()}
    return Machine(next(iter(programs.values()), current), programs)
