"""An operator's commands: each is checked against the Run as it will find it, then stored."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from perdure import inspection
from perdure_core.errors import Conflict, UsageError
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.library.operations import HELD, SENT, Operation
from perdure_runtime.machine.library.scopes import Barrier
from perdure_runtime.machine.loop import Loop
from perdure_runtime.machine.mending import can_undo_in_case
from perdure_runtime.machine.standing import standing
from perdure_runtime.starting import check_id
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.run import Run


def letter(
    event: events.Command, content: list[Any], key: str | None, precondition: str | None
) -> runs.Letter:
    """`content` is what must be the same when the key is used again."""
    if key is not None:
        check_id(key, "a key")
    is_token = isinstance(precondition, str) and precondition.isascii() and precondition.isdigit()
    if precondition is not None and not (is_token and len(precondition) < 19):
        raise UsageError("a precondition is the token from the Run's status")
    digest = fingerprint(content)
    return runs.Letter(event, key, digest, None if precondition is None else int(precondition))


def _obstacles(loop: Loop) -> set[Any]:
    return {*loop.stuck, *([tuple(loop.fault)] if loop.fault else [])}


class View:
    """A Run with its unread letters applied, since those come before a new command."""

    #: Another command got in first, and what stops the Run is no longer what the sender saw.
    has_moved_on = False

    def __init__(self, run: Run[Any], plan: OpenPlan, db: Database) -> None:
        self.id, self.plan, self.actor = run.id, plan, run._client.actor
        self.state = runs.by_key(db, run._key).state
        self.letters = runs.letters_received(db, run._key)
        self._loop: Loop | Conflict
        try:
            machine = inspection.machine_of(self.plan, db, run._row, with_unread=True)
            self._loop = machine.loop
            # An unread command makes the row `running`, though it may leave the Run as stuck.
            if self.state == "running" and standing(machine).state == "suspended":
                committed = inspection.machine_of(self.plan, db, run._row).loop
                if self.obstacles <= _obstacles(committed):
                    self.state = "suspended"
        except Conflict as error:
            self._loop = error

    @property
    def loop(self) -> Loop | None:
        """None if this process cannot rebuild it. A worker may still be able to."""
        return self._loop if isinstance(self._loop, Loop) else None

    @property
    def stuck(self) -> list[Any]:
        return list(self.loop.stuck.values()) if self.loop else []

    @property
    def obstacles(self) -> set[Any]:
        return _obstacles(self.loop) if self.loop else set()

    def operations(
        self, step: str | int | None, what: str, wanted: Callable[[Operation], bool]
    ) -> list[Operation]:
        if not isinstance(self._loop, Loop):
            raise self._loop
        found = [
            each
            for each in self._loop.operations.values()
            if wanted(each) and (step is None or each.answers_to(step))
        ]
        if not found:
            raise Conflict(f"Run {self.id!r} has no {what}" + f" {step!r}" * (step is not None))
        return found


#: Gives the command, or None if there is nothing left for it to do.
Decide = Callable[[View], events.Command | None]


async def send(
    run: Run[Any], decide: Decide, content: list[Any], key: str | None, precondition: str | None
) -> None:
    """If another letter gets in between the check and the write, the check is made again."""
    draft = letter(events.Command(0, run._client.actor), content, key, precondition)
    await run._read()
    plan = run._plan

    def look(db: Database) -> View | None:
        if runs.is_repeat(db, run._key, draft):
            return None
        runs.check_open(db, run._key, draft)
        return View(run, plan, db)

    async def stored(seen: int, event: events.Command | None) -> bool:
        def store(db: Database) -> bool:
            if runs.letters_received(db, run._key) != seen:
                return False
            if runs.accept(db, run._key, draft) and event is not None:
                runs.append_to_inbox(db, run._key, event)
            return True

        written = run._store.write(store)
        run._client._posted(run._key)
        return await written

    first = view = await run._store.read(look)
    while first and view:
        view.has_moved_on = view.obstacles != first.obstacles
        if await stored(view.letters, decide(view)):
            return
        view = await run._store.read(look)


def resume(view: View) -> events.Resume | None:
    if view.state != "suspended" or view.has_moved_on:
        return None
    if view.stuck and all(isinstance(stuck, Barrier) for stuck in view.stuck):
        raise Conflict(
            f"Run {view.id!r} stands at an irreversible effect; use compensate or cancel"
        )
    return events.Resume(0, view.actor)


def compensate(view: View) -> events.Compensate | None:
    if view.state != "suspended" or view.has_moved_on:
        # A repeat must not be stored: it could cross an irreversible effect that nobody has seen.
        if view.loop and (view.loop.verdict or view.loop.compensating):
            return None
        raise Conflict(f"Run {view.id!r} is {view.state}, with nothing to give up on; use cancel")
    for stuck in view.stuck:
        if isinstance(stuck, Operation) and stuck.doubt is not None and not can_undo_in_case(stuck):
            raise Conflict(f"{stuck.step} may have acted and cannot be undone; resolve it first")
    return events.Compensate(0, view.actor)


def resolve(view: View, applied: bool, result: Any, step: str | int | None) -> events.Resolve:
    chosen = view.operations(
        step, "unknown effect", lambda each: each.doubt is not None and each.phase != SENT
    )
    if len(chosen) > 1:
        listed = ", ".join(f"{each.id} ({each.step})" for each in chosen)
        raise UsageError(
            f"Run {view.id!r} has several unknown effects; choose a step from {listed}"
        )
    plan, value = view.plan, b""
    if applied:
        value = plan.codec.encode(plan.read(plan.program.steps[chosen[0].step].output, result))
    return events.Resolve(0, view.actor, chosen[0].id, applied, value)


def release(view: View, step: str | int | None) -> events.Release:
    held = view.operations(step, "held effect", lambda each: each.phase == HELD)
    return events.Release(0, view.actor, [each.id for each in held])
