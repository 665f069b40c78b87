"""Rollouts, the counts of their arms, and the receipts of their decisions."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import msgspec

from perdure_runtime.store.heads import Release
from perdure_runtime.store.sqlite import Database

State = Literal["canary", "promoted", "rolled_back"]
SIDES = ("baseline", "candidate")


class Metric(msgspec.Struct, frozen=True):
    """A number that the flow publishes, and the bound that a good Run keeps."""

    name: str
    operator: Literal["<", "<=", ">", ">="]
    bound: float

    def __str__(self) -> str:
        return f"{self.name}{self.operator}{self.bound:g}"


class Gates(msgspec.Struct, frozen=True):
    #: By how many percentage points the candidate may be worse, and still be promoted.
    tolerance: float = 5.0
    #: At each stage, completed Runs of the candidate, and seconds.
    min_runs: int = 100
    min_time: float = 0.0
    #: A Run that takes more seconds than this is slow.
    slow: float | None = None
    metric: Metric | None = None
    manual: bool = False


class Terms(msgspec.Struct, frozen=True):
    baseline: Release
    candidate: Release
    #: The candidate's percentage of new Runs at each stage before the last, which is 100.
    stages: tuple[float, ...]
    gates: Gates
    verdict: str


class Rollout(NamedTuple):
    key: int
    flow: str
    state: State
    stage: int
    stage_began_at: int
    paused: bool
    terms: Terms

    @property
    def percent(self) -> float:
        if self.state == "canary":
            return self.terms.stages[self.stage]
        return 100 if self.state == "promoted" else 0


class Tally(msgspec.Struct):
    """A Run counts once, by its first outcome. The last three count among the completed."""

    started: int = 0
    completed: int = 0
    failed: int = 0
    suspended: int = 0
    cancelled: int = 0
    slow: int = 0
    off_target: int = 0
    unmeasured: int = 0

    @property
    def judged(self) -> int:
        return self.completed + self.failed + self.suspended

    @property
    def unfinished(self) -> int:
        return self.started - self.judged - self.cancelled


class Arm(NamedTuple):
    key: int
    stage: int
    side: str
    tally: Tally


class Receipt(msgspec.Struct, frozen=True):
    at: int
    actor: str
    #: `start`, `advance`, `pause`, `resume`, `promote` or `rollback`.
    action: str
    percent: float
    reason: str
    evidence: dict[str, Any]


_ROLLOUT = "SELECT key, flow, state, stage, stage_began_at, paused, terms FROM rollouts"
_decode_terms = msgspec.json.Decoder(Terms).decode
_decode_tally = msgspec.json.Decoder(Tally).decode


def _select(db: Database, condition: str, *args: object) -> list[Rollout]:
    rows = db.rows(f"{_ROLLOUT} WHERE {condition}", args)
    return [Rollout._make([*row[:-2], bool(row[-2]), _decode_terms(row[-1])]) for row in rows]


def by_key(db: Database, key: int) -> Rollout:
    return _select(db, "key = ?", key)[0]


def of_flow(db: Database, flow: str, limit: int = 2**62) -> list[Rollout]:
    """Newest first."""
    return _select(db, "flow = ? ORDER BY key DESC LIMIT ?", flow, limit)


def under_way(db: Database) -> list[Rollout]:
    return _select(db, "key IN (SELECT rollout FROM flows)")


def create(db: Database, flow: str, terms: Terms) -> Rollout:
    key = db.value(
        "INSERT INTO rollouts (flow, state, stage, stage_began_at, paused, terms)"
        " VALUES (?, 'canary', 0, ?, 0, ?) RETURNING key",
        (flow, db.now, msgspec.json.encode(terms)),
    )
    db.many(
        "INSERT INTO arms (rollout, stage, side, started, tally) VALUES (?, ?, ?, 0, ?)",
        [(key, stage, side, b"{}") for stage in range(len(terms.stages)) for side in SIDES],
    )
    return by_key(db, key)


def update(db: Database, rollout: Rollout) -> None:
    db.execute(
        "UPDATE rollouts SET state = ?, stage = ?, stage_began_at = ?, paused = ? WHERE key = ?",
        (rollout.state, rollout.stage, rollout.stage_began_at, rollout.paused, rollout.key),
    )


def arms(db: Database, rollout: Rollout) -> list[Arm]:
    """Up to its present stage: for each, the baseline and then the candidate."""
    rows = db.rows(
        "SELECT key, stage, side, started, tally FROM arms WHERE rollout = ? AND stage <= ?"
        " ORDER BY stage, side",
        (rollout.key, rollout.stage),
    )
    return [
        Arm(key, stage, side, msgspec.structs.replace(_decode_tally(tally), started=started))
        for key, stage, side, started, tally in rows
    ]


def count_start(db: Database, arm: int) -> None:
    db.execute("UPDATE arms SET started = started + 1 WHERE key = ?", (arm,))


class Outcome(NamedTuple):
    run: int
    plan: int
    state: str
    microseconds: int


def outcomes_to_tally(db: Database, arm: int, limit: int) -> list[Outcome]:
    """An index holds just these, so the cost is that of the news."""
    rows = db.rows(
        "SELECT key, plan, state, updated_at - created_at FROM runs WHERE arm = ? AND tallied = 0"
        " AND state IN ('completed', 'failed', 'suspended', 'cancelled') LIMIT ?",
        (arm, limit),
    )
    return [Outcome(*row) for row in rows]


def add_to_tally(db: Database, arm: int, counters: dict[int, list[str]]) -> None:
    """Raise each Run's counters, unless another worker has counted that Run meanwhile."""
    tally = _decode_tally(db.value("SELECT tally FROM arms WHERE key = ?", (arm,)))
    sql = "UPDATE runs SET tallied = 1 WHERE key = ? AND tallied = 0 RETURNING key"
    for run, names in counters.items():
        for name in names if db.value(sql, (run,)) else ():
            setattr(tally, name, getattr(tally, name) + 1)
    db.execute("UPDATE arms SET tally = ? WHERE key = ?", (msgspec.json.encode(tally), arm))


def add_receipt(db: Database, rollout: int, receipt: Receipt) -> None:
    sql = "INSERT INTO decisions (rollout, receipt) VALUES (?, ?)"
    db.execute(sql, (rollout, msgspec.json.encode(receipt)))


def receipts(db: Database, rollout: int) -> list[Receipt]:
    rows = db.rows("SELECT receipt FROM decisions WHERE rollout = ? ORDER BY key", (rollout,))
    return [msgspec.json.decode(receipt, type=Receipt) for (receipt,) in rows]
