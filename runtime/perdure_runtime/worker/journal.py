"""A Run's machine beside what is stored of it: the checkpoint, and the events since."""

from __future__ import annotations

import logging

from perdure_core.errors import UnstorableValue
from perdure_runtime.machine import events
from perdure_runtime.machine.machine import Accident, Machine
from perdure_runtime.machine.program import Program
from perdure_runtime.store.runs import Continuation
from perdure_runtime.worker.watchdog import Overdue, Watchdog

_log = logging.getLogger("perdure")

#: Below these, a tail is quicker to apply than a checkpoint is to write.
_TAIL_BYTES, _TAIL_SECONDS = 8192, 0.005
#: A state this small is checkpointed whenever its Run parks.
_SMALL_STATE = 16384


class Journal:
    def __init__(self, program: Program, stored: Continuation, watchdog: Watchdog) -> None:
        """Raises `Divergence` if the stored events do not fit the Plan."""
        self._program = program
        self._watchdog = watchdog
        self._checkpoint, self._tail, self._tail_bytes, self.seq = stored
        self._tail_seconds = 0.0
        self._checkpoint_seconds = 0.0
        self._patience = 1
        self.unsaved: list[events.Event] = []
        self._restore()

    def _restore(self) -> None:
        """Timed in two parts, so that a tail which is slow to apply leads to a checkpoint."""
        stopwatch = self._watchdog.stopwatch
        # A migration holds a whole state, so only what follows the last one is applied.
        moves = [n for n, event in enumerate(self._tail, 1) if type(event) is events.Migrated]
        cut = max(moves, default=0)
        began = stopwatch()
        self.machine = Machine.restore(self._program, self._checkpoint, self._tail[:cut])
        loaded = stopwatch()
        replaying = self.machine.replay(self._tail[cut:])
        try:
            while self._watchdog.call(next, replaying, None, allowance=3):
                pass
        except Accident as accident:
            self._suspend(accident.event)
        self._checkpoint_seconds, self._tail_seconds = loaded - began, stopwatch() - loaded

    def apply(self, event: events.Event, is_stored: bool = False) -> bool:
        """False if it led to an accident. Then `machine` is a new one, which is suspended."""
        self._tail.append(event)
        if not is_stored:
            self.unsaved.append(event)
        began = self._watchdog.stopwatch()
        try:
            self._watchdog.call(self.machine.apply, event)
        except Accident as accident:
            self._suspend(accident.event)
            return False
        except Overdue as overdue:  # it landed just outside the flow's code
            self._suspend(events.Faulted(event.at, overdue.reason, 0, b""))
            return False
        self._tail_seconds += self._watchdog.stopwatch() - began
        return True

    def _suspend(self, fault: events.Faulted) -> None:
        self._tail.append(fault)
        self.unsaved.append(fault)
        self.machine = Machine.restore(self._program, self._checkpoint, self._tail)

    def take(self) -> tuple[list[events.Event], bytes]:
        taken, self.unsaved = self.unsaved, []
        if not taken:
            return taken, b""
        data = events.encode_events(taken)
        self.seq += 1
        self._tail_bytes += len(data)
        return taken, data

    def checkpoint_if_due(self, parking: bool) -> bytes | None:
        """Due when the tail outweighs the last one, so all of them together cost O(history)."""
        size = len(self._checkpoint or b"")
        heavy = self._tail_bytes > max(size, _TAIL_BYTES) * self._patience
        slow = (
            self._tail_seconds > max(4 * self._checkpoint_seconds, _TAIL_SECONDS) * self._patience
        )
        small = parking and self._patience == 1 and size + self._tail_bytes < _SMALL_STATE
        if not self._tail or not (heavy or slow or small):
            return None
        began = self._watchdog.stopwatch()
        try:
            self._checkpoint = self.machine.checkpoint()
        except UnstorableValue as error:
            # The events still say everything, so the Run goes on; it is only slower to resume.
            if self._patience == 8:
                _log.warning(
                    "Run %r is not being checkpointed: %s", self.machine.loop.run_id, error
                )
            self._patience *= 2
            return None
        self._checkpoint_seconds = self._watchdog.stopwatch() - began
        self._tail, self._tail_bytes, self._tail_seconds, self._patience = [], 0, 0.0, 1
        return self._checkpoint
