"""A Run while a worker holds it. Nothing that follows from an event happens before its commit."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sys
from typing import TYPE_CHECKING, Any

from perdure_core.context import StepContext
from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Abort, Log, Output
from perdure_runtime.machine.library.operations import ACTIVE, ASKING, LOST, SENT, Operation
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.machine import Machine
from perdure_runtime.machine.standing import (
    FINISHED,
    Standing,
    Wait,
    place_of_waiter,
    standing,
    title,
)
from perdure_runtime.store.work import Claim, Commit, Mail
from perdure_runtime.worker import policy
from perdure_runtime.worker.attempt import Attempt
from perdure_runtime.worker.bindings import Binding, Need
from perdure_runtime.worker.children import bind_system_step
from perdure_runtime.worker.journal import Journal
from perdure_runtime.worker.lease import Lease

if TYPE_CHECKING:
    from perdure_runtime.worker.worker import Worker

#: A Run whose next timer is this near stays in memory.
_NEAR = SECOND // 4
_PROGRESS_EVERY = 0.5


class ActiveRun:
    #: It was parked or lost. Nothing more is committed for it.
    dropped = False
    _timer: asyncio.TimerHandle | None = None
    _mail_seen = 0
    _mail_is_new = False
    #: None makes the next commit rewrite the row.
    _standing: Standing | None = None

    def __init__(self, worker: Worker, lease: Lease, plan: OpenPlan, claim: Claim) -> None:
        self.worker, self.lease, self.plan = worker, lease, plan
        self.key, self.id, self.plan_key, self.root, self.epoch = claim[:5]
        self._attempts: dict[int, Attempt] = {}
        self._admitted: list[Attempt] = []
        self._stragglers: dict[int, int] = {}
        self._straggled_until: dict[int, int] = {}
        self._unserved: dict[int, str] = {}
        self._outputs: list[Output] = []
        self._progress: dict[str, bytes] = {}
        self._logs: list[Log] = []
        self._after_commit: tuple[list[Attempt], list[Log]] = [], []

        claimed = claim.continuation.tail.pop()
        self._journal = Journal(plan.program, claim.continuation, worker.watchdog)
        self.feed(claimed, is_stored=True)
        self.machine.loop.due = list(self.machine.loop.operations.values())
        if claim.epoch == 1:
            self._standing = Standing("running")
        self.receive(claim.mail)

    @property
    def machine(self) -> Machine:
        return self._journal.machine

    @property
    def mail_seen(self) -> int:
        return self._mail_seen

    # Events in

    def feed(self, event: events.Event, is_stored: bool = False) -> None:
        survived = self._journal.apply(event, is_stored)
        loop = self._journal.machine.loop
        if not survived:
            loop.due = list(loop.operations.values())
            for attempt in self._attempts.values():
                attempt.operation = loop.operations.get(attempt.operation.id, attempt.operation)
        if loop.commands:
            for command in loop.commands:
                if isinstance(command, Abort):
                    self._forget(command.operation)
                elif isinstance(command, Log):
                    self._logs.append(command)
                else:
                    self._outputs.append(command)
            loop.commands.clear()
        self.worker.touch(self)

    def receive(self, mail: Mail) -> None:
        """Letters and timers go in by their times, even if no worker was up for them."""
        known = self.machine.loop.serial
        for seq, event in mail.letters:
            if seq > self._mail_seen:
                self._fire_timers(event.at - 1, mail.now, known)
                self._mail_seen, self._mail_is_new = seq, True
                self.feed(event)
        self._fire_timers(mail.now, mail.now, known)
        self.worker.touch(self)

    def _fire_timers(self, until: int, now: int, known: int) -> None:
        while (
            (timer := self.machine.loop.next_timer())
            and timer.when <= until
            and timer.serial <= known
        ):
            self.feed(events.TimerFired(now, timer.serial))

    def attempt_ended(self, attempt: Attempt, event: events.Event) -> None:
        operation = attempt.operation
        if attempt.straggles:
            self._stragglers[operation.id] = self._stragglers.get(operation.id, 0) + 1
        if self.dropped:
            if attempt.mutates:
                self.worker.answer_late(self.key, event)
        elif self._attempts.pop(operation.id, None) is attempt and operation.phase in ACTIVE:
            self.feed(event)
        else:  # an operator or a late answer settled it meanwhile
            self.worker.touch(self)

    def straggler_ended(self, attempt: Attempt, event: events.Event) -> None:
        self._stragglers[attempt.operation.id] = self._stragglers.get(attempt.operation.id, 0) - 1
        self._straggled_until[attempt.operation.id] = event.at
        self.worker.answer_late(self.key, event)
        self.worker.touch(self)

    def quiet_since(self, operation: int, doubt: int) -> int | None:
        """When an effect's last attempt really ended. None if it has not."""
        return (
            None
            if self._stragglers.get(operation)
            else max(doubt, self._straggled_until.get(operation, 0))
        )

    def admit(self, attempt: Attempt) -> None:
        self._admitted.append(attempt)
        self.worker.touch(self)

    def _forget(self, operation: int) -> None:
        self._unserved.pop(operation, None)
        if attempt := self._attempts.pop(operation, None):
            attempt.abort()

    def report(self, step: StepContext, kind: str, value: Any) -> None:
        """Called by a step, on any thread."""
        encoded = self.plan.codec.encode(value)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            if self.worker.is_own_thread():
                self._reported(step, kind, encoded)
            else:
                self.worker.loop.call_soon_threadsafe(self._reported, step, kind, encoded)

    def _reported(self, step: StepContext, kind: str, value: bytes) -> None:
        if kind == "chunk":
            self._outputs.append(Output("chunk", step.step, value))
            self.worker.touch(self)
            return
        if not self._progress:
            self.worker.loop.call_later(_PROGRESS_EVERY, self._save_progress)
        self._progress[step.key] = value

    def _save_progress(self) -> None:
        self._outputs += [Output("progress", key, value) for key, value in self._progress.items()]
        self._progress = {}
        self.worker.touch(self)

    # Commits out

    def prepare(self) -> Commit:
        """Everything since the last commit, with the intents of the effects that come next."""
        starting = self._next_attempts()
        journal, loop = self._journal, self._journal.machine.loop
        taken, data = journal.take()
        commit = Commit(self.key, self.epoch, journal.seq, taken, data)
        now = standing(journal.machine)
        if loop.timers or not self._attempts:
            now = self._park_or_set_timer(commit, now)
        if now.state not in FINISHED:
            commit.checkpoint = journal.checkpoint_if_due(commit.releases)
        if now != self._standing or self._outputs or self._mail_is_new or commit.releases:
            commit.standing = self._standing = now
            commit.outputs, self._outputs = self._outputs, []
            commit.mail_seen, commit.consumes_mail = self._mail_seen, self._mail_is_new
            self._mail_is_new = False
        self._after_commit, self._logs = (starting, self._logs), []
        return commit

    def _next_attempts(self) -> list[Attempt]:
        loop = self._journal.machine.loop
        starting: list[Attempt] = []
        while (loop.due or self._admitted) and not (
            loop.stuck or loop.fault or self.worker.draining
        ):
            due, loop.due = loop.due, []
            for operation in due:
                self._consider(operation)
            admitted, self._admitted = self._admitted, []
            for attempt in admitted:
                operation = attempt.operation
                if attempt.aborted or operation.phase not in ACTIVE:
                    self._forget(operation.id)
                    continue
                if operation.needs_intent and not attempt.asks:
                    self.feed(
                        events.Sent(
                            loop.now,
                            operation.id,
                            operation.step,
                            operation.digest,
                            attempt.binding.revision,
                        )
                    )
                starting.append(attempt)
            loop = self._journal.machine.loop
        if loop.stuck or loop.fault or self.worker.draining:
            for attempt in list(self._attempts.values()):
                if attempt.task is None and attempt not in starting:
                    self._forget(attempt.operation.id)
                    loop.due.append(attempt.operation)
            self._admitted = []
        return starting

    def _consider(self, operation: Operation) -> None:
        if operation.phase not in ACTIVE or operation.phase == SENT:
            return
        if operation.id in self._attempts:
            if self._attempts[operation.id].asks == (operation.phase == ASKING):
                return
            self._forget(operation.id)  # a reconcile that an operator has overtaken
        binding = self._bind(operation)
        if isinstance(binding, str):
            self._unserved[operation.id] = binding
            return
        if operation.phase == LOST or operation.after is not None:
            if event := self._before_dispatch(operation, binding):
                return self.feed(event)
        attempt = self._attempts[operation.id] = Attempt(self, operation, binding)
        if attempt.pass_gates():
            self._admitted.append(attempt)

    def _bind(self, operation: Operation) -> Binding | str:
        if operation.role == "system":
            return bind_system_step(self, operation.step)
        return self.worker.binding(self.plan, Need.of(operation))

    def _before_dispatch(self, operation: Operation, binding: Binding) -> events.Event | None:
        now = self.worker.store.now()
        head = now, operation.id, operation.step, operation.digest
        if operation.phase == LOST:
            rules = binding.rules._replace(retry=operation.retry or binding.rules.retry)
            return events.Failed(
                *head, *policy.after_loss(operation, rules), operation.problem, b""
            )
        earlier = operation.undoes.operation if operation.undoes else operation.id
        quiet_since = self.quiet_since(earlier, operation.after or 0)
        delay = 1.0 if quiet_since is None else binding.rules.settle - (now - quiet_since) / SECOND
        return events.Deferred(*head, delay) if delay > 0 else None

    def _park_or_set_timer(self, commit: Commit, now: Standing) -> Standing:
        loop, worker = self.machine.loop, self.worker
        timer = None if now.state in (*FINISHED, "suspended") else loop.next_timer()
        clock = worker.store.now()
        is_near = timer is not None and timer.when - clock < _NEAR and not worker.draining
        if self._timer is not None:
            self._timer.cancel()
        if self._attempts or any(self._stragglers.values()) or is_near:
            if timer is not None:
                self._timer = worker.call_at(timer.when, worker.attend, self.key)
            return now
        commit.releases = self.dropped = True
        commit.wake_at = timer.when if timer else None
        if now.state in (*FINISHED, "suspended"):
            return now
        unserved = [loop.operations[each] for each in self._unserved if each in loop.operations]
        if loop.due or unserved:
            commit.wake_at = clock
        if loop.due or not unserved:
            return now
        commit.lane = "\n".join([str(self.plan_key), *Need.of(unserved[0])])
        reason = (
            f"waiting for a worker that can serve {title(unserved[0])}:"
            f" {self._unserved[unserved[0].id]}"
        )
        logging.getLogger("perdure").warning("Run %r is %s", self.id, reason)
        return Standing(
            "waiting", reason, place_of_waiter(unserved[0]), (Wait("worker", unserved[0].step),)
        )

    def committed(self) -> None:
        starting, logs = self._after_commit
        for attempt in starting:
            attempt.start()
        for log in logs:
            self._speak(log)

    def _speak(self, log: Log) -> None:
        if log.level is None:
            with contextlib.suppress(OSError, ValueError):  # nobody is reading
                sys.stdout.write(log.text)
            return
        source = self.plan.plan.source
        origin, (file, line) = source.origin_at(log.place), source.position(log.place)
        logger = logging.getLogger(log.logger or (origin.module if origin else "perdure"))
        if logger.isEnabledFor(log.level):
            extra = {"run_id": self.id}
            logger.handle(
                logger.makeRecord(
                    logger.name, log.level, file or "", line or 0, log.text, (), None, extra=extra
                )
            )

    def drop(self, unsaved: list[events.Event]) -> None:
        """The Run is someone else's now. What its effects answered is still passed on."""
        self.dropped = True
        if self._timer is not None:
            self._timer.cancel()
        for event in [*unsaved, *self._journal.take()[0]]:
            if isinstance(event, events.Done | events.Failed) and self._is_mutating(event.step):
                self.worker.answer_late(self.key, event)
        for attempt in list(self._attempts.values()):
            if not attempt.mutates or attempt.task is None:
                attempt.abort()

    def _is_mutating(self, step: str) -> bool:
        spec = self.plan.program.steps.get(step)
        return spec is not None and spec.safety is not None
