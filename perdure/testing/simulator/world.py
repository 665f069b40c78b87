"""The world beyond the steps: a faulty network, and a ledger of what really happened.

It takes an effect's declaration at its word. It ignores a repeat only if the effect is
`idempotent`, and a request never takes longer to arrive than the effect's `settle`.
"""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from perdure.testing.script import ReplyLost, Role
from perdure.testing.simulator.faults import ANYWHERE
from perdure.testing.simulator.records import Applied
from perdure.testing.simulator.setup import drawn
from perdure_core.context import StepContext, context, current_step
from perdure_core.errors import ContractError, NotApplied, Rejected, UsageError, describe
from perdure_runtime.catalog import AnyStep

if TYPE_CHECKING:
    from perdure.testing.simulator.cluster import Node
    from perdure.testing.simulator.scenario import Scenario

_ANY_CALL = ("error", "lost_request", "lost_reply", "slow", "crash", *ANYWHERE)
_REPEATABLE = (*_ANY_CALL, "outage", "duplicate")
_COMPONENT = (*_ANY_CALL, "outage", "rejected")
_EFFECT = (*_COMPONENT, "delayed_request", "delayed_request", "lost_reply", "crash")
#: An outage ends by itself after this many attempts, for a step that never gives up.
_LONGEST_OUTAGE = 20


@dataclass(slots=True)
class Request:
    step: AnyStep
    role: Role
    caller: StepContext
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    mutates: bool
    is_rejected: bool = False

    @property
    def label(self) -> str:
        return self.step.name if self.role == "call" else f"{self.role} of {self.step.name}"


