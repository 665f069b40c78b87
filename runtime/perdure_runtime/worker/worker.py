"""Holds a lease, claims the Runs that are due, and hands them back when it stops."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from perdure_core.context import current_step
from perdure_core.errors import PerdureError, StoreError, describe
from perdure_runtime.catalog import Catalog, OpenPlan
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.machine import Divergence
from perdure_runtime.store import runs, work
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store
from perdure_runtime.store.work import Claim, Commit
from perdure_runtime.worker.active_run import ActiveRun
from perdure_runtime.worker.attempt import Attempt
from perdure_runtime.worker.bindings import Binding, Need, bind
from perdure_runtime.worker.commits import RETRY_WRITE, Committer
from perdure_runtime.worker.lease import Lease
from perdure_runtime.worker.threads import Gate, Threads
from perdure_runtime.worker.watchdog import Watchdog

_log = logging.getLogger("perdure")
#: Small enough that several workers share a backlog.
_CLAIM_BATCH = 100
_COMPLAIN_EVERY = 5.0
#: After draining, how long to wait for a locked store before leaving without a word.
_LAST_WRITE = 2.0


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
    #: The simulator has its own, with no threads or files.
    lease_type: type[Lease] = Lease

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
        self.commits = Committer(self)
        self.draining = False
        self.stopped = False
        #: If set, only this Run and its descendants are claimed. 0 is none.
        self.only_family: int | None = None
        #: Called with a Run's key after the commit that suspends it.
        self.on_suspended: Callable[[int], None] | None = None
        #: When the next Run that this worker could take is due.
        self.next_due: int | None = None
        self._thread = threading.get_ident()
        self._bindings: dict[tuple[OpenPlan, Need, int], Binding | str] = {}
        self._collecting: set[ActiveRun] = set()
        self._claiming = False
        self._freeing = False
        self._must_look = True
        self._quiet_until = 0.0
        self._renewing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._take_lease()
        self.store.listen(self._on_pulse)
        self.store.writer.on_doubt = self._free_strays
        self.look_soon()

    async def _take_lease(self) -> None:
        def on_lost() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._lease_lost, lease)

        lease = self.lease_type(self.store, self.build, self.settings.lease, on_lost)
        await lease.acquire()
        self.lease = lease

    def _lease_lost(self, lease: Lease) -> None:
        if lease is not self.lease or self._renewing or self.draining:
            return
        _log.warning(
            "this worker lost its lease, so its %d Runs go to whoever claims them", len(self.active)
        )
        for run in list(self.active.values()):
            self.commits.drop(run)

        async def start_over() -> None:
            while lease is self.lease:
                try:
                    await self._take_lease()
                    await lease.release()
                except StoreError as error:
                    _log.warning("%s", error)
                    await asyncio.sleep(RETRY_WRITE)
            self._renewing, self._must_look = None, True

        self._renewing = self.loop.create_task(start_over())

    async def stop(self) -> None:
        """Start nothing new, give what is under way its time, then hand every Run back."""
        self.draining = True
        self.store.writer.give_up_after(self.settings.drain + _LAST_WRITE)
        for run in self.active.values():
            run.touch()
        began = self.loop.time()
        try:
            while self.active or self.attempts:
                waited = self.loop.time() - began
                if waited >= self.settings.drain:
                    break
                await asyncio.sleep(min(max(waited / 10, 0.001), 0.02))
        finally:  # also when the drain is cancelled, or the lease would keep these Runs for good
            await self._let_everything_go()

    async def _let_everything_go(self) -> None:
        for run in list(self.active.values()):
            self.commits.drop(run)
        for attempt in list(self.attempts):
            attempt.abort()
        if self._renewing:
            self._renewing.cancel()
        self.threads.close()
        self.stopped = True
        try:
            await self.lease.release()
        except StoreError as error:
            _log.warning("this worker stops without handing its Runs back: %s", error)

    @property
    def is_idle(self) -> bool:
        """Nothing is under way, and `next_due` is up to date."""
        if self.active or self._claiming or self._renewing or self._freeing:
            return False
        if self.commits.leaving or not self.store.writer.is_idle:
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
                    work.due_in_family(db, self.lease.owner, self.only_family)
                )
            return work.with_mail(db, self.lease.owner), [
                (None, *lane) for lane in work.lanes(db, self.lease.owner)
            ]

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
                    for each in ([key] if key else work.due(db, self.lease.owner, lane, room))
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
        if self.stopped:
            return
        run = self.active.get(key)
        if run is None or run.dropped:
            if self._can_take_more() and self.only_family is None:
                self._claim(lambda db: [key], look_again=False)
            return

        def received(mail: work.Mail, error: Exception | None) -> None:
            if error is not None:
                self.loop.call_later(RETRY_WRITE, self.attend, key)
            elif not run.dropped:
                try:
                    run.receive(mail)
                except Exception:
                    self.commits.hand_back(run)

        def collect() -> None:
            self._collecting.discard(run)
            self.store.writer.submit(
                lambda db: work.collect_mail(db, key, run.epoch, run.mail_seen), received
            )

        if run not in self._collecting:  # once, after all of this group's letters
            self._collecting.add(run)
            self.store.writer.before_flush(collect)

    def _claim(self, choose: Callable[[Database], list[int]], look_again: bool) -> None:
        lease = self.lease

        def claim_all(db: Database) -> list[Claim] | None:
            if not work.is_registered(db, lease.owner):
                return None
            return list(filter(None, [work.claim(db, key, lease.owner) for key in choose(db)]))

        def claimed(claims: list[Claim] | None, error: Exception | None) -> None:
            if error is not None:
                self.complain(f"Runs cannot be claimed: {error}")
            elif claims is None:
                self._lease_lost(lease)
            for claim in claims or ():
                self.adopt(lease, claim)
            if look_again:
                self.loop.call_later(RETRY_WRITE if error else 0, self._claimed_batch)

        self.store.writer.submit(claim_all, claimed)

    def _claimed_batch(self) -> None:
        self._claiming = False
        self._on_pulse(True)

    def create(
        self, db: Database, new: runs.NewRun, generation: int
    ) -> tuple[runs.Row, Callable[[], None]]:
        """Create a Run, as this worker's if it has room. Call the callback after the commit."""
        lease = self.lease
        is_ours = new.build in ("", self.build) and self._can_take_more()
        if not is_ours or not work.is_registered(db, lease.owner):
            return runs.create(db, new, generation, None, [runs.started(db, new)]), self.look_soon
        row, claim = work.create_claimed(db, new, generation, lease.owner)
        return row, functools.partial(self.adopt, lease, claim)

    def adopt(self, lease: Lease, claim: Claim) -> None:
        if self.stopped:
            return
        if stale := self.active.get(claim.key):  # a migration took it away, unnoticed so far
            self.commits.drop(stale)
        if claim.damage:
            return self.commits.set_aside(claim, claim.damage)
        try:
            plan = self.catalog.open(self.store, claim.plan)
            self.active[claim.key] = ActiveRun(self, lease, plan, claim)
        except Exception as error:
            if not isinstance(error, Divergence | PerdureError):
                _log.exception("Run %r cannot be loaded", claim.id)
            problem = str(error) if isinstance(error, Divergence) else describe(error)
            self.commits.set_aside(claim, problem)

    def _free_strays(self) -> None:
        """A claim whose reply was lost leaves a Run that is this worker's without its knowing."""

        def free(db: Database) -> None:
            held = {(run.key, run.epoch) for run in self.active.values()} | self.commits.leaving
            work.free_all_but(db, self.lease.owner, held)

        def freed(_: None, error: Exception | None) -> None:
            self._freeing = False
            self._free_strays() if error else self.look_soon()

        def submit() -> None:
            if not self.stopped:  # first in its group, so that every earlier claim is in `active`
                self.store.writer.submit(free, freed, first=True)

        if not self._freeing:
            self._freeing = True
            self.loop.call_later(RETRY_WRITE, submit)

    def row_changed(self, commit: Commit) -> None:
        self._must_look |= commit.releases
        self.store.announce(commit.run)
        if commit.suspends and self.on_suspended:
            self.on_suspended(commit.run)

    @contextlib.contextmanager
    def logging_safely(self) -> Iterator[None]:
        """A user's log filter may raise, which must stop no Run."""
        try:
            yield
        except Exception as error:
            self.loop.call_exception_handler({"message": "logging failed", "exception": error})

    def complain(self, text: str) -> None:
        """A store that stays broken fails every write. Saying so now and then is enough."""
        if self.loop.time() >= self._quiet_until:
            self._quiet_until = self.loop.time() + _COMPLAIN_EVERY
            _log.warning("%s", text)
