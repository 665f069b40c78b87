"""What a simulation tells its user."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from perdure.testing.simulator.faults import Fault
from perdure_core.values.as_json import as_json

_TRACE_LINES = 60


@dataclass
class Applied:
    """An effect that changed the simulated world."""

    step: str
    run_id: str
    key: str
    arguments: dict[str, Any]
    result: Any
    undone: bool = False


@dataclass(frozen=True)
class Outcome:
    """How a simulated Run ended. Each of the user's invariants gets one."""

    run_id: str
    #: `completed`, `failed` or `cancelled`.
    state: str
    reason: str
    input: dict[str, Any]
    result: Any
    #: In the order in which they were applied, with those of its child Runs.
    effects: list[Applied]
    resources: Any

    def standing(self, step: Any) -> list[Applied]:
        """The effects of this step, or step name, that were applied and not undone."""
        name = getattr(step, "name", step)
        return [each for each in self.effects if each.step == name and not each.undone]


@dataclass(frozen=True)
class Failure:
    seed: int
    invariant: str
    message: str
    #: The fewest that still break the invariant.
    faults: list[Fault]
    faults_before_shrinking: int
    trace: list[str]
    #: The source of a pytest module that fails in the same way.
    test: str

    def __str__(self) -> str:
        count = f"{len(self.faults)} fault{'s' * (len(self.faults) != 1)}"
        if self.faults_before_shrinking > len(self.faults):
            count += f", shrunk from {self.faults_before_shrinking}"
        omitted = len(self.trace) - _TRACE_LINES
        return "\n".join(
            [
                f"FAILED ({self.invariant}): {self.message}",
                "",
                f"Seed {self.seed}, with {count}",
                *(f"  {fault}" for fault in self.faults),
                "",
                "What happened",
                *[f"  ({omitted} earlier lines are left out)"] * (omitted > 0),
                *(f"  {line}" for line in self.trace[-_TRACE_LINES:]),
                "",
                "As a pytest case",
                "",
                self.test.rstrip(),
            ]
        )


@dataclass
class Report:
    flow: str
    first_seed: int
    #: Without their children.
    runs: int = 0
    commits: int = 0
    #: Runs that the simulator cancelled, because they reached `max_commits`.
    cut_short: int = 0
    cpu_seconds: float = 0.0
    states: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    #: The Plan's steps that no Run called, so that nothing is known of them.
    unreached: list[str] = field(default_factory=list)
    failure: Failure | None = None

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.failure is None, **as_json(self)}

    def __str__(self) -> str:
        if self.failure is not None:
            return str(self.failure)
        states = ", ".join(f"{count:,} {state}" for state, count in self.states.most_common())
        lines = [
            f"{self.flow}: no violation in {self.runs:,} Runs ({states})",
            f"{self.faults.total():,} faults of {len(self.faults)} kinds, {self.commits:,} commits,"
            f" {self.cpu_seconds:.1f} s of CPU",
        ]
        if self.cut_short:
            lines.append(f"{self.cut_short:,} Runs reached the limit on commits and were cancelled")
        if self.unreached:
            lines.append(f"never called: {', '.join(self.unreached)}; give input or fakes that do")
        return "\n".join(lines)
