"""Tries seeds until one breaks an invariant, then finds the fewest faults that do."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import os
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from perdure.testing.simulator.cases import pytest_case
from perdure.testing.simulator.cluster import Disk
from perdure.testing.simulator.faults import KINDS, Fault, Faults, RandomFaults
from perdure.testing.simulator.people import SimulatedClient
from perdure.testing.simulator.records import Failure, Outcome, Report
from perdure.testing.simulator.scenario import Scenario
from perdure.testing.simulator.setup import Options, Setup
from perdure_core.errors import UsageError
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_core.steps import Step

Play = Callable[[int, Faults], Scenario]
#: Subsets are tried smallest first, so up to eight faults the result is a true minimum.
_SUBSETS = 256


class SimulationFailed(AssertionError):
    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class Simulation:
    """A flow, with what the user knows of its world. See `Options` for the keywords.

    The flow may be given as on the command line: `"shop.py:checkout"`.
    """

    def __init__(self, flow: Flow[..., Any] | Plan | str, **options: Any) -> None:
        known = [each.name for each in dataclasses.fields(Options)]
        if unknown := sorted(options.keys() - set(known)):
            raise UsageError(f"a Simulation has no {unknown[0]}=; it takes {', '.join(known)}")
        self.source, self.options = flow, options
        #: The globals of the module that made it, where a printed test may find it again.
        self.home = sys._getframe(1).f_globals
        if isinstance(flow, str) or isinstance(options.get("steps"), str):
            from perdure.targets import load_module, load_target, members

            flow = load_target(flow) if isinstance(flow, str) else flow
            if isinstance(options.get("steps"), str):
                options = options | {"steps": members(load_module(options["steps"]), Step)}
        self._setup = Setup(flow, Options(**options))

    @staticmethod
    def load(target: str) -> Simulation | None:
        """The Simulation that `file.py:name` or `package.module:name` names, if it names one."""
        from perdure.targets import load_module

        source, _, name = target.rpartition(":")
        if not name.isidentifier() or not source or source.endswith((".flow", ".json")):
            return None
        found = vars(load_module(source)).get(name)
        return found if isinstance(found, Simulation) else None

    def run(self, runs: int = 1000, seed: int = 0) -> Report:
        """Simulate this many Runs, with seeds from `seed` up. It stops at the first failure."""
        if type(runs) is not int or runs < 1 or type(seed) is not int or seed < 0:
            raise UsageError("runs must be a whole number above 0, and seed one of 0 or more")
        setup, began = self._setup, time.process_time()
        report, called = Report(setup.flow.name, seed), set[str]()
        with self._player() as play:
            while report.runs < runs and report.failure is None:
                scenario = play(seed, RandomFaults(seed, setup.kinds, setup.options.together))
                _add_to(report, scenario)
                called |= scenario.world.called
                if scenario.violation is not None:
                    report.failure = self._failure(_shrunk(scenario, play), scenario)
                seed += 1
        report.unreached = sorted(setup.plan.program.steps.keys() - called)
        report.cpu_seconds = time.process_time() - began
        return report

    def check(self, runs: int = 1000, seed: int = 0) -> Report:
        """`run`, for a test: a failure raises `SimulationFailed`."""
        __tracebackhide__ = True
        report = self.run(runs, seed)
        if report.failure is not None:
            raise SimulationFailed(report.failure)
        return report

    def replay(self, seed: int, faults: Iterable[Fault] = ()) -> list[Outcome]:
        """Play one seed with exactly these faults. A failure raises `SimulationFailed`."""
        __tracebackhide__ = True
        faults = list(faults)
        if not all(isinstance(fault, Fault) and fault.kind in KINDS for fault in faults):
            raise UsageError(f"each fault is Fault(kind, place), with one of {', '.join(KINDS)}")
        with self._player() as play:
            scenario = play(seed, Faults(faults))
        if scenario.violation is not None:
            failure = self._failure(scenario, scenario)
            raise SimulationFailed(failure) from scenario.violation.__cause__
        # No error, since mending a flow may do away with the place of a fault.
        if unmet := [fault for fault in faults if fault not in scenario.faults.injected]:
            warnings.warn(f"the Run never came to {unmet}, so that was not tested", stacklevel=2)
        return scenario.outcomes()

    @contextlib.contextmanager
    def _player(self) -> Iterator[Play]:
        """Thousands of Runs that fail on purpose would say too much, so they are silenced."""

        def play(seed: int, faults: Faults) -> Scenario:
            scenario = Scenario(self._setup, disk, client, seed, faults)
            scenario.play()
            return scenario

        disk, client = Disk(), SimulatedClient(self._setup)
        with contextlib.ExitStack() as restore:
            restore.callback(disk.db.close)
            restore.callback(random.setstate, random.getstate())
            restore.callback(logging.disable, logging.root.manager.disable)
            logging.disable()
            nowhere = restore.enter_context(open(os.devnull, "w", errors="replace"))
            restore.enter_context(contextlib.redirect_stdout(nowhere))
            yield play

    def _failure(self, scenario: Scenario, original: Scenario) -> Failure:
        violation, faults = scenario.violation, scenario.faults.injected
        assert violation is not None
        return Failure(
            scenario.seed,
            violation.invariant,
            str(violation),
            faults,
            len(original.faults.injected),
            scenario.trace(),
            pytest_case(self, self._setup.flow.name, scenario.seed, faults),
        )


def _add_to(report: Report, scenario: Scenario) -> None:
    firsts = [run.row for run in scenario.checks.followed.values() if run.row.root is None]
    report.runs += len(scenario.inputs)
    report.commits += scenario.commits.total()
    report.cut_short += sum(row.key in scenario.cut_short for row in firsts)
    report.states.update(row.state for row in firsts)
    report.faults.update(fault.kind for fault in scenario.faults.injected)


def _shrunk(failed: Scenario, play: Play) -> Scenario:
    def fewer(scenario: Scenario) -> Scenario | None:
        assert scenario.violation is not None
        faults = scenario.faults.injected
        subsets = (each for n in range(len(faults)) for each in itertools.combinations(faults, n))
        all_but_one = itertools.combinations(faults, max(len(faults) - 1, 0)) if faults else ()
        for subset in dict.fromkeys([*itertools.islice(subsets, _SUBSETS), *all_but_one]):
            for tried in dict.fromkeys([subset, _moved_up(subset)]):
                other = play(scenario.seed, Faults(tried))
                if other.violation and other.violation.invariant == scenario.violation.invariant:
                    return other
        return None

    while (smaller := fewer(failed)) is not None:
        failed = smaller
    return failed


def _moved_up(faults: tuple[Fault, ...]) -> tuple[Fault, ...]:
    """A fault at a step's third attempt may do as well at its first, without those before it."""
    places = [fault.at for fault in faults]
    return tuple(
        fault._replace(nth=places[: index + 1].count(fault.at))
        for index, fault in enumerate(faults)
    )
