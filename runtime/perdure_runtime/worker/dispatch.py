"""Turns a Run's due operations into attempts, and keeps track of those until they have ended."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perdure_runtime.machine import events
from perdure_runtime.machine.library.operations import ACTIVE, ASKING, LOST, SENT, Operation
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.worker import policy
from perdure_runtime.worker.attempt import Attempt
from perdure_runtime.worker.bindings import Binding, Need
from perdure_runtime.worker.children import bind_system_step

if TYPE_CHECKING:
    from perdure_runtime.worker.active_run import ActiveRun

#: How often to look whether an attempt that timed out has ended at last.
_STRAGGLER_POLL = 1.0


class Dispatcher:
    """Its dicts are keyed by the operation's number."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self.attempts: dict[int, Attempt] = {}
        #: Why this worker cannot serve an operation.
        self.unserved: dict[int, str] = {}
        #: What effects have answered, with the number of the send, until that is on disk.
        self.answers: list[tuple[int, events.Event]] = []
        self._admitted: list[Attempt] = []
        #: How many attempts have timed out and still run, and when the last such one ended.
        self._stragglers: dict[int, int] = {}
        self._straggled_until: dict[int, int] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self.attempts) or any(self._stragglers.values())

    def keys(self) -> set[str]:
        return {attempt.operation.key for attempt in self.attempts.values()}

    def follow_new_machine(self) -> None:
        loop = self._run.machine.loop
        loop.due = list(loop.operations.values())
        for number, attempt in self.attempts.items():
            attempt.operation = loop.operations.get(number, attempt.operation)

    # Before an attempt

    def next_attempts(self) -> list[Attempt]:
        """Those to start after the next commit. Their intents are fed to the Run, to join it."""
        run, loop = self._run, self._run.machine.loop
        starting: list[Attempt] = []
        while not (loop.stuck or loop.fault or run.worker.draining):
            if not loop.due and not self._admitted:
                return starting
            due, loop.due = loop.due, []
            for operation in due:
                self._consider(operation)
            admitted, self._admitted = self._admitted, []
            for attempt in admitted:
                if attempt.aborted:
                    continue
                if attempt.operation.phase not in ACTIVE:
                    self.forget(attempt.operation.id)
                    continue
                if attempt.operation.needs_intent and not attempt.asks:
                    self._record_intent(attempt)
                starting.append(attempt)
            loop = run.machine.loop
        self._put_back(set(starting))
        return starting

    def _record_intent(self, attempt: Attempt) -> None:
        operation, now = attempt.operation, self._run.machine.loop.now
        identity = operation.id, operation.step, operation.digest
        self._run.feed(events.Sent(now, *identity, attempt.binding.revision))
        attempt.send = operation.sends

    def _put_back(self, starting: set[Attempt]) -> None:
        """Nothing new may start, so attempts that wait at a gate become due operations again."""
        for attempt in list(self.attempts.values()):
            if attempt.task is None and attempt not in starting:
                self.forget(attempt.operation.id)
                self._run.machine.loop.due.append(attempt.operation)
        self._admitted = []

    def _consider(self, operation: Operation) -> None:
        run = self._run
        if operation.phase not in ACTIVE or operation.phase == SENT:
            return
        if operation.id in self.attempts:
            if self.attempts[operation.id].asks == (operation.phase == ASKING):
                return
            self.forget(operation.id)  # a reconcile that an answer has overtaken
        if operation.role == "system":
            binding: Binding | str = bind_system_step(run, operation.step)
        else:
            binding = run.worker.binding(run.plan, Need.of(operation))
        if isinstance(binding, str):
            self.unserved[operation.id] = binding
            return
        if operation.phase == LOST:
            return run.feed(self._decide_after_loss(operation, binding))
        if operation.after is not None and (deferred := self._settle_first(operation, binding)):
            return run.feed(deferred)
        attempt = self.attempts[operation.id] = Attempt(run, operation, binding)
        if attempt.pass_gates():
            self._admitted.append(attempt)

    def _decide_after_loss(self, operation: Operation, binding: Binding) -> events.Failed:
        head = self._run.worker.store.now(), operation.id, operation.step, operation.digest
        rules = binding.rules._replace(retry=operation.retry or binding.rules.retry)
        return events.Failed(*head, *policy.after_loss(operation, rules), operation.problem, b"")

    def _settle_first(self, operation: Operation, binding: Binding) -> events.Deferred | None:
        now = self._run.worker.store.now()
        earlier = operation.undoes.operation if operation.undoes else operation.id
        quiet_since = self.quiet_since(earlier, operation.after or 0)
        delay = _STRAGGLER_POLL
        if quiet_since is not None:
            delay = policy.left_to_settle(binding.rules, (now - quiet_since) / SECOND)
        if delay <= 0:
            return None
        return events.Deferred(now, operation.id, operation.step, operation.digest, delay)

    def admit(self, attempt: Attempt) -> None:
        self._admitted.append(attempt)
        self._run.touch()

    # After an attempt

    def ended(self, attempt: Attempt, event: events.Event) -> None:
        run, operation = self._run, attempt.operation
        if attempt.straggles:
            self._stragglers[operation.id] = self._stragglers.get(operation.id, 0) + 1
        if run.dropped:
            if attempt.mutates:
                run.worker.commits.answer_late(run.key, attempt.send, event)
        elif self.attempts.pop(operation.id, None) is attempt and operation.phase in ACTIVE:
            if attempt.mutates:
                self.answers.append((attempt.send, event))
            run.feed(event)
        else:  # a late answer settled it meanwhile
            run.touch()

    def straggler_ended(self, attempt: Attempt, event: events.Event) -> None:
        run, number = self._run, attempt.operation.id
        self._stragglers[number] = self._stragglers.get(number, 0) - 1
        self._straggled_until[number] = event.at
        run.worker.commits.answer_late(run.key, attempt.send, event)
        run.worker.attend(run.key)

    def quiet_since(self, operation: int, doubt: int) -> int | None:
        """When an effect's last attempt really ended. None if it has not."""
        if self._stragglers.get(operation):
            return None
        return max(doubt, self._straggled_until.get(operation, 0))

    def forget(self, operation: int) -> None:
        self.unserved.pop(operation, None)
        if attempt := self.attempts.pop(operation, None):
            attempt.abort()

    def abandon(self) -> None:
        """The Run is someone else's now. What its effects answer is still passed on."""
        answers, self.answers = self.answers, []
        for send, event in answers:
            self._run.worker.commits.answer_late(self._run.key, send, event)
        for attempt in list(self.attempts.values()):
            if not attempt.mutates or attempt.task is None:
                attempt.abort()
