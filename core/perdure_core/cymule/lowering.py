"""A Cymule Plan as Perdure's IR. It keeps Cymule's id, and its sites keep their ids."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from perdure_core.contracts.derive import record
from perdure_core.cymule import candidate as cymule
from perdure_core.errors import PlanError
from perdure_core.ir import make
from perdure_core.ir.json_schemas import PLAIN_JSON
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import IR_VERSION, Node
from perdure_core.ir.plan import Plan, SourceMap
from perdure_core.ir.validation import validate

T = TypeVar("T", bound=cymule.Typed)

#: Everything in Cymule takes one value. This is its name here.
INPUT = "input"
#: In place of a variable, for the result of an effect that waits for its scope to commit.
_NOT_YET = ""
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def is_cymule(document: Any) -> bool:
    return isinstance(document, dict) and ("ir_version" in document or "candidate" in document)


def seal_cymule(document: Any) -> Plan:
    """From a candidate, or from a sealed Plan: its `plan_id` and `candidate`."""
    is_sealed = isinstance(document, dict) and document.keys() == {"plan_id", "candidate"}
    plan_id, candidate = cymule.read_candidate(document["candidate"] if is_sealed else document)
    if is_sealed and document["plan_id"] != plan_id:
        raise PlanError(
            "the Plan does not match its plan_id, so it was changed after it was sealed"
        )
    ir = _Lowering(candidate).ir()
    validate(ir)
    return Plan(plan_id, ir | {"cymule": msgspec.to_builtins(candidate)}, SourceMap())


def _by_id(declared: Iterable[T], what: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for each in declared:
        if found.setdefault(each.id, each) is not each:
            raise PlanError(f"the {what} {each.id!r} is declared twice; keep one")
    return found


def _declared(table: dict[str, T], name: str, what: str, site: str) -> T:
    if name not in table:
        raise PlanError(f"{site} uses the {what} {name!r}, which the Plan does not declare")
    return table[name]


def _steps_in(region: cymule.Region) -> Iterator[cymule.Step]:
    for step in region.steps:
        yield step
        if isinstance(step, cymule.Scope):
            yield from _steps_in(step.body)


def _contract(schema: cymule.JsonSchema) -> Node:
    if schema is True or schema == {}:
        return {}
    if schema is not False and schema.get("$schema", _DIALECT) != _DIALECT:
        raise PlanError(f"a contract's $schema must be {_DIALECT}")
    return {**PLAIN_JSON, **({"not": {}} if schema is False else schema)}


def _signature(input: cymule.JsonSchema, output: cymule.JsonSchema) -> Node:
    arguments = record({INPUT: _contract(input)}, [INPUT]) | {"additionalProperties": False}
    return {"input": arguments, "output": _contract(output)}


def _flow(body: list[Node], input: cymule.JsonSchema, output: cymule.JsonSchema) -> Node:
    return make.node("flow", params=[make.param(INPUT)], body=body, **_signature(input, output))


def _safety(effect: cymule.EffectContract) -> Node:
    profile = effect.profile
    mutates = profile.mutation == "mutating"
    if mutates and profile.dispatch == "eager":
        raise PlanError(
            f"the effect {effect.id!r} mutates, so it cannot be eager; use on_scope_commit"
        )
    if not mutates and profile.dispatch == "explicit":
        raise PlanError(
            f"the effect {effect.id!r} only observes, and Perdure holds only mutating effects for "
            "release; use on_scope_commit"
        )
    return {
        "mutates": mutates,
        "idempotent": profile.keyed_idempotency,
        "irreversible": profile.irreversible,
        "release": "explicit" if profile.dispatch == "explicit" else "auto",
        "reconcile": profile.reconciliation == "queryable",
        "undo": False,
    }


def _awaited(wait: cymule.Signal | cymule.Timer | cymule.TypedInput) -> tuple[str, str]:
    if isinstance(wait, cymule.Signal):
        return "signal", wait.key
    if isinstance(wait, cymule.Timer):
        return "timer", wait.timer_id
    return "input", wait.correlation


def _value(value: Any) -> Node:
    if isinstance(value, dict):
        return make.mapping({key: _value(item) for key, item in value.items()})
    if isinstance(value, list):
        return make.node("list", items=[_value(item) for item in value])
    return literal(value)


class _Lowering:
    def __init__(self, candidate: cymule.Candidate) -> None:
        self._candidate = candidate
        self._operations = _by_id([*candidate.components, *candidate.effects], "step")
        self._components = _by_id(candidate.components, "component")
        self._effects = _by_id(candidate.effects, "effect")
        self._declared = _by_id(candidate.definitions, "definition")
        self._definitions: dict[str, Node] = {}
        self._variables = 0
        self._sites: set[str] = set()
        self._invokes: dict[str, set[str]] = defaultdict(set)
        self._kinds_of_wait: dict[str, set[str]] = defaultdict(set)

    def ir(self) -> Node:
        candidate = self._candidate
        entry = _declared(self._declared, candidate.entry, "definition", "the entry")
        self._survey()
        for definition in candidate.definitions:
            if definition is not entry:
                self._add_helper(definition)
        body, result = self._region(entry.body, {})
        body.append(make.node("return", value=result))
        self._definitions[candidate.name] = _flow(body, entry.input_schema, entry.output_schema)
        steps = {
            name: {
                "params": [{"name": INPUT, "kind": "either"}],
                **_signature(step.input_schema, step.output_schema),
                "effect": _safety(step) if isinstance(step, cymule.EffectContract) else None,
            }
            for name, step in sorted(self._operations.items())
        }
        definitions = dict(sorted(self._definitions.items()))
        return {
            "ir": IR_VERSION,
            "entry": candidate.name,
            "steps": steps,
            "definitions": definitions,
        }

    def _survey(self) -> None:
        for definition in self._candidate.definitions:
            for step in _steps_in(definition.body):
                if step.id in self._sites:
                    raise PlanError(f"the site id {step.id!r} is used twice; rename one")
                self._sites.add(step.id)
                if isinstance(step, cymule.Invoke):
                    self._invokes[definition.id].add(step.definition)
                elif isinstance(step, cymule.Wait):
                    kind, name = _awaited(step.wait)
                    self._kinds_of_wait[name].add(kind)
        try:
            graphlib.TopologicalSorter(self._invokes).prepare()
        except graphlib.CycleError as cycle:
            chain = " -> ".join(reversed(cycle.args[1]))
            raise PlanError(f"a definition cannot invoke itself: {chain}") from None

    def _helper_name(self, definition: str) -> str:
        return f"{self._candidate.name}/{definition}"

    def _add_helper(self, definition: cymule.Definition) -> None:
        """Not a flow, which would be a scope: its effects wait for the caller's scope to commit."""
        name = self._helper_name(definition.id)
        body, result = self._region(definition.body, {})
        checked = self._checked(f"input of {name}", definition.input_schema, make.name(INPUT))
        if checked["op"] == "await":
            body.insert(0, make.node("do", value=checked))
        result = self._checked(f"result of {name}", definition.output_schema, result)
        body.append(make.node("return", value=result))
        self._definitions[name] = make.node(
            "def", name="definition", params=[make.param(INPUT)], body=body, **{"async": True}
        )

    def _checked(self, name: str, schema: cymule.JsonSchema, value: Node) -> Node:
        """Passes the value through a flow that does nothing but have this contract."""
        if not _contract(schema):
            return value
        self._definitions[name] = _flow([make.node("return", value=make.name(INPUT))], schema, True)
        return make.node("await", site=name, value=make.call(make.node("ref", name=name), value))

    def _region(self, region: cymule.Region, outer: dict[str, str]) -> tuple[list[Node], Node]:
        """Its statements and its result. `outer` gives the variable of each name in sight."""
        bound, body = dict(outer), []
        for step in region.steps:
            target = None
            if isinstance(step.bind, str):
                if step.bind in bound:
                    raise PlanError(f"{step.id} binds {step.bind!r}, which is already bound")
                target = self._variable(step.bind)
            body.append(self._statement(step, target, bound))
            if target is not None:
                bound[str(step.bind)] = _NOT_YET if body[-1]["op"] == "do" else target
        return body, self._expression(region.result, bound)

    def _variable(self, name: str) -> str:
        """A Cymule name is any text. Those that are not plain words are numbered."""
        self._variables += 1
        is_plain = name.isascii() and name.isidentifier() and name.islower() and name[0] != "_"
        return name if is_plain and name != INPUT else f"_{self._variables}"

    def _statement(self, step: cymule.Step, target: str | None, bound: dict[str, str]) -> Node:
        if isinstance(step, cymule.Scope):
            body, result = self._region(step.body, bound)
            flags = {"speculative": literal(True)} if step.mode == "speculative" else {}
            manager = make.call(make.std("perdure.scope"), **flags)
            body += [make.assign(target, result)] if target else []
            return make.node("with", site=step.id, manager=manager, body=body)
        if isinstance(step, cymule.Wait):
            call = self._wait(step.wait)
        else:
            call = make.call(self._callee(step), self._expression(step.input, bound))
        if call["function"]["op"] == "attr":
            return make.node("do", value=call)
        value = make.node("await", site=step.id, value=call)
        return make.assign(target, value) if target else make.node("do", value=value)

    def _callee(self, step: cymule.Call | cymule.Invoke | cymule.Effect) -> Node:
        if isinstance(step, cymule.Invoke):
            _declared(self._declared, step.definition, "definition", step.id)
            if step.definition == self._candidate.entry:  # so this is never reached
                return make.node("ref", name=self._candidate.name)
            return make.node("ref", name=self._helper_name(step.definition))
        if isinstance(step, cymule.Call):
            _declared(self._components, step.component, "component", step.id)
            return make.node("step", name=step.component)
        effect = _declared(self._effects, step.effect, "effect", step.id)
        callee = make.node("step", name=step.effect)
        is_eager = effect.profile.dispatch == "eager"
        return callee if is_eager else make.node("attr", value=callee, name="stage")

    def _wait(self, wait: cymule.Signal | cymule.Timer | cymule.TypedInput) -> Node:
        """A Cymule timer has no duration: like the other waits, it is woken from outside."""
        kind, name = _awaited(wait)
        if len(self._kinds_of_wait[name]) > 1:
            name = f"{kind}:{name}"
        contract = _contract(wait.schema if isinstance(wait, cymule.TypedInput) else True)
        message = make.node("message", kind="signal", name=name, contract=contract)
        signal = make.std("perdure.wait.signal")
        return make.call(signal, literal(name), message, within=literal(None))

    def _expression(self, expression: cymule.Expression, bound: dict[str, str]) -> Node:
        match expression:
            case cymule.Constant(value=value):
                return _value(value)
            case cymule.Binding(name=name):
                if name not in bound:
                    raise PlanError(f"the name {name!r} is read before it is bound")
                if bound[name] == _NOT_YET:
                    raise PlanError(
                        f"the name {name!r} is read before its effect is sent; only an eager "
                        "effect has a result to read"
                    )
                return make.name(bound[name])
            case cymule.Object(fields=fields):
                return make.mapping({k: self._expression(v, bound) for k, v in fields.items()})
            case cymule.Array(items=items):
                return make.node("list", items=[self._expression(item, bound) for item in items])
        return make.name(INPUT)
