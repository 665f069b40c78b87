"""Whether a message that was checked against one Plan also suits another."""

from __future__ import annotations

import contextlib

from perdure_core.errors import ContractError, UnstorableValue
from perdure_runtime.machine import events
from perdure_runtime.machine.program import load_program
from perdure_runtime.store import plans
from perdure_runtime.store.sqlite import Database


def is_taken(db: Database, plan: int, message: events.Event) -> bool:
    """One that a migration overtook is accepted as it is, since a resend would lose its turn."""
    assert isinstance(message, events.Message)
    program = load_program(plans.load(db, plan))
    for kind, name, contract in program.messages:
        if kind == message.kind and name in (message.name, None):
            with contextlib.suppress(ContractError, UnstorableValue):
                contract.check(program.codec.decode(message.value))
                return True
    return False
