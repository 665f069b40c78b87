"""What clients are told about a Run."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

State = Literal[
    "running", "waiting", "suspended", "compensating", "completed", "failed", "cancelled"
]


@dataclass(frozen=True)
class Wait:
    #: `signal`, `request`, `release`, `child`, `worker`, `condition` or `timer`.
    kind: str
    name: str
    until: datetime | None


@dataclass(frozen=True)
class Status:
    run_id: str
    flow: str
    plan_id: str
    state: State
    #: What it waits for, or why it stopped and what would mend it.
    reason: str | None
    file: str | None
    line: int | None
    waiting_for: tuple[Wait, ...]
    created_at: datetime
    updated_at: datetime
    #: Pass it as `precondition=` to act only if the Run has not changed since.
    token: str

    @property
    def id(self) -> str:
        return self.run_id


@dataclass(frozen=True)
class PendingStep:
    """An occurrence of a step that has not settled."""

    number: int
    step: str
    role: str
    phase: str
    attempts: int
    key: str
    since: datetime
    unknown: bool
    problem: str | None
    file: str | None
    line: int | None
    progress: Any = None
    heartbeat_at: datetime | None = None


@dataclass(frozen=True)
class HistoryEntry:
    seq: int
    at: datetime
    kind: str
    step: str | None = None
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Output:
    """A value that the flow published, or a chunk that a step emitted."""

    name: str
    value: Any
    kind: str
    #: Pass it as `after=` to go on from here.
    cursor: int


@dataclass(frozen=True)
class Replay:
    """How well a Run can be rebuilt from what is stored."""

    run_id: str
    #: `exact`: its events give the stored state. `projection-only`: that state can be read, but
    #: its events do not prove it. `unavailable`: it cannot be rebuilt at all.
    fidelity: Literal["exact", "projection-only", "unavailable"]
    reason: str | None
    state: str | None = None
    events: int = 0
    steps: int = 0
    #: Of the state that was reached. The same events give the same digest.
    digest: str | None = None
