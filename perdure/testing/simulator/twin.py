"""A Run rebuilt from the store alone, to compare with the one that a worker holds."""

from __future__ import annotations

from typing import Any

import msgspec

from perdure_core.errors import UnstorableValue
from perdure_runtime.machine.machine import Machine
from perdure_runtime.machine.program import Program
from perdure_runtime.machine.standing import standing
from perdure_runtime.store.runs import Continuation


class Twin:
    _machine: Machine
    _stored: Continuation | None = None

    def __init__(self, program: Program) -> None:
        self._program = program

    def caught_up(self, stored: Continuation) -> Machine:
        """While the checkpoint stays the same, only the new events need to be applied."""
        before, self._stored = self._stored, stored
        if before is None or before.checkpoint != stored.checkpoint:
            self._machine = Machine.restore(self._program, stored.checkpoint, stored.tail)
        else:
            list(self._machine.replay(stored.tail[len(before.tail) :]))
        return self._machine

    def equals(self, live: Machine) -> bool:
        assert self._stored is not None
        if live.loop.root.done():
            return standing(live) == standing(self._machine)
        try:
            theirs = live.checkpoint() if self._stored.tail else self._stored.checkpoint
            ours = self._machine.checkpoint()
        except UnstorableValue:
            return standing(live) == standing(self._machine)
        return ours == theirs or _say_the_same(ours, theirs or b"")


def _say_the_same(*checkpoints: bytes) -> bool:
    """Restoring copies the Plan's constant parts, so equal states can differ in what they share.

    After two bytes of format, a checkpoint is a table of nodes, in which `[n]` refers to node n.
    """
    left, right = (msgspec.msgpack.decode(each[2:]) for each in checkpoints)
    pending, met = [(0, 0)], {(0, 0)}
    while pending:
        ours, theirs = pending.pop()
        if len(left[ours]) != len(right[theirs]):
            return False
        for a, b in zip(left[ours], right[theirs]):
            if type(a) is not list or type(b) is not list:
                if not _is_same_scalar(a, b):
                    return False
            elif (a[0], b[0]) not in met:
                met.add((a[0], b[0]))
                pending.append((a[0], b[0]))
    return True


def _is_same_scalar(a: Any, b: Any) -> bool:
    return type(a) is type(b) and (a == b or a != a and b != b)
