"""The Plans that a process has opened, joined to whatever user code it has at hand."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from perdure_core.contracts.derive import declaration_of
from perdure_core.contracts.fit import misfit
from perdure_core.errors import ContractError, UsageError
from perdure_core.flows import Flow
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan
from perdure_core.link.linker import needs_linking
from perdure_core.link.names import class_path, qualified
from perdure_core.policies import Retry
from perdure_core.steps import Step
from perdure_core.values.codec import HostCodec
from perdure_runtime.builds import build_of, code_of
from perdure_runtime.machine.frames import Halt
from perdure_runtime.machine.library.flows import FlowRef
from perdure_runtime.machine.program import load_program
from perdure_runtime.store import plans
from perdure_runtime.store.store import Store

AnyStep = Step[..., Any]
_OPEN_PLANS = 256


class Catalog:
    def __init__(self) -> None:
        self.steps: dict[str, AnyStep] = {}
        self.outcome_retries: dict[str, Retry] = {}
        self.classes: dict[type, None] = {}
        #: Rises when code is added, which can change what is served.
        self.revision = 0
        self._bystanders: set[str] = set()
        self._declarations: dict[AnyStep, Node] = {}
        self._by_key: dict[int, OpenPlan] = {}

    def add(
        self, steps: Iterable[AnyStep], classes: Iterable[type] = (), asked_for: bool = True
    ) -> None:
        """Steps that were not asked for only fill gaps, for Runs on older Plans."""
        for step in steps:
            known = self.steps.get(step.name)
            if known is None or asked_for and step.name in self._bystanders:
                self.steps[step.name] = step
                (self._bystanders.discard if asked_for else self._bystanders.add)(step.name)
            elif known is not step and asked_for:
                homes = " and ".join(
                    f"{each.__module__}.{each.function.__qualname__}" for each in (known, step)
                )
                raise UsageError(
                    f"two steps are named {step.name!r}: {homes}; give one of them name=..."
                )
        self.classes |= dict.fromkeys(classes)
        self.revision += 1

    def add_outcomes(self, flows: Iterable[Flow[..., Any]]) -> None:
        for flow in flows:
            if flow.outcome_step is not None:
                self.outcome_retries[flow.outcome_step.name] = flow.outcome_retry

    def declaration(self, step: AnyStep) -> Node:
        def note(cls: type) -> str:
            self.classes.setdefault(cls)
            return cls.__name__

        if step not in self._declarations:
            self._declarations[step] = declaration_of(step, note)
        return self._declarations[step]

    def build(self) -> str:
        """A digest of the steps' source."""
        return build_of(code_of(self.steps.values()))

    def remember(self, key: int, opened: OpenPlan) -> None:
        if len(self._by_key) >= _OPEN_PLANS:
            del self._by_key[next(iter(self._by_key))]
        self._by_key[key] = opened

    def open(self, store: Store, key: int) -> OpenPlan:
        if key not in self._by_key:
            self.remember(key, OpenPlan(store.read_now(lambda db: plans.load(db, key)), self))
        return self._by_key[key]


def unfit_to_serve(sealed: Node, offered: Node) -> str | None:
    """Why a step, as it is now declared, cannot serve a Plan that declares it so."""
    was, now = (bool(each["effect"] and each["effect"]["mutates"]) for each in (sealed, offered))
    if was != now:
        return "it has changed between a mutating effect and a step that is safe to repeat"
    if problem := misfit(sealed["input"], offered["input"]):
        return f"its arguments no longer fit: {problem}"
    # A result without an annotation promises nothing, and is checked each time it comes.
    if offered["output"] and (problem := misfit(offered["output"], sealed["output"])):
        return f"its result no longer fits: {problem}"
    return None


class OpenPlan:
    def __init__(self, plan: Plan, catalog: Catalog, classes: Iterable[type] = ()) -> None:
        self.plan = plan
        self.program = load_program(plan)
        self.needs_linking = needs_linking(plan)
        self._catalog = catalog
        self._own_classes = list(classes)
        self._revision = catalog.revision
        self._bindings: dict[str, AnyStep | str] = {}

    @functools.cached_property
    def codec(self) -> HostCodec:
        if not self._own_classes or self.program.has_modules:
            for name in self.program.steps:
                self.binding(name)  # which brings the step's classes to hand
        return HostCodec(
            self.plan, [*self._own_classes, *self._catalog.classes], self.program.codec
        )

    def with_plan(self, plan: Plan) -> OpenPlan:
        """Another Plan of the same source, so with the same classes at hand."""
        return OpenPlan(plan, self._catalog, self._own_classes)

    def flow(self, name: str) -> FlowRef:
        return self.program.definitions[name]  # type: ignore[no-any-return]

    def binding(self, name: str) -> AnyStep | str:
        """The step that serves this name, or why none does."""
        if self._revision != self._catalog.revision:
            self._revision, self._bindings = self._catalog.revision, {}
            vars(self).pop("codec", None)
        if name not in self._bindings:
            step = self._catalog.steps.get(name)
            problem = "no worker has it" if step is None else self._mismatch(step)
            self._bindings[name] = problem or step or ""
        return self._bindings[name]

    def _mismatch(self, step: AnyStep) -> str | None:
        try:
            offered = self._catalog.declaration(step)
        except UsageError as error:
            return str(error)
        return unfit_to_serve(self.program.steps[step.name].declaration, offered)

    def read(self, contract: Any, data: Any) -> Any:
        """JSON, or values that already fit, as the contract's types."""
        with self.program.outside_a_run():
            try:
                return contract.read(data, functools.partial(self._class_named, contract.namespace))
            except Halt as halt:
                raise ContractError(contract.boundary, "", halt.reason) from None

    def _class_named(self, namespace: str, name: str) -> Any:
        own = qualified(namespace, name)
        is_std = class_path(own)[0] not in self.program.definitions
        return self.codec.std(name) if is_std else self.codec.plan_class(own)

    def message(self, kind: str, name: str, value: Any) -> bytes:
        """Check a message against the waits that could take it."""
        if not isinstance(name, str) or not name.isprintable():
            raise UsageError(f"the name of a {kind} must be printable text, not {name!r}")
        waits = [each for each in self.program.messages if each[0] == kind]
        contracts = [c for _, wanted, c in waits if wanted == name] or [
            c for _, wanted, c in waits if wanted is None
        ]
        if not contracts:
            known = ", ".join(
                sorted(
                    {f"{each} {wanted!r}" for each, wanted, _ in self.program.messages if wanted}
                )
            )
            raise UsageError(
                f"flow {self.plan.entry} never waits for a {kind} {name!r}; it waits for"
                f" {known or 'no message'}"
            )
        errors = []
        for contract in contracts:
            try:
                return self.codec.encode(self.read(contract, value))
            except ContractError as error:
                errors.append(error)
        raise errors[0]
