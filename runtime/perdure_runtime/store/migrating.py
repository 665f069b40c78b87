"""Reading Runs for a migration, and moving each in one fenced write."""

from __future__ import annotations

from typing import NamedTuple

from perdure_runtime.machine import events
from perdure_runtime.machine.standing import Standing
from perdure_runtime.store import rollouts, runs
from perdure_runtime.store.schema import LIVE
from perdure_runtime.store.sqlite import Database

# The second term lets SQLite use the partial index.


class Candidate(NamedTuple):
    key: int
    id: str
    plan: int
    state: str


class Snapshot(NamedTuple):
    key: int
    flow: str
    plan: int
    is_child: bool
    continuation: runs.Continuation
    unread: list[events.Event]
    #: Differs once anything has happened to the Run.
    stamp: tuple[int, ...]


def candidates(db: Database, flow: str) -> list[Candidate]:
    """A flow's unfinished Runs, oldest first."""
    sql = f"SELECT key, id, plan, state FROM runs WHERE {LIVE} AND flow = ?"
    return sorted(Candidate(*row) for row in db.rows(sql, (flow,)))


def started_after(db: Database, flow: str, run: int) -> list[int]:
    return [
        key for (key,) in db.rows("SELECT key FROM runs WHERE key > ? AND flow = ?", (run, flow))
    ]


def _stamp(db: Database, run: int) -> tuple[int, ...]:
    """A step's commit touches no row of `runs`, so the last commit's number is part of it."""
    last = "(SELECT max(seq) FROM events WHERE run = ?1)"
    return tuple(db.row(f"SELECT epoch, version, {last} FROM runs WHERE key = ?1", (run,)))


def snapshot(db: Database, run: int) -> Snapshot | None:
    """None if it has finished. Raises `Damaged`."""
    found = db.row(f"SELECT flow, plan, root, mail FROM runs WHERE key = ? AND {LIVE}", (run,))
    if found is None:
        return None
    flow, plan, root, mail = found
    unread = [event for _, event in runs.unread(db, run)] if mail else []
    stored = runs.continuation(db, run)
    return Snapshot(run, flow, plan, root is not None, stored, unread, _stamp(db, run))


def fence(db: Database, run: int) -> None:
    """Take a Run from its worker, so that whoever claims it next begins with its mail."""
    db.execute("UPDATE runs SET owner = NULL, epoch = epoch + 1 WHERE key = ?", (run,))


class Destination(NamedTuple):
    plan: int
    #: The only build that may take the Run from now on, or "".
    build: str


def move(
    db: Database,
    run: Snapshot,
    to: Destination,
    recorded: list[events.Event],
    standing: Standing,
    wakes: bool,
) -> bool:
    """False, with nothing written, if the Run has changed since the snapshot.

    `recorded` ends with the receipt. Raising the epoch fences a worker that holds the Run.
    """
    if _stamp(db, run.key) != run.stamp:
        return False
    receipt, seq = recorded[-1], run.continuation.seq + 1
    assert isinstance(receipt, events.Migrated)
    sql = "INSERT INTO events (run, seq, data) VALUES (?, ?, ?)"
    db.execute(sql, (run.key, seq, events.encode_events(recorded)))
    db.execute(
        "INSERT INTO checkpoints (run, seq, data) VALUES (?, ?, ?)"
        " ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, data = excluded.data",
        (run.key, seq, receipt.state),
    )
    sql = "SELECT state, wake_at, owner NOTNULL OR lane <> '', arm, tallied FROM runs WHERE key = ?"
    state, wake_at, is_taken, arm, tallied = db.row(sql, (run.key,))
    if arm is not None and not tallied and state != "suspended":
        # How it ends on another Plan is evidence for neither arm. A suspension already is.
        db.execute("UPDATE arms SET started = started - 1 WHERE key = ?", (arm,))
    elif arm is not None:
        rollouts.add_to_tally(db, arm, {run.key: ["suspended"]})
    if wakes or is_taken or state == "suspended" and standing.state != state:
        wake_at = db.now
        state = "running" if run.unread or standing.state == "waiting" else standing.state
    db.execute(
        "UPDATE runs SET plan = ?, build = ?, arm = NULL, owner = NULL, epoch = epoch + 1,"
        " lane = '', version = version + 1, updated_at = ?, state = ?, wake_at = ?, standing = ?"
        " WHERE key = ?",
        (*to, db.now, state, wake_at, runs.encode_standing(standing), run.key),
    )
    return True
