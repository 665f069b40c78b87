"""Claiming Runs and committing their progress: what only a worker does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perdure_runtime.machine import events
from perdure_runtime.machine.commands import Output
from perdure_runtime.machine.standing import FINISHED, Standing
from perdure_runtime.store import runs
from perdure_runtime.store.sqlite import Database

_DUE = "owner IS NULL AND wake_at IS NOT NULL"
#: In `orphaned`: what became of the worker that still held the Run.
_DIED, _LEFT = 1, 2


class Owner(NamedTuple):
    key: int
    build: str


class Mail(NamedTuple):
    """A Run's unread inbox. Whatever is accepted later has a time after `now`."""

    now: int
    letters: list[tuple[int, events.Event]]


class Claim(NamedTuple):
    key: int
    id: str
    plan: int
    root: int | None
    epoch: int
    #: Its tail ends with this claim's own event.
    continuation: runs.Continuation
    mail: Mail
    #: Why its events cannot be read, if they cannot.
    damage: str = ""


@dataclass(slots=True)
class Commit:
    run: int
    epoch: int
    seq: int = 0
    events: Sequence[events.Event] = ()
    data: bytes = b""
    checkpoint: bytes | None = None
    outputs: Sequence[Output] = ()
    #: Set if the Run's row must be rewritten.
    standing: Standing | None = None
    mail_seen: int = 0
    consumes_mail: bool = False
    releases: bool = False
    wake_at: int | None = None
    lane: str = ""
    #: An earlier try failed, but may be on disk all the same.
    is_repeat: bool = False
    #: Set as it is written: the key of its last output, and whether it newly suspends the Run.
    last_output: int | None = None
    suspends: bool = False


def is_registered(db: Database, owner: Owner) -> bool:
    return db.value("SELECT 1 FROM workers WHERE key = ?", (owner.key,)) is not None


def lanes(db: Database, owner: Owner) -> Iterator[tuple[str, int]]:
    """Each lane open to this build, with its earliest wake-up, in one index probe apiece."""
    sql = (
        f"SELECT lane, wake_at FROM runs WHERE {_DUE} AND build = ? AND lane {{}} ?"
        " ORDER BY lane, wake_at LIMIT 1"
    )
    for build in (owner.build, ""):
        found = db.row(sql.format(">="), (build, ""))
        while found:
            yield found
            found = db.row(sql.format(">"), (build, found[0]))


def due(db: Database, owner: Owner, lane: str, limit: int) -> list[int]:
    sql = f"SELECT key, wake_at FROM runs WHERE {_DUE} AND lane = ?1 AND wake_at <= ?2 AND build ="
    both = f"{sql} '' UNION ALL {sql} ?3 ORDER BY wake_at LIMIT ?4"
    return [key for key, _ in db.rows(both, (lane, db.now, owner.build, limit))]


def due_in_family(db: Database, owner: Owner, root: int) -> list[tuple[int, str, int]]:
    sql = (
        "SELECT key, lane, wake_at FROM runs WHERE {} = ?1 AND +wake_at IS NOT NULL AND +owner IS"
        " NULL AND +build IN ('', ?2)"
    )
    return db.rows(f"{sql.format('key')} UNION ALL {sql.format('root')}", (root, owner.build))


def with_mail(db: Database, owner: Owner) -> list[int]:
    return [
        key
        for (key,) in db.rows("SELECT key FROM runs WHERE owner = ? AND wake_at >= 0", (owner.key,))
    ]


def create_claimed(
    db: Database, new: runs.NewRun, generation: int, owner: Owner
) -> tuple[runs.Row, Claim]:
    first: list[events.Event] = [runs.started(db, new), events.Claimed(db.now, owner.build, False)]
    row = runs.create(db, new, generation, owner.key, first)
    continuation = runs.Continuation(None, first, len(new.args), 1)
    return row, Claim(row.key, new.id, new.plan, new.root, 1, continuation, Mail(db.now, []))


def claim(db: Database, run: int, owner: Owner) -> Claim | None:
    """None if someone else was first."""
    found = db.row(
        f"SELECT id, plan, root, epoch + 1, orphaned FROM runs WHERE key = ? AND {_DUE}"
        " AND build IN ('', ?)",
        (run, owner.build),
    )
    if found is None:
        return None
    run_id, plan, root, epoch, orphaned = found
    sql = "UPDATE runs SET owner = ?, epoch = ?, orphaned = 0, wake_at = NULL WHERE key = ?"
    db.execute(sql, (owner.key, epoch, run))
    mail = _inbox(db, run, 0)
    try:
        stored = runs.continuation(db, run)
    except runs.Damaged as damage:
        nothing = runs.Continuation(None, [], 0, 0)
        return Claim(run, run_id, plan, root, epoch, nothing, mail, str(damage))
    stored.tail.append(events.Claimed(db.now, owner.build, orphaned == _DIED, orphaned == _LEFT))
    data = events.encode_events(stored.tail[-1:])
    db.execute("INSERT INTO events (run, seq, data) VALUES (?, ?, ?)", (run, stored.seq + 1, data))
    return Claim(run, run_id, plan, root, epoch, stored._replace(seq=stored.seq + 1), mail)


def collect_mail(db: Database, run: int, epoch: int, seen: int) -> Mail:
    sql = (
        "UPDATE runs SET wake_at = NULL WHERE key = ? AND epoch = ? AND owner IS NOT NULL AND"
        " wake_at IS NOT NULL"
    )
    db.execute(sql, (run, epoch))
    return _inbox(db, run, seen)


