"""One Run's stored state, proved and rewritten for a new Plan. Nothing here writes to a store."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from perdure_core.contracts.fit import misfit
from perdure_core.errors import describe
from perdure_core.ir.plan import Plan
from perdure_core.values.graph import Reader
from perdure_runtime.evolution.migration import Blocked, fitting
from perdure_runtime.evolution.migration.counterparts import Counterparts
from perdure_runtime.evolution.migration.outline import Outline
from perdure_runtime.evolution.migration.rewriting import Proofs, Rewriter
from perdure_runtime.machine import events
from perdure_runtime.machine.frames import Frame, Halt
from perdure_runtime.machine.machine import CHECKPOINT_FORMAT, Machine
from perdure_runtime.machine.standing import Standing, plan_frames, standing
from perdure_runtime.store import migrating, plans
from perdure_runtime.store.migrating import Snapshot
from perdure_runtime.store.runs import Damaged
from perdure_runtime.store.sqlite import Database
from perdure_runtime.worker.journal import Journal
from perdure_runtime.worker.watchdog import Watchdog
from perdure_runtime.worker.worker import Settings

#: Gets the Run on its old Plan, and gives the variables to set, encoded for the new one.
Supplier = Callable[[Machine], Mapping[str, bytes]]

#: A checkpoint's format, and then that of the codec's table.
_HEADER = CHECKPOINT_FORMAT + b"\x02"


class Move(NamedTuple):
    checkpoint: bytes
    standing: Standing
    #: It can do something at once, which it could not on the old Plan.
    wakes: bool
    #: The new steps and waits that lie behind it.
    passed: list[str]
    #: The variables that keep their old values, though the new Plan sets them another way.
    kept: list[str]
    supplied: list[str]
    #: An accident on the old Plan that no worker had recorded yet.
    unsaved: list[events.Event]


class Mover:
    """Moves the Runs of one Plan."""

    def __init__(self, old: Outline, new: Outline, supplier: Supplier | None = None) -> None:
        self._old, self._new, self._supplier = old, new, supplier
        self._proofs = Proofs(Counterparts(old, new))
        self._fitting = fitting.Fitting(old, new)

    def move(self, run: Snapshot, watchdog: Watchdog) -> Move:
        """Raises `Blocked`."""
        if run.is_child:
            was, now = (side.definitions[run.flow]["output"] for side in (self._old, self._new))
            if problem := misfit(now, was):
                raise Blocked(f"its new result would not fit its parent: {problem}")
        try:
            checkpoint, supplied, unsaved = self._old_state(run, watchdog)
            rebuilt = functools.partial(self._rebuilt, run, checkpoint, supplied)
            try:
                move = contextvars.Context().run(rebuilt, keeps_unused=True)
            except Blocked:  # perhaps by a variable that the new Plan will not read
                move = contextvars.Context().run(rebuilt, keeps_unused=False)
        except Blocked:
            raise
        except (Exception, Halt) as error:  # one Run's trouble must not stop the others' move
            raise Blocked(f"its state cannot be checked: {describe(error)}") from None
        return move._replace(unsaved=unsaved)

    def _old_state(
        self, run: Snapshot, watchdog: Watchdog
    ) -> tuple[bytes, Mapping[str, bytes], list[events.Event]]:
        stored = run.continuation
        if stored.checkpoint and not stored.tail and not self._supplier:
            return stored.checkpoint, {}, []
        journal = Journal(self._old.program, stored._replace(tail=list(stored.tail)), watchdog)
        machine = journal.machine
        if machine.loop.root._state:
            raise Blocked("it is about to finish")
        frames = plan_frames(machine.loop.root)
        supplied = self._supplier(machine) if self._supplier and frames else {}
        for name in supplied:  # what they held need not fit any more
            if cell := _cell(frames[0], name):
                cell.cell_contents = None
            (frames[0].saved or {}).pop(name, None)
        return machine.checkpoint(), supplied, journal.unsaved

    def _rebuilt(
        self, run: Snapshot, checkpoint: bytes, supplied: Mapping[str, bytes], keeps_unused: bool
    ) -> Move:
        if not checkpoint.startswith(_HEADER):
            raise Blocked("its checkpoint was written by a newer Perdure")
        program, table = self._new.program, msgspec.msgpack.decode(checkpoint[len(_HEADER) :])
        rewriter = Rewriter(self._proofs, table, keeps_unused)
        rewriter.rewrite()
        passed = self._proofs.passed(*rewriter.stood)
        machine = Machine(program)
        try:
            reader = Reader(program.state_codec, table)
            loop = machine.loop = reader.read()
            loop.attach(program)
            own = plan_frames(loop.root)[:1]
            for name, value in supplied.items():
                self._set(own[0], name, program.codec.decode(value))
        except Blocked:
            raise
        except (Exception, Halt) as error:
            problem = error.reason if isinstance(error, Halt) else error
            raise Blocked(f"its state does not fit the new Plan: {problem}") from None

        fitting.check_settled(loop)
        kept: set[str] = set()
        for index, proof in rewriter.frames.items():
            frame = reader.made([index])
            given = supplied if frame in own else {}
            fitting.check_frame(loop, frame, proof, given)
            kept |= proof.recomputed.keys() - given.keys()
        self._fitting.check(loop, run.unread)

        had_accident, loop.fault = loop.fault is not None, None
        wakes = had_accident or bool(loop.conditions)
        now = Standing("running") if had_accident and not loop.stuck else standing(machine)
        return Move(machine.checkpoint(), now, wakes, passed, sorted(kept), sorted(supplied), [])

    def _set(self, frame: Frame, name: str, value: Any) -> None:
        layout = self._new.program.code_of(frame).layout
        if layout is None or name not in layout.bits:
            raise Blocked(f"`{name}` was supplied, and the new flow has no such variable")
        if cell := _cell(frame, name):
            cell.cell_contents = value
        elif frame.saved is not None:
            frame.saved[name] = value


def count_movable(db: Database, old: int, new: Plan, limit: int) -> tuple[int, int]:
    """How many Runs of a stored Plan could move, and of how many: the oldest, up to `limit`."""
    chosen = [each for each in migrating.candidates(db, new.entry) if each.plan == old][:limit]
    if not chosen:
        return 0, 0
    mover, watchdog = Mover(Outline(plans.load(db, old)), Outline(new)), Watchdog(
        Settings.compute_limit
    )
    movable = 0
    for run in chosen:
        with contextlib.suppress(Blocked, Damaged):
            snapshot = migrating.snapshot(db, run.key)
            movable += bool(snapshot and mover.move(snapshot, watchdog))
    return movable, len(chosen)


def _cell(frame: Frame, name: str) -> types.CellType | None:
    return dict(zip(frame.run.__code__.co_freevars, frame.run.__closure__ or ())).get(name)
