"""A live flow to a sealed Plan, with all the code that the flow reaches.

Some code is only *optional*: a class that appears in a contract alone, or a method that merely
shares its name with one that the flow calls. If optional code cannot be compiled, the build
starts again without it, and the Plan holds the class as data or marks the method absent.
"""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from perdure_compiler import checks
from perdure_compiler.diagnostics import INTO_A_STEP, CompileError, Diagnostic, Refusal, same_name
from perdure_compiler.python import classes, constants
from perdure_compiler.python.bodies import Converter
from perdure_compiler.python.names import (
    NOT_A_CONSTANT,
    UNKNOWN,
    Meaning,
    Names,
    Namespace,
    Std,
    Written,
)
from perdure_compiler.python.scopes import Project, Scope
from perdure_compiler.python.sources import Source
from perdure_compiler.python.units import Unit
from perdure_core.contracts.derive import NameClass, contracts_of, declaration_of
from perdure_core.errors import PlanError, UsageError
from perdure_core.flows import Flow
from perdure_core.ir import make
from perdure_core.ir.nodes import Node, deep_recursion
from perdure_core.ir.plan import Plan, seal_positioned
from perdure_core.ir.sites import assign_sites
from perdure_core.steps import Step
from perdure_core.uses import Use
from perdure_core.values.classes import family_of, outline_of
from perdure_core.values.codec import loaded_class
from perdure_core.values.instances import native_base


@dataclass(frozen=True)
class Compiled:
    """A Plan, with the live objects that it was made from."""

    plan: Plan
    steps: dict[str, Step[..., Any]]
    flows: dict[str, Flow[..., Any]]
    classes: list[type]
    #: What each definition is in this process.
    originals: dict[str, Any]
    warnings: list[Diagnostic]


def compile_flow(flow: Flow[..., Any]) -> Compiled:
    project = Project()
    left_out: dict[object, list[Diagnostic]] = {}
    with deep_recursion():
        while True:
            builder = Builder(project, left_out)
            builder.build(flow)
            if not builder.excused or builder.errors:
                return builder.finish(flow)
            left_out |= builder.excused