def _inbox(db: Database, run: int, seen: int) -> Mail:
    return Mail(db.now, runs.unread(db, run, seen))


def commit(db: Database, commits: list[Commit]) -> set[int]:
    """Returns the Runs that were fenced: their epoch has moved on, so nothing of theirs is kept."""
    condition, args = runs.among([each.run for each in commits])
    epochs = dict(db.rows(f"SELECT key, epoch FROM runs WHERE {condition}", args))
    fenced = _fenced(commits, epochs)
    accepted = [
        each
        for each in commits
        if each.run not in fenced and not (each.is_repeat and _is_on_disk(db, each))
    ]
    db.many(
        "INSERT INTO events (run, seq, data) VALUES (?, ?, ?)",
        [(each.run, each.seq, each.data) for each in accepted if each.events],
    )
    finished = []
    for each in accepted:
        if each.checkpoint is not None:
            db.execute(
                "INSERT INTO checkpoints (run, seq, data) VALUES (?, ?, ?)"
                " ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, data = excluded.data",
                (each.run, each.seq, each.checkpoint),
            )
        for output in each.outputs:
            each.last_output = add_output(db, each.run, output)
        if each.consumes_mail:
            db.execute("DELETE FROM inbox WHERE run = ? AND seq <= ?", (each.run, each.mail_seen))
        if each.standing is not None:
            _update_row(db, each, each.standing)
            finished += [each.run] * (each.standing.state in FINISHED)
    if finished:
        runs.tell_watchers(db, finished)
    return fenced


def _fenced(commits: list[Commit], epochs: dict[int, int]) -> set[int]:
    return {each.run for each in commits if epochs.get(each.run) != each.epoch}


def _is_on_disk(db: Database, each: Commit) -> bool:
    """A commit with neither events nor outputs is safe to repeat."""
    if each.events:
        return bool(db.row("SELECT 1 FROM events WHERE run = ? AND seq = ?", (each.run, each.seq)))
    sql = "SELECT 1 FROM outputs WHERE key = ? AND run = ?"
    return bool(db.row(sql, (each.last_output, each.run)))


def add_output(db: Database, run: int, output: Output) -> int:
    if output.kind == "progress":
        db.execute(
            "DELETE FROM outputs WHERE run = ? AND kind = ? AND name = ?", (run, *output[:2])
        )
    key: int = db.value(
        "INSERT INTO outputs (run, at, kind, name, value) VALUES (?, ?, ?, ?, ?) RETURNING key",
        (run, db.now, *output),
    )
    return key


def _update_row(db: Database, each: Commit, standing: Standing) -> None:
    """Mail that came in meanwhile keeps the Run awake."""
    unread = "EXISTS (SELECT 1 FROM inbox WHERE run = ?1 AND seq > ?2)"
    state_if_unread = "running" if standing.state in ("waiting", "suspended") else standing.state
    if standing.state == "suspended":
        # Only a command takes a row out of this state, so other mail leaves it the same suspension.
        sql = f"SELECT state = 'suspended', {unread} FROM runs WHERE key = ?1"
        already, has_mail = db.row(sql, (each.run, each.mail_seen))
        state_if_unread = "suspended" if already else "running"
        each.suspends |= not already and not has_mail
    db.execute(
        "UPDATE runs SET standing = ?3, updated_at = ?4, version = version + 1,"
        f" state = CASE WHEN {unread} THEN ?5 ELSE ?6 END,"
        f" wake_at = CASE WHEN {unread} THEN ?4 ELSE ?7 END,"
        f" lane = CASE WHEN {unread} THEN '' ELSE ?8 END,"
        " owner = CASE WHEN ?9 THEN NULL ELSE owner END WHERE key = ?1",
        (
            each.run,
            each.mail_seen,
            runs.encode_standing(standing),
            db.now,
            state_if_unread,
            standing.state,
        )
        + (each.wake_at, each.lane, each.releases),
    )


def register(db: Database, token: str, build: str, expires_at: int) -> Owner:
    sql = "INSERT INTO workers (token, build, expires_at) VALUES (?, ?, ?) RETURNING key"
    return Owner(db.value(sql, (token, build, expires_at)), build)


def renew(db: Database, owner: Owner, expires_at: int) -> bool:
    return bool(
        db.rows(
            "UPDATE workers SET expires_at = ? WHERE key = ? RETURNING key", (expires_at, owner.key)
        )
    )


def workers(db: Database) -> list[tuple[int, str, int]]:
    return db.rows("SELECT key, token, expires_at FROM workers")


def live_workers(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM workers WHERE expires_at > ?", (db.now,)))


def retire(db: Database, worker: int, died: bool) -> None:
    """Free a worker's Runs. Raising their epoch fences anything that it still tries to commit."""
    db.execute("DELETE FROM workers WHERE key = ?", (worker,))
    db.execute(
        "UPDATE runs SET owner = NULL, epoch = epoch + 1, orphaned = ?, lane = '', wake_at = ?"
        " WHERE owner = ?",
        (_DIED if died else _LEFT, db.now, worker),
    )


def free_all_but(db: Database, owner: Owner, held: set[tuple[int, int]]) -> None:
    """`held` has a key and an epoch, since a Run that is still held may have been claimed anew."""
    owned = db.rows("SELECT key, epoch FROM runs WHERE owner = ?", (owner.key,))
    db.many(
        "UPDATE runs SET owner = NULL, epoch = epoch + 1, wake_at = ? WHERE key = ?",
        [(db.now, key) for key, epoch in owned if (key, epoch) not in held],
    )