class World:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._setup = scenario.setup
        self._scheduler = scenario.scheduler
        self.resources = drawn(self._setup.options.resources, "resources=")
        self.ledger: dict[str, Applied] = {}
        #: Requests on their way, by key.
        self.under_way: Counter[str] = Counter()
        #: How many more attempts fail, by key.
        self.outages: dict[str, int] = {}
        self.called: set[str] = set()
        self._rejections: dict[str, Exception] = {}

    # The network

    async def call(self, node: Node, step: AnyStep, role: Role, args: Any, kwargs: Any) -> Any:
        """What a worker calls in place of each step, reconcile and undo."""
        scenario, caller = self._scenario, context()
        is_outcome = step.name in self._setup.outcome_steps
        mutates = bool(role == "call" and step.safety and step.safety.mutates and not is_outcome)
        request = Request(step, role, caller, args, kwargs, mutates)
        self.called.add(step.name)
        if mutates:
            scenario.checks.dispatched(step.name, caller)
        self._scheduler.note("{} calls {}", node.name, request.label)
        fault = self._fault(request, is_outcome)
        reply: asyncio.Future[Any] = node.process.create_future()
        # Any request arrives within the settle window. A delayed one uses most of it.
        latency, window = scenario.latency(), getattr(step, "settle", 10.0)
        travel = min(latency, window / 2)
        if fault in ("delayed_request", "crash"):
            travel = window * scenario.timing.uniform(0.1, 0.95)
        request.is_rejected = fault == "rejected"

        if fault in ("error", "outage"):
            kind = NotApplied if mutates else ConnectionError
            _answer(reply, latency, None, kind("a simulated failure"))
        elif fault == "lost_request":
            _answer(reply, latency, None, ConnectionError("a simulated lost request"))
        elif fault in ("lost_reply", "delayed_request"):
            self._send(request, travel, None)
            _answer(reply, 2 * latency, None, ReplyLost("a simulated lost reply"))
        else:
            back = (step.timeout or 0) + 30 if fault == "slow" else latency
            self._send(request, travel, reply, back)
            if fault == "duplicate":
                self._send(request, window * scenario.timing.uniform(0, 0.95), None)
            elif fault is not None:
                scenario.strike(fault, node, caller.run_id)
        return await reply

    def _fault(self, request: Request, is_outcome: bool) -> str | None:
        key = request.caller.key
        possible: tuple[str, ...] = _COMPONENT
        if request.role == "reconcile":
            possible = _ANY_CALL
        elif request.role == "undo" or is_outcome:
            possible = _REPEATABLE
        elif request.mutates:
            is_idempotent = request.step.safety and request.step.safety.idempotent
            possible = (*_EFFECT, "duplicate") if is_idempotent else _EFFECT
        if request.role != "reconcile" and self.outages.get(key):
            self.outages[key] -= 1
            return "outage"
        fault = self._scenario.fault_at(request.label, possible, odds=2)
        if fault == "outage":
            self.outages[key] = _LONGEST_OUTAGE
        return fault

    def _send(
        self, request: Request, travel: float, reply: asyncio.Future[Any] | None, back: float = 0
    ) -> None:
        outside = self._scenario.outside
        self.under_way[request.caller.key] += 1
        outside.call_later(travel, lambda: outside.spawn(self._arrive(request, reply, back)))

    async def _arrive(self, request: Request, reply: Any, back: float) -> None:
        value = error = None
        try:
            value = await self._serve(request)
        except (NotApplied, OSError, *request.step.rejects) as refusal:
            error = refusal
            self._scheduler.note("  {} raises {}", request.label, describe(refusal))
        except (UsageError, ContractError) as mistake:
            self._scheduler.stop(mistake)
        except Exception as accident:
            self._scheduler.violated("fake", f"{request.label} raised {describe(accident)}")
        self.under_way[request.caller.key] -= 1
        if reply is not None:
            _answer(reply, back, value, error)

    # The other end

    async def _serve(self, request: Request) -> Any:
        key = request.caller.key
        if request.role == "undo":
            await self._result(request)
            applied = self.ledger.get(request.caller.effect_key or "")
            if applied is not None and not applied.undone:
                applied.undone = True
                self._scheduler.note("  {} is undone", applied.step)
            return None
        if request.role == "reconcile":
            if (request.step.name, "reconcile") in self._setup.fakes:
                return await self._result(request)
            if key not in self.ledger:
                raise NotApplied
            return self.ledger[key].result
        if key in self.ledger:
            if request.step.safety and not request.step.safety.idempotent:
                self._scheduler.violated("doubled", f"{request.label} was applied a second time")
            return self.ledger[key].result
        if request.is_rejected:
            self._rejections[key] = self._rejection(request.step)
        if key in self._rejections:
            raise self._rejections[key]
        result = await self._result(request)
        if request.mutates:
            self._record(request, result)
        else:
            self._scheduler.note("  {} returns {!r}", request.label, result)
        return result

    def _record(self, request: Request, result: Any) -> None:
        name, caller = request.step.name, request.caller
        parameters = self._setup.plan.program.steps[name].parameters
        arguments = parameters.bind(request.args, request.kwargs)
        if caller.key in self.ledger and not getattr(request.step.safety, "idempotent", False):
            self._scheduler.violated("doubled", f"{name} was applied twice at once")
        self.ledger.setdefault(
            caller.key, Applied(name, caller.run_id, caller.key, arguments, result)
        )
        self._scheduler.note("  {} is applied, and returns {!r}", name, result)

    async def _result(self, request: Request) -> Any:
        name, setup = request.step.name, self._setup
        contract = setup.plan.program.steps[name].output
        fake = setup.fakes.get((name, request.role))
        if fake is None:
            if request.role == "undo":
                return None
            return self._scenario.made_up(contract, f"give {name} a fake")
        current_step.set(dataclasses.replace(request.caller, resources=self.resources, report=None))
        result = fake(*request.args, **request.kwargs)
        result = await result if inspect.isawaitable(result) else result
        if request.role != "undo" and name not in setup.outcome_steps:
            contract.check(result)
        return result

    def _rejection(self, step: AnyStep) -> Exception:
        try:
            return self._scenario.timing.choice(step.rejects)("a simulated rejection")  # type: ignore[no-any-return]
        except Exception:  # the class wants other arguments
            return Rejected("a simulated rejection")


def _answer(reply: asyncio.Future[Any], delay: float, value: Any, error: Exception | None) -> None:
    def arrive() -> None:
        if not reply.done():
            reply.set_result(value) if error is None else reply.set_exception(error)

    reply.get_loop().call_later(delay, arrive)