class Builder:
    def __init__(self, project: Project, left_out: dict[object, list[Diagnostic]]) -> None:
        self.project = project
        self.names = Names(project)
        self.errors: list[Diagnostic] = []
        self.excused: dict[object, list[Diagnostic]] = {}
        self._left_out = left_out
        self._units: dict[object, Unit] = {}
        self._taken: set[str] = set()
        self._needed: deque[Unit] = deque()
        self._optional: deque[Unit] = deque()
        self._definitions: dict[str, Node] = {}
        self._steps: dict[str, Step[..., Any]] = {}
        self._declarations: dict[str, Node] = {}
        self._flows: dict[str, Flow[..., Any]] = {}
        self._classes: list[type] = []
        #: Each attribute name in use, with the unit that uses it and whether it surely does.
        self._attributes: dict[str, tuple[Unit, bool]] = {}
        self._unreached: dict[str, list[Unit]] = {}

    def build(self, flow: Flow[..., Any]) -> None:
        try:
            self._flow(flow, None)
        except Refusal as refusal:
            code = inspect.unwrap(flow.function).__code__
            where = code.co_filename, code.co_firstlineno
            raise CompileError(
                [Diagnostic.on_line(refusal.code, refusal.message, refusal.help, *where)]
            ) from None
        while self._needed or self._optional:
            unit = (self._needed or self._optional).popleft()
            if not unit.done:
                unit.done = True
                try:
                    self._convert(unit)
                except Refusal as refusal:
                    self.refuse(unit, unit.node, refusal)
                except UsageError as error:
                    self.refuse(
                        unit, unit.node, Refusal("contract", str(error), "correct the declaration")
                    )
                except RecursionError:
                    self.refuse(
                        unit,
                        unit.node,
                        Refusal("too-large", "this nests too deeply", "split it up"),
                    )

    def finish(self, flow: Flow[..., Any]) -> Compiled:
        units = {unit.name: unit for unit in self._units.values()}
        for name, definition in self._definitions.items():
            unit = units[name]
            if definition["op"] == "class":
                definition["body"] = [unit.members[index] for index in sorted(unit.members)]
            for attribute in definition["absent"] if definition["op"] == "data" else ():
                if attribute in self._attributes and attribute not in classes.COMMON_ATTRIBUTES:
                    self.errors += self._left_out.get(id(unit.node), ())
        assign_sites(self._definitions)
        sources: dict[str, Source] = {name: unit.scope.source for name, unit in units.items()}
        found = self.errors + [
            sources[finding[0]].diagnostic(*finding[1:])
            for finding in checks.check(self._definitions, self._declarations)
        ]
        found = sorted(
            set(checks.unsilenced(found)), key=lambda d: (d.file, d.line, d.column, d.code)
        )
        if any(diagnostic.severity == "error" for diagnostic in found):
            raise CompileError(found)
        homes = {name: unit.home for name, unit in units.items()}
        try:
            plan = seal_positioned(flow.name, self._declarations, self._definitions, homes)
        except PlanError as error:
            entry = units[flow.name]
            problem = entry.scope.source.diagnostic(
                entry.node, "too-large", str(error), "split it up"
            )
            raise CompileError([problem]) from None
        originals = {name: unit.live for name, unit in units.items() if unit.live is not UNKNOWN}
        return Compiled(plan, self._steps, self._flows, self._classes, originals, found)

    def refuse(self, unit: Unit, node: Node, refusal: Refusal) -> None:
        code, help = refusal.code, refusal.help
        if code == "outside-call" and unit.variable:
            code, help = "not-constant", NOT_A_CONSTANT if help == INTO_A_STEP else help
        diagnostic = unit.scope.source.diagnostic(node, code, refusal.message, help, via=unit.via)
        if unit.excuse is None or unit.excuse in self._left_out:
            self.errors.append(diagnostic)
        else:
            self.excused.setdefault(unit.excuse, []).append(diagnostic)

    # Reaching things

    def reference(self, meaning: Meaning, user: Unit, optional: bool = False) -> Node:
        assert not isinstance(meaning, Namespace)
        live = meaning.live
        if isinstance(meaning, Std):
            return {"op": "std", "name": meaning.name}
        if isinstance(meaning, Written):
            is_class = meaning.node["op"] == "class" and isinstance(live, type)
            is_constant = meaning.node["op"] not in ("def", "class")
            key = live if is_class else (meaning.scope, id(meaning.node), meaning.name)
            excuse = id(meaning.node) if optional and is_class else user.excuse
            unit = self._reach(key, meaning.name, meaning.scope, meaning.node, live, user, excuse)
            unit.variable = meaning.name if is_constant else ""
        elif isinstance(live, Step):
            return {"op": "step", "name": self._step(live, user)}
        elif isinstance(live, Flow):
            unit = self._flow(live, user)
        elif isinstance(live, Use):
            unit = self._declared(live, user)
        else:
            unit = self._reach(
                live,
                live.__name__,
                user.scope,
                {"op": "data", "at": user.node["at"]},
                live,
                user,
                user.excuse,
            )
        return {"op": "ref", "name": unit.name}

    def class_namer(self, user: Unit) -> NameClass:
        def name(cls: type) -> str:
            outer_name = cls.__qualname__.rpartition(".")[0]
            if (
                outer_name
                and not outer_name.endswith("<locals>")
                and self.project.owns(cls.__module__)
            ):
                if outer := loaded_class(cls.__module__, outer_name):
                    return f"{name(outer)}.{cls.__name__}"
            meaning = self.names.of_class(cls)
            reference = self.reference(meaning, user, optional=True)
            if isinstance(meaning, Written):
                for subclass in classes.subclasses_beside(cls, meaning.scope):
                    self.reference(self.names.of_class(subclass), user, optional=True)
            return str(reference["name"])

        return name

    def check_callable(self, cls: type) -> None:
        """A class that the Plan holds as data can be called only if that runs none of its code."""
        inherited = cls.__mro__[: cls.__mro__.index(native_base(cls))]
        plain = not any("__init__" in vars(base) or "__new__" in vars(base) for base in inherited)
        family = family_of(cls)
        is_record = family == "tuple" and not getattr(cls, "_field_defaults", None)
        if not (family == "enum" or family == "exception" and plain or is_record):
            raise Refusal(
                "outside-call",
                f"{cls.__name__} is from outside the project, so a flow holds it only as data",
            )

    def use_attribute(self, name: str, user: Unit, surely: bool = True) -> None:
        """`*` stands for a name that is computed at run time."""
        surely = surely and name != "*" and name not in classes.COMMON_ATTRIBUTES
        known = self._attributes.get(name)
        if (
            known is None
            or surely
            and user.excuse is None
            and (known[0].excuse is not None or not known[1])
        ):
            self._attributes[name] = user, surely
        for reached in list(self._unreached) if name == "*" else [name]:
            for unit in self._unreached.pop(reached, ()):
                self._reach_member(unit, user, surely)

    def _reach_member(self, unit: Unit, user: Unit, surely: bool) -> None:
        unit.via = (*user.via, unit.name)
        unit.excuse = user.excuse if surely else id(unit.member)
        self._enqueue(unit)

    def _enqueue(self, unit: Unit) -> None:
        (self._needed if unit.excuse is None else self._optional).append(unit)

    def _reach(
        self,
        key: object,
        name: str,
        scope: Scope,
        node: Node,
        live: Any,
        user: Unit | None,
        excuse: object,
    ) -> Unit:
        unit = self._units.get(key)
        via = (*user.via, name) if user else (name,)
        if unit is None:
            unique, count = name, 1
            while unique in self._taken:
                count += 1
                unique = f"{name}:{count}"
            self._taken.add(unique)
            unit = self._units[key] = Unit(unique, scope, node, live, via, excuse)
            self._enqueue(unit)
        elif excuse is None and unit.excuse is not None and not unit.done:
            unit.excuse, unit.via = None, via
            self._enqueue(unit)
        return unit

    def _flow(self, flow: Flow[..., Any], user: Unit | None) -> Unit:
        if self._flows.setdefault(flow.name, flow) is not flow:
            raise same_name("flows", flow, self._flows[flow.name])
        return self._declared(flow, user)

    def _declared(self, flow: Flow[..., Any] | Use[..., Any], user: Unit | None) -> Unit:
        self.project.include(inspect.unwrap(flow.function), flow.source)
        if flow in self._units:
            return self._units[flow]
        found = self.project.locate(flow)
        if found is None:
            raise Refusal(
                "no-source", f"flow {flow.name!r} is not in its file", "restart the process"
            )
        return self._reach(flow, flow.name, *found, flow, user, user and user.excuse)

    def _step(self, step: Step[..., Any], user: Unit) -> str:
        if self._steps.setdefault(step.name, step) is not step:
            raise same_name("steps", step, self._steps[step.name])
        if step.name not in self._declarations:
            try:
                self._declarations[step.name] = declaration_of(step, self.class_namer(user))
            except UsageError as error:
                raise Refusal("contract", str(error), "correct the annotation") from None
        return step.name

    # Converting them

    def _convert(self, unit: Unit) -> None:
        converter, node = Converter(self, unit), unit.node
        if unit.owner is not None:
            return self._convert_member(converter, unit, unit.owner)
        if isinstance(unit.live, Flow) and not unit.variable:
            definition = self._convert_flow(converter, unit, unit.live)
        elif isinstance(unit.live, Use) and not unit.variable:
            definition = self._convert_stub(converter, unit, unit.live)
        elif node["op"] == "def":
            definition = converter.convert(node)
        elif unit.variable:
            constant = Written(unit.variable, unit.scope, node, unit.live)
            definition = {"op": "constant", "value": constants.value(converter, constant)}
        elif node["op"] == "data" or unit.excuse == id(node) and id(node) in self._left_out:
            self._classes.append(unit.live)
            # An enum's values would enter the Plan as data, and one may be from the environment.
            values = {f"{unit.name}.{name}" for name in getattr(unit.live, "__members__", ())}
            self.errors += [d for d in self._left_out.get(id(node), ()) if values & set(d.via)]
            definition = classes.as_data(outline_of(unit.live), self._base_referrer(unit))
        else:
            definition = classes.header(converter, node)
            self._classes += [unit.live] if isinstance(unit.live, type) else []
            self._plan_members(unit)
        self._definitions[unit.name] = definition | {"at": node["at"]}

    def _base_referrer(self, unit: Unit) -> Callable[[type], Node]:
        user = replace(unit, excuse=None)
        return lambda base: self.reference(self.names.of_class(base), user, optional=True)

    def _convert_flow(self, converter: Converter, unit: Unit, flow: Flow[..., Any]) -> Node:
        if hasattr(flow.function, "__wrapped__"):
            raise Refusal(
                "unsupported",
                "a flow cannot be wrapped by another decorator",
                "decorate a helper that the flow calls",
            )
        outcome = flow.outcome_step and self._step(flow.outcome_step, unit)
        contracts = contracts_of(flow, self.class_namer(unit))
        return {"op": "flow", **converter.function(unit.node), **contracts, "compensated": outcome}

    def _convert_stub(self, converter: Converter, unit: Unit, stub: Use[..., Any]) -> Node:
        params = converter.function(unit.node | {"body": []})["params"]
        contracts = contracts_of(stub, self.class_namer(unit))
        return make.node("use", module=stub.module, pin=stub.pin, params=params, **contracts)

    def _plan_members(self, owner: Unit) -> None:
        for index, member in enumerate(owner.node["body"]):
            names = classes.member_names(member)
            name = ".".join([owner.name, *names[:1]])
            unit = Unit(
                name,
                owner.scope,
                owner.node,
                owner.live,
                (*owner.via[:-1], name),
                owner.excuse,
                member,
                index,
                owner=owner,
            )
            if classes.is_structural(member, owner.live, self.project.owns):
                self._enqueue(unit)
                continue
            uses = [self._attributes[n] for n in (*names, "*") if n in self._attributes]
            if uses:
                self._reach_member(unit, *uses[0])
            for each in () if uses else names:
                self._unreached.setdefault(each, []).append(unit)

    def _convert_member(self, converter: Converter, unit: Unit, owner: Unit) -> None:
        member, index = owner.node["body"][unit.index], unit.index
        converter.type_params = owner.node["type_params"]
        if unit.excuse == id(member) and id(member) in self._left_out:
            owner.members[index] = classes.absent(classes.member_names(member)[0])
        else:
            owner.members[index] = classes.convert_member(converter, owner.node, member, owner.live)
