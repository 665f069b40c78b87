"""Commits the progress of all of a worker's Runs together, and rides out commits that fail."""

from __future__ import annotations

import functools
import logging
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from perdure_runtime.machine import events
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.standing import RUNNING, Standing
from perdure_runtime.store import runs, work
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.work import Claim, Commit
from perdure_runtime.worker.active_run import ActiveRun

if TYPE_CHECKING:
    from perdure_runtime.worker.worker import Worker

_log = logging.getLogger("perdure")
#: Seconds before a write that failed is tried again.
RETRY_WRITE = 0.5


class Committer:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._writer = worker.store.writer
        self._touched: dict[ActiveRun, None] = {}
        #: Runs whose last commit failed. Nothing newer is written until that one is.
        self._held_back: set[ActiveRun] = set()
        #: Runs that are this worker's, but only until a commit that is on its way lets them go.
        self.leaving: set[tuple[int, int]] = set()

    def touch(self, run: ActiveRun) -> None:
        """Whatever is new in this Run joins the next commit."""
        if run not in self._touched:
            if not self._touched:
                self._writer.before_flush(self._commit_touched)
            self._touched[run] = None

    def _commit_touched(self) -> None:
        writes: list[tuple[ActiveRun, Commit]] = []
        unchanged: list[ActiveRun] = []
        for run in list(self._touched):
            if not run.dropped and run not in self._held_back:
                try:
                    commit = run.prepare()
                except Exception:
                    self.hand_back(run)
                else:
                    if commit.events or commit.standing or commit.checkpoint:
                        writes.append((run, commit))
                    else:
                        unchanged.append(run)
            del self._touched[run]
        if self._touched:  # one Run gave up a thread, say, that another was waiting for
            self._worker.loop.call_soon(self._writer.before_flush, self._commit_touched)
        for run in unchanged:
            run.committed()
        if writes:
            self._submit(writes)

    def _submit(self, group: list[tuple[ActiveRun, Commit]]) -> None:
        commits = [commit for _, commit in group]
        self._writer.submit(
            lambda db: work.commit(db, commits), functools.partial(self._committed, group)
        )

    def _committed(
        self, group: list[tuple[ActiveRun, Commit]], fenced: set[int], error: Exception | None
    ) -> None:
        worker = self._worker
        if error is not None:
            worker.complain(f"a commit failed, and will be tried again: {error}")
            for run, commit in group:  # one by one, so that one Run's trouble stays its own
                self._held_back.add(run)
                commit.is_repeat = True
                worker.loop.call_later(RETRY_WRITE, self._submit_again, run, commit)
            return
        for run, commit in group:
            if commit.run in fenced:
                self.drop(run)
                continue
            if commit.releases and worker.active.get(run.key) is run:
                del worker.active[run.key]
            if self._held_back and run in self._held_back:
                self._held_back.discard(run)
                self.touch(run)
            run.committed()
            if commit.standing is not None:
                worker.row_changed(commit)
                if run.root is not None and commit.releases:
                    worker.look_soon()  # its parent may have mail

    def _submit_again(self, run: ActiveRun, commit: Commit) -> None:
        if self._worker.active.get(run.key) is run:
            self._submit([(run, commit)])
        else:
            self.drop(run)

    def drop(self, run: ActiveRun) -> None:
        if self._worker.active.get(run.key) is run:
            del self._worker.active[run.key]
        self._held_back.discard(run)
        run.drop()

    def hand_back(self, run: ActiveRun) -> None:
        """For an unexpected exception: the Run is rebuilt from its last commit a little later."""
        _log.exception("Run %r cannot go on here, so it is handed back", run.id)
        self.drop(run)
        wake_at = self._worker.store.now() + 5 * SECOND
        self._let_go(Commit(run.key, run.epoch, standing=RUNNING, wake_at=wake_at, mail_seen=2**62))

    def set_aside(self, claim: Claim, problem: str) -> None:
        """Suspend a Run that cannot be rebuilt, and leave all that is stored of it as it is."""
        for run in [each for each in self._touched if each.key == claim.key]:
            del self._touched[run]
        run_id = shlex.quote(claim.id)
        standing = Standing(
            "suspended",
            f"it cannot be rebuilt here: {problem}; mend that, then `perdure runs resume {run_id}`,"
            f" or abandon it with `perdure runs cancel {run_id} --no-compensate`",
        )
        for _, letter in claim.mail.letters:
            if isinstance(letter, events.Cancel) and not letter.compensate:
                standing = Standing("cancelled", f"abandoned by {letter.actor}: {problem}")
        seen = max((seq for seq, _ in claim.mail.letters), default=0)
        self._let_go(Commit(claim.key, claim.epoch, standing=standing, mail_seen=seen))

    def _let_go(self, commit: Commit) -> None:
        def gone() -> None:
            self.leaving.discard((commit.run, commit.epoch))
            self._worker.row_changed(commit)

        commit.releases = True
        self.leaving.add((commit.run, commit.epoch))
        self._insist(lambda db: work.commit(db, [commit]), gone)

    def answer_late(self, run: int, send: int, event: events.Event) -> None:
        """Pass on what an effect said after it was given up on, if that is definite."""
        if isinstance(event, events.Done):
            late = events.LateAnswer(0, event.operation, event.step, send, "applied", event.value)
        elif isinstance(event, events.Failed) and event.outcome in ("failed", "rejected"):
            late = events.LateAnswer(
                0, event.operation, event.step, send, event.outcome, b"", event.text, event.error
            )
        else:
            return
        self._insist(lambda db: runs.append_to_inbox(db, run, late), self._worker.look_soon)

    def _insist(self, action: Callable[[Database], Any], then: Callable[[], None]) -> None:
        """`action` must be safe to repeat."""

        def outcome(result: Any, error: Exception | None) -> None:
            if error is None:
                then()
            elif not self._worker.stopped:
                self._worker.loop.call_later(RETRY_WRITE, self._insist, action, then)

        if not self._worker.stopped:
            self._writer.submit(action, outcome)
