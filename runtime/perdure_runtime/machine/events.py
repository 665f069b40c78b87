"""What happens to a Run. Events are the truth; a checkpoint only saves applying them.

Each is stored as a MessagePack array: its tag, then its fields in order. So fields are only ever
added at the end, with a default. Times are microseconds since 1970; values are codec bytes.
"""

from __future__ import annotations

from typing import Literal

import msgspec


class Event(msgspec.Struct, array_like=True, frozen=True, gc=False):
    at: int


class Started(Event, tag=1, frozen=True):
    run_id: str
    flow: str
    args: bytes
    seed: bytes
    actor: str


class Claimed(Event, tag=2, frozen=True):
    """A worker took the Run. Its `build` did every step until the next claim."""

    build: str
    #: The worker before it died or lost its lease.
    after_loss: bool
    #: The worker before it was stopped while it still had steps under way.
    after_stop: bool = False


class StepEvent(Event, frozen=True):
    operation: int
    step: str
    #: Of the step's name and arguments, to notice a replay that went another way.
    digest: int


class Sent(StepEvent, tag=3, frozen=True):
    """The intent: on disk before the effect is dispatched."""

    revision: str | None


class Done(StepEvent, tag=4, frozen=True):
    value: bytes


class Failed(StepEvent, tag=5, frozen=True):
    """An attempt or a reconcile gave no result, and what the worker's policy made of that."""

    #: `failed` leaves earlier doubt standing, `not_applied` clears it, `unknown` raises it.
    outcome: Literal["rejected", "failed", "unknown", "not_applied", "unanswered"]
    then: Literal["raise", "retry", "ask", "give_up", "suspend"]
    delay: float
    spent: bool
    text: str
    error: bytes


class Deferred(StepEvent, tag=6, frozen=True):
    """Not yet: an earlier request may still be on its way."""

    delay: float


class TimerFired(Event, tag=7, frozen=True):
    timer: int


class Message(Event, tag=8, frozen=True):
    kind: Literal["signal", "request"]
    name: str
    value: bytes
    key: str
    actor: str


class ChildEnded(Event, tag=9, frozen=True):
    operation: int
    run_id: str
    state: str
    reason: str
    value: bytes


class Faulted(Event, tag=10, frozen=True):
    """Running the flow on the event before this one hit an accident, so it was not run."""

    reason: str
    place: int
    error: bytes


class LateAnswer(Event, tag=11, frozen=True):
    """From an attempt that had timed out, or whose worker had lost the Run, when it ended."""

    operation: int
    step: str
    #: Which of the operation's sends answers.
    send: int
    outcome: Literal["applied", "failed", "rejected"]
    value: bytes
    text: str = ""
    error: bytes = b""


class Command(Event, frozen=True):
    """An operator's decision."""

    actor: str


class Cancel(Command, tag=12, frozen=True):
    reason: str
    compensate: bool


class Resume(Command, tag=13, frozen=True):
    pass


class Compensate(Command, tag=14, frozen=True):
    pass


class Resolve(Command, tag=15, frozen=True):
    operation: int
    applied: bool
    value: bytes


class Release(Command, tag=16, frozen=True):
    operations: list[int]


class Forked(Event, tag=17, frozen=True):
    """The events before this one are a copy of another Run's. From here on it is a new Run."""

    actor: str
    run_id: str
    seed: bytes
    source: str
    #: The mutating steps that may go ahead without being released.
    consent: list[str]


class Migrated(Event, tag=30, frozen=True):
    """The receipt of a move to another Plan. The Run goes on from `state`, a checkpoint."""

    actor: str
    from_plan_id: str
    plan_id: str
    state: bytes
    #: The new Plan's steps that lie behind the Run, and the variables that a user supplied.
    passed: list[str]
    supplied: list[str]


_ANY_EVENT = (
    Started | Claimed | Sent | Done | Failed | Deferred | TimerFired | Message | ChildEnded
    | Faulted | LateAnswer | Cancel | Resume | Compensate | Resolve | Release | Forked | Migrated
)  # fmt: skip

encode_events = msgspec.msgpack.Encoder().encode
_decoder = msgspec.msgpack.Decoder(list[_ANY_EVENT])


def decode_events(data: bytes) -> list[Event]:
    return _decoder.decode(data)  # type: ignore[return-value]
