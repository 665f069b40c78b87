"""What all the scenarios of one simulation share: the Plan, and stand-ins for its steps."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from perdure.compiling import compiled
from perdure.testing.script import Function, Role, Which, functions_of, identify
from perdure.testing.simulator.faults import KINDS
from perdure.testing.simulator.records import Outcome
from perdure.testing.simulator.values import Values
from perdure_core.context import context
from perdure_core.errors import LinkError, UsageError, describe
from perdure_core.flows import Flow
from perdure_core.ir.plan import Plan
from perdure_core.link.linker import needs_linking
from perdure_core.steps import Step
from perdure_runtime.catalog import AnyStep, Catalog, OpenPlan

if TYPE_CHECKING:
    from perdure.testing.simulator.cluster import Node


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a `Simulation` takes besides its flow. Anything left out is made up."""

    #: Keyed by parameter, or a function that returns such a dict for each Run.
    input: Mapping[str, Any] | Callable[[], Mapping[str, Any]] = field(default_factory=dict)
    #: A function to call in place of a step, a reconcile or an undo.
    fakes: Mapping[Which, Function] = field(default_factory=dict)
    #: The value of each signal or request, or a function that returns one.
    messages: Mapping[str, Any] = field(default_factory=dict)
    #: Each fails by raising `AssertionError` or returning False.
    invariants: Collection[Callable[[Outcome], Any]] = ()
    #: Called for each seed. Fakes get the result as `context().resources`.
    resources: Callable[[], Any] | None = None
    #: Effects that may stay applied when a Run does not complete.
    may_stay: Collection[Which] = ()
    #: The kinds of fault to leave out.
    without: Collection[str] = ()
    #: The steps of a Plan that comes without its source, or the file that has them.
    steps: Iterable[AnyStep] | str = ()
    workers: int = 2
    #: How many Runs each seed starts at once.
    together: int = 1
    #: A Run is cancelled once it and its children have made this many commits.
    max_commits: int = 500

    def __post_init__(self) -> None:
        for name, most in (("workers", 100), ("together", 100), ("max_commits", 10**6)):
            if type(getattr(self, name)) is not int or not 1 <= getattr(self, name) <= most:
                raise UsageError(f"{name} must be a whole number from 1 to {most:,}")
        for name in ("fakes", "messages"):
            if not isinstance(getattr(self, name), Mapping):
                raise UsageError(f"{name}= takes a dict")
        for name in ("invariants", "may_stay", "without"):
            listed = getattr(self, name)
            if isinstance(listed, str) or not isinstance(listed, Collection):
                raise UsageError(f"{name}= takes a list")
        if any(map(inspect.iscoroutinefunction, self.invariants)):
            raise UsageError("an invariant must be a plain function, not an `async def`")
        if unknown := sorted(set(self.without) - KINDS.keys()):
            raise UsageError(f"{unknown[0]!r} is no kind of fault; choose from {', '.join(KINDS)}")


class Setup:
    def __init__(self, source: Flow[..., Any] | Plan, options: Options) -> None:
        self.options = options
        self.invariants = list(options.invariants)
        self.kinds = KINDS.keys() - set(options.without)
        self.catalog = Catalog()
        self.steps = {step.name: step for step in options.steps if isinstance(step, Step)}
        self.plan = self._open(source)
        self.flow = self.plan.flow(self.plan.plan.entry)
        self.values = Values(self.plan)
        self.fakes = {self._faked(which, fake): fake for which, fake in options.fakes.items()}
        self.may_stay = {identify(self.steps, which)[0] for which in options.may_stay}
        #: An outcome step insists like an undo, so it is safe to repeat whatever its kind.
        outcomes = {each.get("compensated") for each in self.plan.plan.ir["definitions"].values()}
        self.outcome_steps = outcomes - {None}
        for name in options.messages:
            self.contracts_of(None, name)

    def _open(self, source: Flow[..., Any] | Plan) -> OpenPlan:
        classes: Iterable[type] = ()
        if isinstance(source, Plan):
            plan = source
        else:
            found = compiled(source)
            plan, classes = found.plan, found.classes
            self.steps |= found.steps
            self.catalog.add_outcomes(found.flows.values())
        if needs_linking(plan):
            raise LinkError(
                f"{plan.entry} uses modules, and a simulation has no store to find them in; link it"
                " with `perdure compile TARGET -o plan.json`, and simulate that with --app"
            )
        if missing := sorted(plan.ir["steps"].keys() - self.steps.keys()):
            raise UsageError(
                f"the Plan does not hold the retry policies of {', '.join(missing)}; name the file"
                " that declares its steps, with --app or steps="
            )
        self.catalog.add([_stand_in(self.steps[name]) for name in plan.ir["steps"]], classes)
        opened = OpenPlan(plan, self.catalog, classes)
        for name in plan.ir["steps"]:
            if isinstance(problem := opened.binding(name), str):
                raise UsageError(f"step {name} cannot serve this Plan: {problem}")
        return opened

    def _faked(self, which: Which, fake: Function) -> tuple[str, Role]:
        name, role = identify(self.steps, which)
        if not callable(fake):
            raise UsageError(f"the fake of {name} must be a function, such as lambda *args: value")
        for step in self.steps.values():
            real = functions_of(step)
            if step.safety and step.safety.mutates:
                if getattr(fake, "function", fake) in (real["call"], real.get("undo")):
                    raise UsageError(f"a simulation never calls the real {step.name}; write a fake")
        return name, role

    def contracts_of(self, kind: str | None, name: str) -> list[Any]:
        waits = [each for each in self.plan.program.messages if kind in (None, each[0])]
        found = [c for _, n, c in waits if n == name] or [c for _, n, c in waits if n is None]
        if not found:
            raise UsageError(f"flow {self.flow.name} never waits for a message {name!r}")
        return found


def drawn(given: Any, what: str) -> Any:
    """An option's value, or what it returns if it is a function."""
    try:
        return given() if callable(given) else given
    except Exception as error:
        raise UsageError(f"the function for {what} raised {describe(error)}") from error


def _stand_in(step: AnyStep) -> AnyStep:
    """The step's name, contracts and policies, with its code swapped for calls to the world."""

    def calling(role: Role) -> Function:
        @functools.wraps(step.function)  # for its annotations
        async def call(*args: Any, **kwargs: Any) -> Any:
            node: Node = context().resources
            return await node.world.call(node, step, role, args, kwargs)

        return call

    stand_in: Any = copy.copy(step)
    attributes = {"call": "function", "reconcile": "reconciler", "undo": "undoer"}
    for role in functions_of(step):
        setattr(stand_in, attributes[role], calling(role))
    return stand_in  # type: ignore[no-any-return]
