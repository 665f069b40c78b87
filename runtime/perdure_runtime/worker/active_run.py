"""A Run while a worker holds it. Nothing that follows from an event happens before its commit."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from perdure_runtime.catalog import OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Abort, Log
from perdure_runtime.machine.library.operations import Operation
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.machine import Machine
from perdure_runtime.machine.standing import (
    FINISHED,
    RUNNING,
    Standing,
    Wait,
    place_of_waiter,
    standing,
    title,
)
from perdure_runtime.store.work import Claim, Commit, Mail
from perdure_runtime.worker.attempt import Attempt
from perdure_runtime.worker.bindings import Need
from perdure_runtime.worker.dispatch import Dispatcher
from perdure_runtime.worker.journal import Journal
from perdure_runtime.worker.lease import Lease
from perdure_runtime.worker.outbox import Outbox

if TYPE_CHECKING:
    from perdure_runtime.worker.worker import Worker

#: A Run whose next timer is this near stays in memory.
_NEAR = SECOND // 4
_AT_REST = (*FINISHED, "suspended")


class ActiveRun:
    #: It was parked or lost. Nothing more is committed for it.
    dropped = False
    #: The number of the last letter that its machine has had.
    mail_seen = 0
    _mail_is_new = False
    _alarm: tuple[int, asyncio.TimerHandle] | None = None
    #: What its row says. None makes the next commit rewrite the row.
    _standing: Standing | None = None

    def __init__(self, worker: Worker, lease: Lease, plan: OpenPlan, claim: Claim) -> None:
        self.worker, self.lease, self.plan = worker, lease, plan
        self.key, self.id, self.plan_key, self.root, self.epoch = claim[:5]
        self.dispatcher = Dispatcher(self)
        self.outbox = Outbox(self)
        #: What waits for the commit under way, and how many effects' answers that one holds.
        self._after_commit: tuple[list[Attempt], list[Log], int] = [], [], 0

        claimed = claim.continuation.tail.pop()
        self._journal = Journal(plan.program, claim.continuation, worker.watchdog)
        self.feed(claimed, is_stored=True)
        self.dispatcher.follow_new_machine()
        if claim.epoch == 1:
            self._standing = RUNNING
        self.receive(claim.mail)

    @property
    def machine(self) -> Machine:
        return self._journal.machine

    def touch(self) -> None:
        if not self.dropped:
            self.worker.commits.touch(self)

    # Events in

    def feed(self, event: events.Event, is_stored: bool = False) -> None:
        if not self._journal.apply(event, is_stored):
            self.dispatcher.follow_new_machine()
        if commands := self._journal.machine.loop.commands:
            for command in commands:
                if isinstance(command, Abort):
                    self.dispatcher.forget(command.operation)
                elif isinstance(command, Log):
                    self.outbox.logs.append(command)
                else:
                    self.outbox.add(command)
            commands.clear()
        self.worker.commits.touch(self)

    def receive(self, mail: Mail) -> None:
        """Letters and timers go in by their times, even if no worker was up for them."""
        known = self.machine.loop.serial
        for seq, event in mail.letters:
            if seq > self.mail_seen:
                self._fire_timers(event.at - 1, mail.now, known)
                self.mail_seen, self._mail_is_new = seq, True
                self.feed(event)
        self._fire_timers(mail.now, mail.now, known)
        self.touch()

    def _fire_timers(self, until: int, now: int, known: int) -> None:
        while (
            (timer := self.machine.loop.next_timer())
            and timer.when <= until
            and timer.serial <= known
        ):
            self.feed(events.TimerFired(now, timer.serial))

    # Commits out

    def prepare(self) -> Commit:
        """Everything since the last commit, with the intents of the effects that come next."""
        journal, outbox = self._journal, self.outbox
        starting = self.dispatcher.next_attempts()
        taken, data = journal.take()
        commit = Commit(self.key, self.epoch, journal.seq, taken, data)
        now = standing(journal.machine)
        if journal.machine.loop.timers or not self.dispatcher.attempts:
            now = self._park_or_set_timer(commit, now)
        if now.state not in FINISHED:
            commit.checkpoint = journal.checkpoint_if_due(commit.releases)
        if now != self._standing or outbox.outputs or self._mail_is_new or commit.releases:
            commit.standing = self._standing = now
            commit.outputs, outbox.outputs = outbox.outputs, []
            commit.mail_seen, commit.consumes_mail = self.mail_seen, self._mail_is_new
            self._mail_is_new = False
        self._after_commit, outbox.logs = (starting, outbox.logs, len(self.dispatcher.answers)), []
        return commit

    def _park_or_set_timer(self, commit: Commit, now: Standing) -> Standing:
        loop, worker = self.machine.loop, self.worker
        timer = None if now.state in _AT_REST else loop.next_timer()
        clock = worker.store.now()
        is_near = timer is not None and timer.when - clock < _NEAR and not worker.draining
        stays = self.dispatcher.is_busy or is_near
        self._wake_at(timer.when if timer and stays else None)
        if stays:
            return now
        commit.releases = self.dropped = True
        commit.wake_at = timer.when if timer else None
        if now.state in _AT_REST:
            return now
        unserved = [loop.operations[n] for n in self.dispatcher.unserved if n in loop.operations]
        if loop.due or unserved:
            commit.wake_at = clock
        return now if loop.due or not unserved else self._wait_for_worker(commit, unserved[0])

    def _wait_for_worker(self, commit: Commit, operation: Operation) -> Standing:
        commit.lane = "\n".join([str(self.plan_key), *Need.of(operation)])
        why = self.dispatcher.unserved[operation.id]
        reason = f"waiting for a worker that can serve {title(operation)}: {why}"
        logging.getLogger("perdure").warning("Run %r is %s", self.id, reason)
        waits = (Wait("worker", operation.step),)
        return Standing("waiting", reason, place_of_waiter(operation), waits)

    def _wake_at(self, when: int | None) -> None:
        """An unchanged alarm is left alone, or a Run that commits on every turn would starve it."""
        if self._alarm is not None and self._alarm[0] != when:
            self._alarm[1].cancel()
            self._alarm = None
        if self._alarm is None and when is not None:
            self._alarm = when, self.worker.call_at(when, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self.worker.attend(self.key)

    def committed(self) -> None:
        starting, logs, answers = self._after_commit
        del self.dispatcher.answers[:answers]
        for log in logs:
            with self.worker.logging_safely():
                self.outbox.speak(log)
        for attempt in starting:
            attempt.start()

    def drop(self) -> None:
        self.dropped = True
        self._wake_at(None)
        self.dispatcher.abandon()
