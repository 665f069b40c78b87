"""Creating, finding and writing to Runs: what any client may do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from perdure_core.errors import Conflict, PerdureError, RunFinished, StalePrecondition
from perdure_runtime.machine import events
from perdure_runtime.machine.standing import FINISHED, RUNNING, Standing, Wait
from perdure_runtime.store import mail
from perdure_runtime.store.sqlite import Database

encode_standing = msgspec.msgpack.Encoder().encode
_decode_standing = msgspec.msgpack.Decoder(Standing).decode
_RUNNING = encode_standing(RUNNING)


class Damaged(PerdureError):
    """Some of a Run's events are missing or unreadable."""


class PlanChanged(PerdureError):
    """The Run migrated after a letter was checked against its Plan."""


class Row(NamedTuple):
    key: int
    id: str
    generation: int
    flow: str
    plan: int
    root: int | None
    given: bytes | None
    created_at: int
    updated_at: int
    version: int
    state: str
    owner: int | None
    wake_at: int | None
    encoded_standing: bytes
    #: The build that it is pinned to, if no worker has that build.
    absent_build: str | None = None

    @property
    def standing(self) -> Standing:
        """A Run with unread mail is `running`, whatever its worker last said."""
        if self.absent_build and self.state in ("running", "compensating"):
            reason = (
                f"waiting for a worker of build {self.absent_build!r}; start one, or if no rollout"
                f" is under way, let any worker take it with `perdure rollout unpin {self.flow}`"
            )
            return Standing("waiting", reason, 0, (Wait("worker", self.absent_build),))
        found = _decode_standing(self.encoded_standing)
        if self.absent_build and found.state == self.state == "waiting":
            note = f"; no worker has its build, {self.absent_build!r}"
            return msgspec.structs.replace(found, reason=found.reason + note)
        return found if found.state == self.state else Standing(self.state)


_ABSENT_BUILD = "CASE WHEN build <> '' AND build NOT IN (SELECT build FROM workers) THEN build END"
#: As `Row.standing` gives it.
_SHOWN_STATE = (
    f"CASE WHEN state IN ('running', 'compensating') AND {_ABSENT_BUILD} IS NOT NULL"
    " THEN 'waiting' ELSE state END"
)
_ROW = f"SELECT {', '.join(Row._fields[:-2])}, standing, {_ABSENT_BUILD} FROM runs"


class NewRun(NamedTuple):
    id: str
    flow: str
    plan: int
    args: bytes
    seed: bytes
    actor: str
    given: bytes | None = None
    root: int | None = None
    #: The only build that may take it, or "". A child has its root's.
    build: str = ""
    arm: int | None = None


class Letter(NamedTuple):
    """An event for a Run's inbox. With a `key`, it is accepted once."""

    event: events.Event
    key: str | None = None
    digest: bytes = b""
    #: The version that the sender saw, if the Run must still be at it.
    version: int | None = None
    #: The Plan that it was checked against, if the Run must still be on it.
    plan: int | None = None


def by_id(db: Database, run_id: str) -> Row | None:
    found = db.row(f"{_ROW} WHERE id = ? ORDER BY generation DESC LIMIT 1", (run_id,))
    return Row(*found) if found else None


def by_generation(db: Database, run_id: str, generation: int) -> Row:
    return Row(*db.row(f"{_ROW} WHERE id = ? AND generation = ?", (run_id, generation)))


def by_key(db: Database, key: int) -> Row:
    return Row(*db.row(f"{_ROW} WHERE key = ?", (key,)))


def listed(db: Database, state: str | None, flow: str | None, limit: int | None) -> list[Row]:
    """Newest first."""
    shown = _SHOWN_STATE if state in ("running", "compensating", "waiting") else "state"
    filters = {f"{shown} = ?": state, "flow = ?": flow}
    terms = [term for term, value in filters.items() if value is not None]
    terms += ["state <> 'completed'"] * (state not in (None, "completed"))  # for the partial index
    args = [value for value in filters.values() if value is not None]
    sql = f"{_ROW} WHERE {' AND '.join(terms) or 'TRUE'} ORDER BY key DESC LIMIT ?"
    return [Row(*found) for found in db.rows(sql, (*args, 2**62 if limit is None else limit))]


