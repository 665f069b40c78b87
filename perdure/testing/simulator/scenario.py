"""One seed, played to its end."""

from __future__ import annotations

import random
from collections import Counter
from typing import Any

from perdure.testing.simulator.checks import Change, Checks
from perdure.testing.simulator.cluster import Cluster, Disk, Node
from perdure.testing.simulator.faults import Faults
from perdure.testing.simulator.loop import EPOCH, Process, Scheduler, Violation
from perdure.testing.simulator.people import People, SimulatedClient
from perdure.testing.simulator.records import Outcome
from perdure.testing.simulator.setup import Setup, drawn
from perdure.testing.simulator.world import World
from perdure_core.contracts.contract import Contract
from perdure_core.errors import UsageError, describe
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.machine.standing import FINISHED
from perdure_runtime.store import runs

#: After it is cancelled for its length, a Run may make this many times `max_commits` in all.
_GRACE = 4
_TRACE_WIDTH = 160


class Scenario:
    violation: Violation | None = None
    _computed = 0.0

    def __init__(
        self, setup: Setup, disk: Disk, client: SimulatedClient, seed: int, faults: Faults
    ) -> None:
        self.setup, self.disk, self.seed, self.faults = setup, disk, seed, faults
        # Two streams, so that taking a fault away changes as few values as it can.
        self.choices, self.timing = random.Random(f"values {seed}"), random.Random(seed)
        random.seed(f"user {seed}")
        self.scheduler = Scheduler()
        self.outside = Process(self.scheduler, "the simulator")
        disk.reset(self.scheduler.clock)
        self.checks = Checks(self)
        self.world = World(self)
        self.people = People(self, client)
        self.inputs = {f"run-{n + 1}": self._input() for n in range(setup.options.together)}
        #: By the key of each family's first Run.
        self.commits: Counter[int] = Counter()
        self.cut_short: set[int] = set()
        self.cluster = Cluster(self)

    def _input(self) -> dict[str, Any]:
        given = drawn(self.setup.options.input, "input=")
        if not hasattr(given, "keys"):
            raise UsageError("the input must be an object keyed by the flow's parameter names")
        contract, fix = self.setup.flow.input, "give it with --input or input="
        return self.setup.values.fitting(contract, self.choices, fix, dict(given))  # type: ignore[no-any-return]

    def play(self) -> None:
        self.outside.call_later(0.001, self.people.start, self.inputs)
        try:
            self.scheduler.run()
            self.checks.ended()
            self.scheduler.run()  # which raises what that found
            for outcome in self.outcomes() if self.setup.invariants else ():
                self._check_invariants(outcome)
        except Violation as violation:
            self.violation = violation
        finally:
            self.scheduler.close()

    # For the parts

    def latency(self) -> float:
        return 0.001 + self.timing.random() * 0.05

    def stopwatch(self) -> float:
        """Now and then the flow's code seems slow, so that checkpoints fall in all places."""
        self._computed += 0.01 * (self.timing.random() < 0.05)
        return self._computed

    def made_up(self, contract: Contract, fix: str) -> Any:
        return self.setup.values.fitting(contract, self.choices, fix)

    def fault_at(self, place: str, possible: tuple[str, ...], odds: float = 1) -> str | None:
        kind = self.faults.at(place, possible, odds)
        if kind is not None:
            self.scheduler.note("FAULT {}", self.faults.injected[-1])
        return kind

    def strike(self, fault: str, node: Node, run_id: str) -> None:
        """The faults that befall a worker or a Run, and not the call or commit itself."""
        if fault in ("crash", "crash_after"):
            node.crash()
        elif fault in ("stall", "expired_lease"):
            node.stall(expires=fault == "expired_lease")
        elif fault == "shutdown":
            node.shut_down()
        elif fault == "cancel":
            self.people.cancel(run_id, "a simulated cancel")

    def committed(self, change: Change, by: Node | None) -> None:
        for row, seq, new in change.runs:
            self.checks.committed(row, seq, new, by)
            self.people.notice(row)
            if new:
                self.scheduler.calls_since_commit = 0
                self._count(row)
                if row.state in FINISHED:
                    self.scheduler.note("{} ends as {}", row.id, row.state)
        for run in self.checks.followed.values():
            if run.row.wake_at is not None:
                self.cluster.wake_at(run.row.wake_at)

    def _count(self, row: runs.Row) -> None:
        """A flow may be endless on purpose, so reaching the limit is no violation."""
        family, limit = row.root or row.key, self.setup.options.max_commits
        self.commits[family] += 1
        if self.commits[family] > _GRACE * limit:
            self.scheduler.violated("stuck", f"{row.id} goes on and on, though it was cancelled")
        elif self.commits[family] >= limit and row.key not in self.cut_short:
            self.cut_short.add(row.key)
            self.people.cancel(row.id, f"it reached the simulator's limit of {limit} commits")

    # Afterwards

    def outcomes(self) -> list[Outcome]:
        found, by_id = [], self.checks.by_id
        for run_id, given in self.inputs.items():
            row = by_id[run_id].row
            end, is_completed = row.standing, row.state == "completed"
            result = self.setup.plan.codec.decode(end.value) if is_completed else None
            effects = [
                each
                for each in self.world.ledger.values()
                if each.run_id == run_id or by_id[each.run_id].row.root == row.key
            ]
            found.append(
                Outcome(run_id, row.state, end.reason, given, result, effects, self.world.resources)
            )
        return found

    def _check_invariants(self, outcome: Outcome) -> None:
        for invariant in self.setup.invariants:
            name = getattr(invariant, "__name__", "invariant")
            try:
                holds, why = invariant(outcome) is not False, "it returned False"
            except Exception as error:
                holds, why = False, describe(error)
            if not holds:
                raise Violation(name, f"{outcome.run_id} ended as {outcome.state}, and {why}")

    def trace(self) -> list[str]:
        lines = [
            f"{(when - EPOCH) / SECOND:11.3f}s  {template.format(*args)}"
            for when, template, args in self.scheduler.trace
        ]
        return [line[:_TRACE_WIDTH] + "..." * (len(line) > _TRACE_WIDTH) for line in lines]
