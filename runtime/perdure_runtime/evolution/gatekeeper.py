"""Every worker counts the outcomes in the rollouts under way, and acts on their gates."""

from __future__ import annotations

import asyncio
import logging
import math
import numbers
import operator
import time
from decimal import Decimal

from perdure_core.errors import PerdureError
from perdure_runtime.catalog import Catalog
from perdure_runtime.evolution import canary
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.store import rollouts, runs
from perdure_runtime.store.rollouts import Gates, Metric, Outcome, Rollout
from perdure_runtime.store.sqlite import Database
from perdure_runtime.store.store import Store

_log = logging.getLogger("perdure")
_INTERVAL = 0.1
_BATCH = 2000
_HOLDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Gatekeeper:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self._store, self._catalog = store, catalog
        self._next_look = 0.0
        self._looking: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._store.listen(self._on_pulse)

    async def stop(self) -> None:
        """After one last look, since this worker's last Runs may have settled the matter."""
        self._next_look = math.inf
        if self._looking is not None:
            await self._looking
        await self._look_or_warn()

    def _on_pulse(self, changed: bool) -> None:
        if time.monotonic() >= self._next_look and (not self._looking or self._looking.done()):
            self._next_look = time.monotonic() + _INTERVAL
            if self._store.read_now(rollouts.under_way):
                self._looking = asyncio.create_task(self._look_or_warn())

    async def _look_or_warn(self) -> None:
        try:
            await self.look()
        except PerdureError as error:
            _log.warning("the gates of a rollout cannot be read: %s", error)

    async def look(self, flow: str | None = None, may_advance: bool = True) -> None:
        for rollout in await self._store.read(rollouts.under_way):
            while flow in (None, rollout.flow) and not await self._catch_up(rollout, may_advance):
                pass

    async def _catch_up(self, rollout: Rollout, may_advance: bool) -> bool:
        """The gates are read only once no arm has a backlog, which would skew the comparison."""

        def survey(db: Database) -> tuple[dict[int, list[Outcome]], bool]:
            arms = rollouts.arms(db, rollout)
            found = {arm.key: rollouts.outcomes_to_tally(db, arm.key, _BATCH) for arm in arms}
            return found, canary.is_actionable(rollout, canary.judgement_of(db, rollout))

        outcomes, is_actionable = await self._store.read(survey)
        is_all = all(len(each) < _BATCH for each in outcomes.values())
        news = {
            arm: {each.run: self._counters(each, rollout.terms.gates) for each in found}
            for arm, found in outcomes.items()
            if found
        }

        def record(db: Database) -> Rollout | None:
            for arm, counters in news.items():
                rollouts.add_to_tally(db, arm, counters)
            return canary.follow_gates(db, rollout.key, may_advance) if is_all else None

        if news or is_actionable:
            decided = await self._store.write(record)
            if decided is not None:
                level = logging.WARNING if decided.state == "rolled_back" else logging.INFO
                state = decided.state.replace("_", " ")
                what = f"at {decided.percent:g}%" if state == "canary" else state
                _log.log(level, "the rollout of %s is %s", decided.flow, what)
        return is_all

    def _counters(self, outcome: Outcome, gates: Gates) -> list[str]:
        counters = [outcome.state]
        if outcome.state == "completed":
            if gates.slow is not None and outcome.microseconds > gates.slow * SECOND:
                counters.append("slow")
            if gates.metric is not None:
                value = self._measure(outcome, gates.metric)
                if not math.isfinite(value):
                    counters.append("unmeasured")
                elif not _HOLDS[gates.metric.operator](value, gates.metric.bound):
                    counters.append("off_target")
        return counters

    def _measure(self, outcome: Outcome, metric: Metric) -> float:
        """NaN if the Run published no number under that name."""
        output = self._store.read_now(
            lambda db: runs.latest_output(db, outcome.run, "value", metric.name)
        )
        try:
            plan = self._catalog.open(self._store, outcome.plan)
            value = output and plan.codec.decode(output.value)
            return float(value) if isinstance(value, numbers.Real | Decimal) else math.nan
        except (PerdureError, ValueError, OverflowError):
            return math.nan
