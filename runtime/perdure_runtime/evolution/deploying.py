"""Moving a flow's head. Each function runs inside the caller's transaction."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from perdure_core.errors import Conflict, UsageError
from perdure_core.ir.plan import Plan
from perdure_runtime.builds import FUNCTIONS, StepCode
from perdure_runtime.store import heads, plans, rollouts
from perdure_runtime.store.heads import Head, Release
from perdure_runtime.store.sqlite import Database


class Code(NamedTuple):
    """What serves a Plan's steps. See `Release`."""

    build: str
    pinned: bool
    steps: dict[str, StepCode]


def move_head(
    db: Database, plan: Plan, actor: str, cause: str, verdict: str | None, code: Code | None = None
) -> Release:
    """Send the flow's new Runs to `plan`, and record that in its lineage.

    Without `code`, the workers' code is taken to be unchanged. During a rollout this raises
    `Conflict` before it writes.
    """
    head = heads.find(db, plan.entry)
    check_no_rollout(plan.entry, head)
    if code is None and head is not None:
        code = Code(head.release.build, head.release.pinned, head.release.steps)
    release = Release(plans.save(db, plan), plan.id, *code or ())
    if head is None or not head.deployed or head.release != release:
        heads.move(db, plan.entry, release, actor, cause, verdict)
    return release


def check_no_rollout(flow: str, head: Head | None) -> None:
    if head is not None and head.rollout is not None:
        raise Conflict(
            f"a rollout of {flow} is under way; end it with `perdure rollout promote {flow}` or"
            f" `perdure rollout rollback {flow}`"
        )


def check_unmoved(db: Database, flow: str, seen: Head | None) -> None:
    """An approval is of one diff, so it does not carry over to another head."""
    if heads.find(db, flow) != seen:
        raise Conflict(f"the head of {flow} moved while this was being compared; try again")


def existing_head(db: Database, flow: str) -> Head:
    head = heads.find(db, flow)
    if head is None:
        known = ", ".join(heads.names(db))
        fix = f"it has {known}" if known else "deploy it, or start a worker for it"
        raise UsageError(f"{db.label} has no flow {flow!r}; {fix}")
    return head


def unpin(db: Database, flow: str, actor: str) -> int:
    """Let any worker take the flow's Runs, new and unfinished. Returns how many were pinned."""
    head = existing_head(db, flow)
    check_no_rollout(flow, head)
    if head.release.pinned:
        free = msgspec.structs.replace(head.release, pinned=False)
        heads.move(db, flow, free, actor, "unpin", "identical")
    return heads.unpin_runs(db, flow)


def failed_candidates(db: Database, flow: str) -> list[Release]:
    ended = rollouts.of_flow(db, flow)
    return [each.terms.candidate for each in ended if each.state == "rolled_back"]


class StepChange(NamedTuple):
    step: str
    #: One of the step's functions or settings.
    part: str
    message: str


def step_changes(old: Mapping[str, StepCode], new: Mapping[str, StepCode]) -> list[StepChange]:
    """For the steps that both have."""
    found = []
    for step in sorted(old.keys() & new.keys()):
        for part in sorted(old[step].keys() | new[step].keys()):
            was, now = old[step].get(part, "unset"), new[step].get(part, "unset")
            if was != now:
                what = "changed" if part in FUNCTIONS else f"was {was}, is now {now}"
                found.append(StepChange(step, part, f"the {part} of {step} {what}"))
    return found
