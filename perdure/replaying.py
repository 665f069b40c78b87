"""Rebuilding a Run from its first event, to check it or to fork it. No step is ever called."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from perdure import inspection
from perdure.records import Replay
from perdure_core.errors import Conflict, UnstorableValue, UsageError
from perdure_core.values.as_json import fingerprint
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Output
from perdure_runtime.machine.frames import Halt
from perdure_runtime.machine.library import flows
from perdure_runtime.machine.machine import Accident, Divergence, Machine
from perdure_runtime.machine.standing import FINISHED, Standing, plan_frames, standing
from perdure_runtime.starting import check_id
from perdure_runtime.store import lineage, runs, work
from perdure_runtime.store.sqlite import Database

if TYPE_CHECKING:
    from perdure.run import Run


def _applied(machine: Machine, history: list[events.Event]) -> Iterator[events.Event]:
    replaying, watchdog = machine.replay(history), inspection.watchdog()
    try:
        while event := watchdog.call(next, replaying, None):
            yield event
    except Accident as accident:
        raise Divergence(f"the flow now fails with {accident.event.reason}") from None


def _state_digest(machine: Machine) -> bytes:
    """Of what the Run's future depends on. A checkpoint's own bytes also depend on its past."""
    loop, program = machine.loop, machine.program

    def spelled(value: Any) -> str:
        try:
            return program.codec.encode(value).hex()
        except (UnstorableValue, Halt):  # a task, say
            return type(value).__name__

    frames = [
        [frame.at, {k: machine.inside(spelled, v) for k, v in program.variables(frame).items()}]
        for frame in plan_frames(loop.root)
    ]
    operations = [[o.id, o.step, o.digest, o.phase, o.attempts] for o in loop.operations.values()]
    undos = [[undo.operation for undo in scope.undos] for scope in loop.scopes]
    return fingerprint([loop.serial, loop.draws, sorted(loop.timers), frames, operations, undos])


def replay(plan: OpenPlan, db: Database, key: int) -> Replay:
    row = runs.by_key(db, key)
    try:
        return _replay_whole(plan, db, row)
    except (Divergence, runs.Damaged, UnstorableValue) as error:
        problem = f"it cannot be rebuilt from its first event: {error}"
    try:
        if row.state not in FINISHED:
            inspection.machine_of(plan, db, row)
    except Conflict:
        return Replay(row.id, "unavailable", problem)
    return Replay(row.id, "projection-only", problem, row.state)


def _replay_whole(plan: OpenPlan, db: Database, row: runs.Row) -> Replay:
    rows = runs.history(db, row.key)
    history = runs.decoded(rows)
    seq, checkpoint = runs.checkpoint(db, row.key)
    if seq > len(rows):
        raise runs.Damaged(f"its commit number {len(rows) + 1} is missing")
    checkpointed = len(runs.decoded(rows[:seq])) if checkpoint else 0
    machine = lineage.machine_for(db, history, plan.program)
    for count, _ in enumerate(_applied(machine, history), 1):
        if count == checkpointed:
            # Both go through a checkpoint, which leaves out what the flow will not read again.
            stored, replayed = (
                _state_digest(Machine.restore(machine.program, state, []))
                for state in (checkpoint, machine.checkpoint())
            )
            if stored != replayed:
                raise Divergence("its events lead to another state than its checkpoint holds")
    reached = standing(machine)
    if row.state in FINISHED or reached.state in FINISHED:
        if (reached.state, _result(plan, reached)) != (row.state, _result(plan, row.standing)):
            raise Divergence("its events lead to another end than the one recorded")
    steps = len({event.operation for event in history if isinstance(event, events.StepEvent)})
    digest = f"sha256:{fingerprint([_state_digest(machine), _result(plan, reached)]).hex()}"
    return Replay(row.id, "exact", None, reached.state, len(history), steps, digest)


def _result(plan: OpenPlan, end: Standing) -> bytes | str:
    if end.state != "completed":
        return end.reason
    return fingerprint(plan.program.codec.decode(end.value))


async def fork(run: Run[Any], step: str | int, id: str | None, allow: Iterable[str]) -> runs.Row:
    await run._read()
    client, plan = run._client, run._plan
    if isinstance(allow, str):
        raise UsageError("allow= takes a list of step names")
    consent = sorted(set(allow))
    for name in consent:
        if name not in (*plan.program.steps, flows.START, flows.SIGNAL, flows.CANCEL):
            known = ", ".join(plan.program.steps)
            raise UsageError(f"{name!r} is not a step of this Run's Plan, which has {known}")
    new_id = f"{run.id[:900]}-fork-{client._new_seed()[:4].hex()}" if id is None else id
    check_id(new_id, "a Run's id")
    rows = await run._store.read(lambda db: runs.history(db, run._key))
    try:
        history = runs.decoded(rows)
        machine = await run._store.read(lambda db: lineage.machine_for(db, history, plan.program))
        copied, number, published = _history_until(machine, history, run.id, step)
    except (Divergence, runs.Damaged) as error:
        raise Conflict(
            f"Run {run.id!r} cannot be rebuilt, so it cannot be forked: {error}"
        ) from None
    given = fingerprint(["fork", run._key, number, consent])
    source = run._row
    keys = await run._store.read(lambda db: lineage.plan_keys(db, history))
    plan_then = keys.get(machine.program.id, source.plan)
    new = runs.NewRun(new_id, source.flow, plan_then, b"", client._new_seed(), client.actor, given)

    def create(db: Database) -> runs.Row:
        if (existing := runs.by_id(db, new_id)) is not None:
            if existing.given != given:
                raise Conflict(
                    f"Run {new_id!r} already exists and is not this fork; use another id"
                )
            return existing
        forked = events.Forked(db.now, new.actor, new_id, new.seed, run.id, consent)
        row = runs.create(db, new, 0, None, [*copied, forked])
        for output in published:
            work.add_output(db, row.key, output)
        return row

    row = await run._store.write(create)
    client._posted(row.key)
    return row


def _history_until(
    machine: Machine, history: list[events.Event], run_id: str, step: str | int
) -> tuple[list[events.Event], int, list[Output]]:
    """The events that lead to a step's call, its number, and the values published on the way."""
    newest = 0
    published: list[Output] = []
    for count, _ in enumerate(_applied(machine, history), 1):
        loop = machine.loop
        published += [c for c in loop.commands if isinstance(c, Output) and c.kind == "value"]
        found = None
        for operation in reversed(loop.operations.values()):
            if operation.id <= newest:
                break
            found = operation if operation.answers_to(step) else found
        newest = loop.serial
        if found is None:
            continue
        if loop.verdict or loop.compensating:
            raise Conflict(f"Run {run_id!r} was already being undone at {found.step}; fork earlier")
        if loop.children:
            raise Conflict(f"Run {run_id!r} had a child Run at {found.step}; fork before or after")
        return history[:count], found.id, published
    raise UsageError(f"Run {run_id!r} never called a step {step!r}; see `perdure runs history`")
