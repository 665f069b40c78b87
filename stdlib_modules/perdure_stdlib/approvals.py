"""Approval by people: a quorum, with reminders and escalation."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from perdure import flow, wait


@dataclass(frozen=True)
class Vote:
    by: str
    approve: bool
    comment: str = ""


@dataclass(frozen=True)
class Notice:
    to: str
    kind: Literal["request", "reminder", "escalation"]
    deadline: datetime


@dataclass(frozen=True)
class Decision:
    outcome: Literal["approved", "rejected", "expired"]
    votes: list[Vote]

    def __bool__(self) -> bool:
        return self.outcome == "approved"


@flow(name="std.approval")
async def approval(
    approvers: Sequence[str],
    notify: Callable[[Notice], Awaitable[object]],
    *,
    within: timedelta,
    quorum: int = 1,
    remind_every: timedelta | None = None,
    escalate_to: Sequence[str] = (),
    escalate_after: timedelta | None = None,
    signal: str = "vote",
) -> Decision:
    """Ask `approvers`, and count the `Vote`s that arrive as `signal`.

    Each person's first vote stands, and a vote from anyone who was not asked is dropped. It is
    rejected as soon as those who were asked can no longer make the quorum.
    """
    asked = list(dict.fromkeys(approvers))
    if isinstance(approvers, str) or isinstance(escalate_to, str):
        raise TypeError("approvers and escalate_to are lists of names, not one name")
    if not 1 <= quorum <= len(asked):
        raise ValueError(f"a quorum of {quorum} needs that many approvers, not {len(asked)}")
    if bool(escalate_to) != (escalate_after is not None):
        raise ValueError("give escalate_to and escalate_after together")
    if remind_every is not None and remind_every <= timedelta(0):
        raise ValueError("remind_every must be above zero")

    began = datetime.now(UTC)
    deadline = began + within
    remind_at = deadline if remind_every is None else began + remind_every
    escalate_at = deadline if escalate_after is None else began + escalate_after
    votes: dict[str, Vote] = {}
    for person in asked:
        await notify(Notice(person, "request", deadline))

    while True:
        try:
            pause = min(deadline, remind_at, escalate_at) - datetime.now(UTC)
            vote = await wait.signal(signal, Vote, within=pause)
        except TimeoutError:
            now = datetime.now(UTC)
            if now >= deadline:
                return Decision("expired", list(votes.values()))
            if remind_every is not None and now >= remind_at:
                remind_at = now + remind_every
                for person in [each for each in asked if each not in votes]:
                    await notify(Notice(person, "reminder", deadline))
            if now >= escalate_at:
                escalate_at = deadline
                for person in [each for each in dict.fromkeys(escalate_to) if each not in asked]:
                    asked.append(person)
                    await notify(Notice(person, "escalation", deadline))
            continue
        if vote.by in asked:
            votes.setdefault(vote.by, vote)
        in_favour = sum(each.approve for each in votes.values())
        if in_favour >= quorum:
            return Decision("approved", list(votes.values()))
        if in_favour + len(asked) - len(votes) < quorum:
            return Decision("rejected", list(votes.values()))