def family(db: Database, root: int) -> list[Row]:
    """A Run, and those of its descendants that have not finished."""
    children = db.rows(f"{_ROW} WHERE root = ? AND state NOT IN {FINISHED}", (root,))
    return [by_key(db, root), *(Row(*found) for found in children)]


def among(keys: Sequence[int]) -> tuple[str, tuple[object, ...]]:
    """A condition on `key`, and its arguments."""
    if len(keys) == 1:
        return "key = ?", (keys[0],)
    return "key IN (SELECT value FROM json_each(?))", (msgspec.json.encode(keys).decode(),)


def versions(db: Database, keys: Sequence[int]) -> list[tuple[int, int]]:
    condition, args = among(keys)
    return db.rows(f"SELECT key, version FROM runs WHERE {condition}", args)


def create(
    db: Database, new: NewRun, generation: int, owner: int | None, first: list[events.Event]
) -> Row:
    wake_at = db.now if owner is None else None
    values = (
        new.id,
        generation,
        new.flow,
        new.plan,
        new.root,
        new.given,
        db.now,
        db.now,
        0,
        "running",
        owner,
        wake_at,
        _RUNNING,
    )
    build = db.value("SELECT build FROM runs WHERE key = ?", (new.root,)) if new.root else new.build
    key = db.value(
        f"INSERT INTO runs ({', '.join(Row._fields[1:-2])}, standing, build, arm, epoch)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1) RETURNING key",
        (*values, build, new.arm),
    )
    db.execute(
        "INSERT INTO events (run, seq, data) VALUES (?, 1, ?)", (key, events.encode_events(first))
    )
    return Row(key, *values)


def started(db: Database, new: NewRun) -> events.Started:
    return events.Started(db.now, new.id, new.flow, new.args, new.seed, new.actor)


def is_repeat(db: Database, run: int, letter: Letter) -> bool:
    if letter.key is None:
        return False
    digest = db.value("SELECT digest FROM receipts WHERE run = ? AND key = ?", (run, letter.key))
    if digest is not None and digest != letter.digest:
        raise Conflict(f"the key {letter.key!r} was already used for something else; use a new key")
    return digest is not None


def check_open(db: Database, run: int, letter: Letter) -> None:
    sql = "SELECT id, state, version, plan FROM runs WHERE key = ?"
    run_id, state, version, plan = db.row(sql, (run,))
    if state in FINISHED:
        raise RunFinished(f"Run {run_id!r} has finished ({state}), so it takes nothing more")
    if letter.plan not in (None, plan) and not mail.is_taken(db, plan, letter.event):
        raise PlanChanged(f"Run {run_id!r} has just moved to another Plan; try again")
    if letter.version not in (None, version):
        raise StalePrecondition(
            f"Run {run_id!r} has changed since it was read; look at it again", str(version)
        )


def post(db: Database, run: int, letter: Letter) -> bool:
    """False if the letter's key was accepted before."""
    if accepted := accept(db, run, letter):
        append_to_inbox(db, run, letter.event)
    return accepted


def accept(db: Database, run: int, letter: Letter) -> bool:
    """Check a letter and keep its receipt, without delivering it."""
    if is_repeat(db, run, letter):
        return False
    check_open(db, run, letter)
    if letter.key is not None:
        db.execute(
            "INSERT INTO receipts (run, key, digest) VALUES (?, ?, ?)",
            (run, letter.key, letter.digest),
        )
    return True


def append_to_inbox(db: Database, run: int, event: events.Event) -> None:
    """The event is stamped here, under the lock, so that its time orders it against deadlines."""
    wakes = "('waiting', 'suspended')" if isinstance(event, events.Command) else "('waiting')"
    seq = db.value(
        "UPDATE runs SET mail = mail + 1, version = version + 1, lane = '',"
        " wake_at = CASE WHEN wake_at < ?1 THEN wake_at ELSE ?1 END,"
        f" state = CASE WHEN state IN {wakes} THEN 'running' ELSE state END"
        " WHERE key = ?2 RETURNING mail",
        (db.now, run),
    )
    data = events.encode_events([msgspec.structs.replace(event, at=db.now)])
    db.execute("INSERT INTO inbox (run, seq, data) VALUES (?, ?, ?)", (run, seq, data))


