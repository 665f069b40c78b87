"""What can go wrong, and the choice of where it does."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from random import Random
from typing import NamedTuple

KINDS = {
    # At a call of a step, a reconcile or an undo
    "error": "the call fails, and nothing happens",
    "outage": "every attempt fails, until an operator steps in",
    "rejected": "the answer is a rejection",
    "lost_request": "the request never arrives",
    "lost_reply": "the request acts, and its reply is lost",
    "delayed_request": "the caller gives up, and the request arrives later",
    "duplicate": "it arrives twice",
    "slow": "the reply is overtaken by everything else",
    "crash": "the worker dies while the request is on its way",
    # At a commit
    "crash_before": "the worker dies just before the commit",
    "crash_after": "the worker dies just after the commit",
    "failed_commit": "the commit fails",
    "unconfirmed_commit": "the commit succeeds, and is reported as failed",
    "slow_commit": "the commit waits for the store's lock",
    # At either
    "stall": "the worker freezes, and keeps its lease",
    "expired_lease": "the worker freezes until it has lost its lease",
    "shutdown": "the worker is told to stop, and drains",
    "cancel": "an operator cancels the Run",
    # People
    "no_message": "the message is never sent",
    "late_message": "the message is sent just as its wait ends",
    "give_up": "the operator compensates the suspended Run",
}
ANYWHERE = ("stall", "expired_lease", "shutdown", "cancel")

#: Each seed takes one of these as the chance of a fault at each place.
_CHANCES = (0.02, 0.05, 0.1, 0.15, 0.3)
_MOST_FAULTS = 8


class Fault(NamedTuple):
    """A fault, at the `nth` time that the scenario comes to the place `at`."""

    kind: str
    at: str
    nth: int = 1

    def __repr__(self) -> str:
        return f"Fault({self.kind!r}, {self.at!r}{f', {self.nth}' if self.nth > 1 else ''})"

    def __str__(self) -> str:
        return f"{self.kind} at {self.at}{f' #{self.nth}' * (self.nth > 1)}: {KINDS[self.kind]}"


class Faults:
    """Injects exactly the faults that it is given."""

    def __init__(self, planned: Iterable[Fault] = ()) -> None:
        self.injected: list[Fault] = []
        self._planned = {fault[1:]: fault.kind for fault in planned}
        self._visits: dict[str, int] = {}

    def at(self, place: str, possible: tuple[str, ...], odds: float = 1) -> str | None:
        """The kind of fault to inject here, if any. `odds` favours a place that is seldom met."""
        nth = self._visits[place] = self._visits.get(place, 0) + 1
        kind = self._choose(place, nth, possible, odds)
        if kind is None or kind not in possible:
            return None
        self.injected.append(Fault(kind, place, nth))
        return kind

    def _choose(self, place: str, nth: int, possible: tuple[str, ...], odds: float) -> str | None:
        return self._planned.get((place, nth))


class RandomFaults(Faults):
    def __init__(self, seed: int, kinds: Collection[str], runs: int) -> None:
        super().__init__()
        self._random = Random(f"faults {seed}")
        self._chance = self._random.choice(_CHANCES)
        self._kinds = kinds
        self._most = _MOST_FAULTS * runs

    def _choose(self, place: str, nth: int, possible: tuple[str, ...], odds: float) -> str | None:
        if self._random.random() >= self._chance * odds or len(self.injected) >= self._most:
            return None
        allowed = [kind for kind in possible if kind in self._kinds]
        return self._random.choice(allowed) if allowed else None
