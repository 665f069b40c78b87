"""One occurrence of a step, from the moment the flow awaits it until it is settled.

    READY --Sent--> SENT --Done--> APPLIED        a component skips SENT
      ^              |  \\--lost worker--> LOST    which asks the worker's policy what to do
      |           Failed --> BACKOFF --> READY or ASKING (its reconcile)
      |              \\----> STUCK                 the Run is suspended
      \\--Release-- HELD

`doubt` is set while an attempt may have acted unseen. The flow never moves past that.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from perdure_core.policies import Retry
from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Abort
from perdure_runtime.machine.frames import deliberate
from perdure_runtime.machine.loop import Future, Timer

READY, SENT, LOST, ASKING, BACKOFF = "ready", "sent", "lost", "asking", "backoff"
STUCK, HELD, APPLIED, CLOSED = "stuck", "held", "applied", "closed"
ACTIVE = (READY, SENT, LOST, ASKING)

#: After this many lost workers a step runs alone, and each further loss is surely its own.
SUSPECT_AFTER = 2
MAX_LOSSES = 5


class Undo(NamedTuple):
    """What a scope keeps of an effect that was, or may have been, applied."""

    order: int
    operation: int
    step: str
    args: bytes
    result: bytes
    #: When the effect was last in doubt, if it is undone only in case it acted.
    doubt: int | None
    irreversible: bool


class Operation(Future):
    phase = READY
    #: `call` is awaited by the flow. `staged`, `undo`, `outcome` and `system` cannot be cancelled.
    role = "call"
    #: The Plan's safety profile, for a mutating effect.
    safety: dict[str, Any] | None = None
    scope: Any = None
    #: The module that called it, or "" for the Plan's own code.
    namespace = ""
    retry: Retry | None = None
    timeout: float | None = None
    undoes: Undo | None = None
    attempts = 0
    #: The attempts that were spent before an operator last resumed it.
    forgiven = 0
    asks = 0
    sends = 0
    #: The first of the sends that are in doubt.
    doubted_send = 0
    losses = 0
    revision: str | None = None
    #: When the last attempt that may have acted ended.
    doubt: int | None = None
    #: It must not be dispatched until the settle window from this moment has passed.
    after: int | None = None
    cancel_wanted = False
    #: It is staged, and its scope's commit begins only when it is released.
    opens_commit = False
    problem = ""
    error = b""
    timer: Timer | None = None

    def __init__(self, step: str, args: bytes, **settings: Any) -> None:
        super().__init__()
        self.step = step
        self.args = args
        self.digest = zlib.crc32(args)
        self.since = self._loop.now
        if settings:
            vars(self).update(settings)
        self._loop.operations[self._serial] = self
        if self.safety is not None:
            self._interruptible = False
        if (self.safety is not None or self._loop.consent is not None) and self.needs_release:
            self.phase = HELD
        else:
            self._loop.due.append(self)

    @property
    def id(self) -> int:
        return self._serial

    @property
    def key(self) -> str:
        return f"{self._loop.token}-{self._serial}"

    @property
    def needs_release(self) -> bool:
        if self.safety is not None and self.safety["release"] == "explicit":
            return True
        consent = self._loop.consent
        if consent is None or self.step in consent or self.role == "undo":
            return False
        return self.role == "system" or self._loop.program.steps[self.step].safety is not None

    @property
    def needs_intent(self) -> bool:
        return self.safety is not None or self.losses >= SUSPECT_AFTER

    @property
    def is_unsettled(self) -> bool:
        return self.safety is not None and (self.phase == SENT or self.doubt is not None)

    def answers_to(self, step: str | int) -> bool:
        """Operators choose a step by its name or its number."""
        return step in (self.step, self.id, str(self.id))

    def cancel(self, msg: Any = None) -> bool:
        if self.phase in (APPLIED, CLOSED):
            return False
        is_withdrawable = self.role == "call" or self.opens_commit and self.phase == HELD
        if not is_withdrawable or self.is_unsettled:
            self.cancel_wanted = True
            return False
        self._loop.commands.append(Abort(self.id))
        self.close()
        return bool(super().cancel(msg))

    def close(self, phase: str = CLOSED) -> None:
        self.move_to(phase)
        del self._loop.operations[self._serial]

    def move_to(self, phase: str) -> None:
        loop = self._loop
        if self.phase == STUCK:
            del loop.stuck[self.id]
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
        self.phase = phase
        if phase == STUCK:
            loop.stuck[self.id] = self
        elif phase in (READY, LOST, ASKING):
            loop.due.append(self)

    def wait(self, delay: float, then: str) -> None:
        self.move_to(BACKOFF if delay > 0 else then)
        if delay > 0:
            self.timer = self._loop.call_later(delay, self.move_to, then)

    def sent(self, revision: str | None) -> None:
        self.phase, self.revision, self.after = SENT, revision, None
        self.sends += 1
        if self.doubt is None:
            self.doubted_send = self.sends

    def applied(self, value: bytes) -> None:
        self.close(APPLIED)
        if self.safety is not None:
            self.leave_undo(value, None)
        self._loop.inputs.append((self._deliver, value))

    def leave_undo(self, value: bytes, doubt: int | None) -> None:
        assert self.safety is not None
        if self.safety["undo"] or self.safety["irreversible"]:
            order, irreversible = self._loop.next_serial(), self.safety["irreversible"]
            self.scope.undos.append(
                Undo(order, self.id, self.step, self.args, value, doubt, irreversible)
            )

    def failed(self, event: events.Failed) -> None:
        self.attempts += event.spent
        self.asks = self.asks + 1 if self.phase == ASKING else 0
        if event.outcome != "unanswered" or event.then == "suspend":
            self.problem, self.error = event.text, event.error or self.error
        if event.outcome == "unknown" and self.phase != LOST:
            self.doubt = event.at
        elif event.outcome in ("not_applied", "rejected"):
            self.deny()
        if (
            self.cancel_wanted
            and self.role == "call"
            and self.doubt is None
            and event.then != "raise"
        ):
            self.drop()
        elif event.then in ("retry", "ask"):
            self.wait(event.delay, READY if event.then == "retry" else ASKING)
        elif self._is_raised(event.then):
            self.close()
            self._loop.inputs.append((self._raise,))
        else:
            self.move_to(STUCK)

    def deny(self) -> None:
        """It is taken not to have acted."""
        if self.doubt is not None:
            self._loop.presumed[self.id] = self.sends, False
        self.doubt = None

    def drop(self) -> None:
        """End it without a result, between two inputs."""
        self.close()
        self._loop.inputs.append((self._abandon,))

    def worker_lost(self, claim: events.Claimed) -> None:
        at, died, was_sent = claim.at, claim.after_loss, self.phase == SENT
        if died and (
            was_sent or self.phase == ASKING or self.phase == READY and not self.needs_intent
        ):
            self.losses += 1
        if died or claim.after_stop:  # an attempt that timed out may have been running there still
            self.doubt = None if self.doubt is None else at
            self.after = None if self.after is None else at
        if was_sent and self.safety is not None:
            self.doubt, self.problem = at, "its worker was lost after it was dispatched"
        if died and self.phase in ACTIVE and self.losses >= MAX_LOSSES:
            self.problem = f"its worker died {self.losses} times while running it"
            self.move_to(STUCK)
        elif was_sent:
            self.move_to(READY if self.safety is None else LOST)

    def try_again(self) -> None:
        self.forgiven, self.losses, self.asks = self.attempts, min(self.losses, SUSPECT_AFTER), 0
        self.move_to(READY if self.doubt is None else LOST)

    def start_afresh(self) -> None:
        """In a fork, as if it had just been called."""
        self.attempts = self.forgiven = self.asks = self.sends = self.losses = 0
        self.doubt = self.after = None
        self.problem, self.error, self.since = "", b"", self._loop.now
        self.move_to(HELD if self.needs_release else READY)

    def go_on(self, then: Callable[[], None]) -> None:
        """Its doubt has been cleared, so a cancel that was waiting for that can land."""
        if self.cancel_wanted and self.role == "call":
            self.drop()
        else:
            then()

    def _is_raised(self, then: str) -> bool:
        # The scope of a staged effect has committed, and an undo insists: neither has a taker.
        if then == "raise":
            return self.role in ("call", "system")
        if then != "give_up" or self.role != "call":
            return False
        return self.is_asked_for(self._decode(self.error))

    def _decode(self, value: bytes) -> Any:
        program = self._loop.program
        if not program.has_modules or self.role == "system":
            return program.codec.decode(value)
        return program.receiver(program.steps[self.step].output, self.namespace).decode(value)

    def _deliver(self, value: bytes) -> None:
        self.set_result(self._decode(value))

    def _raise(self) -> None:
        self._fail(deliberate(self._decode(self.error)))

    def _abandon(self) -> None:
        if self.role == "call":
            for callback in self._callbacks:
                task = getattr(callback, "__self__", None)
                if getattr(task, "_must_cancel", False):
                    task._must_cancel = False  # type: ignore[union-attr]
            Future.cancel(self)
        else:
            self.resolve()