def unread(db: Database, run: int, seen: int = 0) -> list[tuple[int, events.Event]]:
    sql = "SELECT seq, data FROM inbox WHERE run = ? AND seq > ? ORDER BY seq"
    return [(seq, events.decode_events(data)[0]) for seq, data in db.rows(sql, (run, seen))]


def letters_received(db: Database, run: int) -> int:
    return int(db.value("SELECT mail FROM runs WHERE key = ?", (run,)))


def watch(db: Database, child: Row, watcher: int, handle: int) -> None:
    """Tell `watcher` when `child` ends."""
    sql = "INSERT INTO watchers (run, watcher, handle) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    db.execute(sql, (child.key, watcher, handle))
    if child.state in FINISHED:
        tell_watchers(db, [child.key])


def tell_watchers(db: Database, finished: Sequence[int]) -> bool:
    condition, args = among(finished)
    sql = (
        f"DELETE FROM watchers WHERE {condition.replace('key', 'run', 1)} RETURNING run, watcher,"
        " handle"
    )
    watchers = db.rows(sql, args)
    for run, watcher, handle in watchers:
        child = by_key(db, run)
        if db.value("SELECT state FROM runs WHERE key = ?", (watcher,)) not in FINISHED:
            end = child.standing
            append_to_inbox(
                db,
                watcher,
                events.ChildEnded(0, handle, child.id, end.state, end.reason, end.value),
            )
    return bool(watchers)


def history(db: Database, run: int, after: int = 0, rows: int = 2**62) -> list[tuple[int, bytes]]:
    return db.rows(
        "SELECT seq, data FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?",
        (run, after, rows),
    )


def decoded(rows: list[tuple[int, bytes]], after: int = 0) -> list[events.Event]:
    """The events in the rows of a `history`. Raises `Damaged` unless those are whole."""
    found: list[events.Event] = []
    for expected, (seq, data) in enumerate(rows, after + 1):
        if seq != expected:
            raise Damaged(f"its commit number {expected} is missing")
        try:
            found += events.decode_events(data)
        except msgspec.DecodeError:
            raise Damaged(f"its commit number {seq} cannot be read") from None
    if not found and not after:
        raise Damaged("its events are missing")
    return found


class Continuation(NamedTuple):
    checkpoint: bytes | None
    tail: list[events.Event]
    tail_bytes: int
    seq: int


def checkpoint(db: Database, run: int) -> tuple[int, bytes | None]:
    """With the number of the last commit that it covers."""
    return db.row("SELECT seq, data FROM checkpoints WHERE run = ?", (run,)) or (0, None)


def continuation(db: Database, run: int) -> Continuation:
    seq, state = checkpoint(db, run)
    rows = history(db, run, seq)
    tail = decoded(rows, seq)
    return Continuation(
        state, tail, sum(len(data) for _, data in rows), rows[-1][0] if rows else seq
    )


class OutputRow(NamedTuple):
    key: int
    at: int
    kind: str
    name: str
    value: bytes


_OUTPUT = "SELECT key, at, kind, name, value FROM outputs"


def outputs(db: Database, run: int, after: int, limit: int) -> list[OutputRow]:
    sql = f"{_OUTPUT} WHERE run = ? AND key > ? ORDER BY key LIMIT ?"
    return [OutputRow(*found) for found in db.rows(sql, (run, after, limit))]


def outputs_of_kind(db: Database, run: int, kind: str) -> list[OutputRow]:
    return [
        OutputRow(*found) for found in db.rows(f"{_OUTPUT} WHERE run = ? AND kind = ?", (run, kind))
    ]


def latest_output(db: Database, run: int, kind: str, name: str) -> OutputRow | None:
    found = db.row(
        f"{_OUTPUT} WHERE run = ? AND kind = ? AND name = ? ORDER BY key DESC LIMIT 1",
        (run, kind, name),
    )
    return OutputRow(*found) if found else None
