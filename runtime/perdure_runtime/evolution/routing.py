"""Where a flow's new Runs go."""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from perdure_runtime.store import heads, rollouts
from perdure_runtime.store.heads import Release
from perdure_runtime.store.sqlite import Database


class Destination(NamedTuple):
    release: Release
    arm: int | None = None


class Route(NamedTuple):
    """A client keeps one for each flow, and checks its revision as it creates a Run."""

    revision: int = 0
    #: None while the code in hand decides.
    head: Destination | None = None
    candidate: Destination | None = None
    percent: float = 0
    rollout: int = 0

    @property
    def releases(self) -> list[Release]:
        return [each.release for each in (self.head, self.candidate) if each]

    def choose(self, run_id: str) -> Destination | None:
        is_chosen = self.candidate and draw(self.rollout, run_id) < self.percent
        return self.candidate if is_chosen else self.head


def draw(rollout: int, run_id: str) -> float:
    """From 0 to 100. An id that meets the candidate at one stage would at every later one."""
    digest = hashlib.sha256(f"perdure.arm/1\x00{rollout}\x00{run_id}".encode()).digest()
    return int.from_bytes(digest[:6]) * 100 / 2**48


def route_of(db: Database, flow: str) -> Route:
    head = heads.find(db, flow)
    if head is None or not head.deployed:
        return Route()
    if head.rollout is None:
        return Route(head.revision, Destination(head.release))
    rollout = rollouts.by_key(db, head.rollout)
    baseline, candidate = rollouts.arms(db, rollout)[-2:]
    return Route(
        head.revision,
        Destination(rollout.terms.baseline, baseline.key),
        Destination(rollout.terms.candidate, candidate.key),
        rollout.percent,
        rollout.key,
    )
