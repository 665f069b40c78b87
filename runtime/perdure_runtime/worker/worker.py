"""Claims the Runs that are due, and commits the progress of all of them together."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perdure_core.context import current_step
from perdure_core.errors import PerdureError, StoreError, describe
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.machine import events
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.machine import Divergence
from perdure_runtime.machine.standing import Standing
from perdure_runtime.store import runs, work
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store
from perdure_runtime.store.work import Claim, Commit
from perdure_runtime.worker.active_run import ActiveRun
from perdure_runtime.worker.attempt import Attempt
from perdure_runtime.worker.bindings import Binding, Need, bind
from perdure_runtime.worker.lease import Lease
from perdure_runtime.worker.threads import Gate, Threads
from perdure_runtime.worker.watchdog import Watchdog

_log = logging.getLogger("perdure")
#: Small enough that several workers share a backlog.
_CLAIM_BATCH = 100
_RETRY_WRITE = 0.5


@dataclass(frozen=True)
class Settings:
    build: str | None = None
    max_runs: int = 10_000
    threads: int = 32
    lease: float = 10.0
    drain: float = 10.0
    compute_limit: float = 5.0


class Worker:
    lease: Lease

    def __init__(
        self, store: Store, catalog: Catalog, settings: Settings, resources: Any = None
    ) -> None:
        self.store, self.catalog, self.settings, self.resources = (
            store,
            catalog,
            settings,
            resources,
        )
        self.build = settings.build or catalog.build()
        self.loop = asyncio.get_running_loop()
        self.watchdog = Watchdog(settings.compute_limit)
        self.threads = Threads()
        self.thread_gate = Gate(settings.threads)
        self.quarantine = Gate(1)
        #: Each step gets a copy, so it sees what was set when the engine started and no caller's.
        self.step_context = contextvars.copy_context()
        self.step_context.run(current_step.set, None)
        self.attempts: set[Attempt] = set()
        self.active: dict[int, ActiveRun] = {}
        self.draining = False
        #: If set, only this Run and its descendants are claimed. 0 is none.
        self.only_family: int | None = None
        #: Called with a Run's key after each commit that leaves it suspended anew.
        self.on_suspended: Callable[[int], None] | None = None
        #: When the next Run that this worker could take is due.
        self.next_due: int | None = None
        self._thread = threading.get_ident()
        self._touched: dict[ActiveRun, None] = {}
        self._held_back: set[ActiveRun] = set()
        self._bindings: dict[tuple[OpenPlan, Need, int], Binding | str] = {}
        self._claiming = False
        self._must_look = True
        self._renewing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._take_lease()
        self.store.listen(self._on_pulse)
        self.look_soon()

    async def _take_lease(self) -> None:
        def on_lost() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._lease_lost, lease)

        lease = Lease(self.store, self.build, self.settings.lease, on_lost)
        await lease.acquire()
        self.lease = lease

    def _lease_lost(self, lease: Lease) -> None:
        if lease is not self.lease or self._renewing or self.draining:
            return
        _log.warning(
            "this worker lost its lease, so its %d Runs go to whoever claims them", len(self.active)
        )
        for run in list(self.active.values()):
            self._drop(run, [])

        async def start_over() -> None:
            while lease is self.lease:
                try:
                    await self._take_lease()
                    await lease.release()
                except StoreError as error:
                    _log.warning("%s", error)
                    await asyncio.sleep(_RETRY_WRITE)
            self._renewing, self._must_look = None, True

        self._renewing = self.loop.create_task(start_over())

    async def stop(self) -> None:
        """Start nothing new, give what is under way its time, then hand every Run back."""
        self.draining = True
        for run in self.active.values():
            self.touch(run)
        began = time.monotonic()
        while (self.active or self.attempts) and (
            waited := time.monotonic() - began
        ) < self.settings.drain:
            await asyncio.sleep(min(waited / 10, 0.02))
        for run in list(self.active.values()):
            self._drop(run, [])
        for attempt in list(self.attempts):
            attempt.abort()
        if self._renewing:
            self._renewing.cancel()
        self.threads.close()
        await self.lease.release()

    @property
    def is_idle(self) -> bool:
        """Nothing is under way, and `next_due` is up to date."""
        if self.active or self._claiming or self._renewing or not self.store.writer.is_idle:
            return False
        self._look()
        return not self._claiming

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def call_at(self, when: int, callback: Callable[..., None], *args: Any) -> asyncio.TimerHandle:
        """Never long, since the loop's clock and the store's can drift apart."""
        return self.loop.call_later(min((when - self.store.now()) / SECOND, 60), callback, *args)

    def binding(self, plan: OpenPlan, need: Need) -> Binding | str:
        key = plan, need, self.catalog.revision
        found = self._bindings.get(key)
        if found is None:
            if len(self._bindings) > 100_000:
                self._bindings.clear()
            found = self._bindings[key] = bind(plan, self.catalog, need)
        return found

    # Finding work

    def look_soon(self) -> None:
        self._must_look = True
        self.loop.call_soon(self._on_pulse, False)

    def _on_pulse(self, changed: bool) -> None:
        self._must_look |= (
            changed or self.next_due is not None and self.next_due <= self.store.now()
        )
        if self._must_look and not self._claiming and not self._renewing and not self.draining:
            self._look()

    def _look(self) -> None:
        def survey(db: Database) -> tuple[list[int], list[tuple[int | None, str, int]]]:
            if self.only_family is not None:
                return work.with_mail(db, self.lease.owner), list(
                    work.due_in_family(db, self.only_family)
                )
            return work.with_mail(db, self.lease.owner), [(None, *lane) for lane in work.lanes(db)]

        self._must_look = False
        with_mail, waiting = self.store.read_now(survey)
        for key in with_mail:
            self.attend(key)
        waiting = [each for each in waiting if self._serves(each[1])]
        self.next_due = min((wake_at for _, _, wake_at in waiting), default=None)
        room = min(self.settings.max_runs - len(self.active), _CLAIM_BATCH)
        if room > 0 and self.next_due is not None and self.next_due <= self.store.now():

            def choose(db: Database) -> list[int]:
                due = [(key, lane) for key, lane, wake_at in waiting if wake_at <= db.now]
                return [
                    each
                    for key, lane in due
                    for each in ([key] if key else work.due(db, lane, room))
                ][:room]

            self._claiming = True
            self._claim(choose, look_again=True)

    def _serves(self, lane: str) -> bool:
        if not lane:
            return True
        plan, *need = lane.split("\n", 3)
        try:
            return not isinstance(
                self.binding(self.catalog.open(self.store, int(plan)), Need(*need)), str
            )
        except PerdureError:
            return False

    def _can_take_more(self) -> bool:
        return (
            len(self.active) < self.settings.max_runs and not self.draining and not self._renewing
        )

    def attend(self, key: int) -> None:
        """Read a Run's inbox, within the commit that this process is about to make anyway."""
        run = self.active.get(key)
        if run is None or run.dropped:
            if self._can_take_more() and self.only_family is None:
                self._claim(lambda db: [key], look_again=False)
            return

        def received(mail: work.Mail, error: Exception | None) -> None:
            if error is not None:
                self.loop.call_later(_RETRY_WRITE, self.attend, key)
            elif not run.dropped:
                run.receive(mail)

        self.store.writer.submit(
            lambda db: work.collect_mail(db, key, run.epoch, run.mail_seen), received
        )

    def _claim(self, choose: Callable[[Database], list[int]], look_again: bool) -> None:
        lease = self.lease

        def claim_all(db: Database) -> list[Claim] | None:
            if not work.is_registered(db, lease.owner):
                return None
            return list(filter(None, [work.claim(db, key, lease.owner) for key in choose(db)]))

        def claimed(claims: list[Claim] | None, error: Exception | None) -> None:
            if error is not None:
                _log.warning("Runs cannot be claimed: %s", error)
            elif claims is None:
                self._lease_lost(lease)
            for claim in claims or ():
                self.adopt(lease, claim)
            if look_again:
                self.loop.call_later(_RETRY_WRITE if error else 0, self._claimed_batch)

        self.store.writer.submit(claim_all, claimed)

    def _claimed_batch(self) -> None:
        self._claiming = False
        self._on_pulse(True)

    def create(
        self, db: Database, new: runs.NewRun, generation: int
    ) -> tuple[runs.Row, Callable[[], None]]:
        """Create a Run, as this worker's if it has room. Call the callback after the commit."""
        lease = self.lease
        if not self._can_take_more() or not work.is_registered(db, lease.owner):
            return runs.create(db, new, generation, None, [runs.started(db, new)]), self.look_soon
        row, claim = work.create_claimed(db, new, generation, lease.owner)
        return row, functools.partial(self.adopt, lease, claim)

    def adopt(self, lease: Lease, claim: Claim) -> None:
        try:
            plan = self.catalog.open(self.store, claim.plan)
            self.active[claim.key] = ActiveRun(self, lease, plan, claim)
        except Exception as error:
            if not isinstance(error, Divergence | PerdureError):
                _log.exception("Run %r cannot be loaded", claim.id)
            self._set_aside(claim, str(error) if isinstance(error, Divergence) else describe(error))

    def _set_aside(self, claim: Claim, problem: str) -> None:
        """Suspend a Run that cannot be rebuilt, and leave all that is stored of it as it is."""
        for run in [each for each in self._touched if each.key == claim.key]:
            del self._touched[run]
        reason = (
            f"it cannot be rebuilt here: {problem}; mend that, then `perdure runs resume"
            f" {claim.id}`"
        )
        commit = Commit(
            claim.key,
            claim.epoch,
            0,
            [],
            b"",
            standing=Standing("suspended", reason),
            releases=True,
        )
        commit.mail_seen = max((seq for seq, _ in claim.mail.letters), default=0)
        self._insist(lambda db: work.commit(db, [commit]), lambda: self._row_changed(commit))

    # Committing

    def touch(self, run: ActiveRun) -> None:
        if run not in self._touched:
            if not self._touched:
                self.store.writer.before_flush(self._commit_touched)
            self._touched[run] = None

    def _commit_touched(self) -> None:
        group: list[tuple[ActiveRun, Commit]] = []
        for run in list(self._touched):
            if not run.dropped and run not in self._held_back:
                try:
                    group.append((run, run.prepare()))
                except Exception:
                    _log.exception("Run %r cannot be committed, so it is handed back", run.id)
                    self._hand_back(run)
        self._touched = {}
        writes = [(r, c) for r, c in group if c.events or c.standing or c.checkpoint]
        for run, commit in group if len(writes) < len(group) else ():
            if not (commit.events or commit.standing or commit.checkpoint):
                run.committed()
        if writes:
            self._submit(writes)

    def _hand_back(self, run: ActiveRun) -> None:
        self._drop(run, [])
        commit = Commit(run.key, run.epoch, 0, [], b"", standing=Standing("running"), releases=True)
        commit.mail_seen, commit.wake_at = 2**62, self.store.now() + 5 * SECOND
        self._insist(lambda db: work.commit(db, [commit]), self.look_soon)

    def _submit(self, group: list[tuple[ActiveRun, Commit]]) -> None:
        commits = [commit for _, commit in group]
        self.store.writer.submit(
            lambda db: work.commit(db, commits), functools.partial(self._committed, group)
        )

    def _committed(
        self, group: list[tuple[ActiveRun, Commit]], fenced: set[int], error: Exception | None
    ) -> None:
        if error is not None:
            _log.warning("a commit failed, and will be tried again: %s", error)
            for run, commit in group:  # one by one, so that one Run's trouble stays its own
                self._held_back.add(run)
                self.loop.call_later(_RETRY_WRITE, self._submit_again, run, commit)
            return
        for run, commit in group:
            if commit.run in fenced:
                self._drop(run, commit.events)
                continue
            if commit.releases and self.active.get(run.key) is run:
                del self.active[run.key]
            if self._held_back and run in self._held_back:
                self._held_back.discard(run)
                self.touch(run)
            run.committed()
            if commit.standing is not None:
                self._row_changed(commit)
                self._must_look |= commit.releases
                if run.root is not None and commit.releases:
                    self.look_soon()  # its parent may have mail

    def _submit_again(self, run: ActiveRun, commit: Commit) -> None:
        if self.active.get(run.key) is run:
            self._submit([(run, commit)])
        else:
            self._drop(run, commit.events)

    def _row_changed(self, commit: Commit) -> None:
        self.store.announce(commit.run)
        if self.on_suspended and commit.standing and commit.standing.state == "suspended":
            self.on_suspended(commit.run)

    def _drop(self, run: ActiveRun, unsaved: list[events.Event]) -> None:
        if self.active.get(run.key) is run:
            del self.active[run.key]
        self._held_back.discard(run)
        run.drop(unsaved)

    def answer_late(self, run: int, event: events.Event) -> None:
        """Only a definite answer is worth passing on."""
        if isinstance(event, events.Done):
            late = events.LateAnswer(0, event.operation, event.step, True, event.value)
        elif isinstance(event, events.Failed) and event.outcome in ("failed", "rejected"):
            late = events.LateAnswer(0, event.operation, event.step, False, b"")
        else:
            return
        self._insist(lambda db: runs.append_to_inbox(db, run, late), self.look_soon)

    def _insist(self, action: Callable[[Database], Any], then: Callable[[], None]) -> None:
        def outcome(result: Any, error: Exception | None) -> None:
            if error is None:
                then()
            elif not self.draining:
                self.loop.call_later(_RETRY_WRITE, self._insist, action, then)

        self.store.writer.submit(action, outcome)
