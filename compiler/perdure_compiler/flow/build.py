"""A `.flow` file to sealed Plans: one for each flow, with all that the flow reaches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perdure_compiler import checks
from perdure_compiler.diagnostics import CompileError, Diagnostic, Refusal
from perdure_compiler.flow import spelling
from perdure_compiler.flow.contracts import Contracts, json_of
from perdure_compiler.flow.parser import parse
from perdure_compiler.flow.reach import reached_from
from perdure_compiler.flow.resolve import Resolver
from perdure_compiler.flow.standard import Borrowed, Lookup
from perdure_core.errors import PlanError, UsageError
from perdure_core.ir import make
from perdure_core.ir.literals import literal, text_of, value_of
from perdure_core.ir.nodes import FAMILIES, Node, deep_recursion, walk
from perdure_core.ir.plan import Plan, seal_positioned
from perdure_core.ir.sites import assign_sites
from perdure_core.link.names import check_module_name, check_revision
from perdure_core.uses import LATEST

_HAVE_SIGNATURES = ("flow", "use", "component", "effect")
#: `show` prints the last two for a linked Plan.
_USE_TRAITS = ["revision", "linked", "entry"]
_PLAIN_EFFECT = dict.fromkeys(("idempotent", "irreversible", "reconcile", "undo"), False)


class FlowFile:
    """Raises `CompileError`, with every problem in the file, if any is an error."""

    def __init__(self, file: str, text: str, standard: Lookup | None = None) -> None:
        self._source = parse(file, text)
        self.definitions: dict[str, Node] = {}
        self.steps: dict[str, Node] = {}
        self._kept: list[Node] = []
        self._written: dict[str, dict[str, Node]] = {"definition": {}, "step": {}, "contract": {}}
        own, steps, contracts = self._written.values()
        borrowed = Borrowed(standard, own, self.definitions)
        self._resolver = Resolver(self._source, own, steps, contracts, borrowed)
        with deep_recursion():
            for stage in (self._index, self._resolve, self._add_contracts, self._check):
                stage()
                found = set(checks.unsilenced(self._resolver.problems))
                self.warnings = sorted(found, key=lambda d: (d.line, d.column, d.code))
                if any(diagnostic.severity == "error" for diagnostic in found):
                    raise CompileError(self.warnings)

    @property
    def flows(self) -> list[str]:
        return [node["key"] for node in self._source.statements if node["op"] == "flow"]

    def outermost_flows(self) -> list[str]:
        """Those that no other flow calls, unless they call it back."""
        reach = {name: self._reached(name)[0] for name in self.flows}
        return [
            name
            for name in reach
            if not any(
                name in others and other not in reach[name] for other, others in reach.items()
            )
        ]

    def entry(self, wanted: str | None) -> str:
        """The flow of that name, or by default the one that no other calls."""
        file = self._source.file
        chosen = self.outermost_flows() if wanted is None else {wanted}.intersection(self.flows)
        if len(chosen) == 1:
            return next(iter(chosen))
        if not self.flows:
            raise UsageError(f"{file} has no flow; add `flow name() {{ ... }}`")
        problem = "several flows" if wanted is None else f"no flow {wanted!r}"
        listed = ", ".join(f"{file}:{name}" for name in self.flows)
        raise UsageError(f"{file} has {problem}; choose from {listed}")

    def _reached(self, entry: str, *kept: Node) -> tuple[set[str], set[str]]:
        return reached_from([make.node("ref", name=entry), *kept], self.definitions, self.steps)

    def plan(self, entry: str) -> Plan:
        names, steps = self._reached(entry, *self._kept)
        file = self._source.file
        homes = {name: (file, Path(file).stem, spelling.own_name(name)) for name in names}
        try:
            with deep_recursion():
                # Sealing takes the positions out, and another flow may need them.
                definitions = {name: _copied(self.definitions[name]) for name in names}
                declared = {name: _copied(self.steps[name]) for name in steps}
                return seal_positioned(entry, declared, definitions, homes)
        except PlanError as error:
            raise CompileError([self.not_loadable(entry, error)]) from None

    def not_loadable(self, entry: str, error: PlanError, line: int | None = None) -> Diagnostic:
        where = {"at": [line, 0, 200]} if line else self.definitions[entry]
        return self._source.diagnostic(where, "not-loadable", error.problem, "correct it")

    @contextlib.contextmanager
    def _about(self, node: Node) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._resolver.refuse(node, refusal)
        except RecursionError:
            problem = "this nests too deeply, or is defined by itself"
            self._resolver.refuse(node, Refusal("too-large", problem, "split it up"))

    def _index(self) -> None:
        tables = {"component": "step", "effect": "step", "contract": "contract"}
        for node in self._source.statements:
            table = self._written[tables.get(node["op"], "definition")]
            if node["op"] != "keep" and (first := table.setdefault(node["key"], node)) is not node:
                problem = f"{node['key']} is already declared on line {first['at'][0]}"
                self._resolver.refuse(node, Refusal("duplicate-name", problem, "rename one"))

    def _resolve(self) -> None:
        resolver = self._resolver
        for node in self._source.statements:
            with self._about(node):
                if node["op"] == "keep":
                    self._kept += resolver.each(node["items"])
                elif node["op"] == "contract":
                    node["type"] = resolver.type(node["value"])
                elif node["op"] == "data":
                    self.definitions[node["key"]] = self._data(node)
                elif node["op"] == "use":
                    self.definitions[node["key"]] = self._stub(node)
                elif node["op"] not in ("component", "effect"):
                    self.definitions[node["key"]] = resolver.convert(node)
                if node["op"] in _HAVE_SIGNATURES:
                    self._resolve_signature(node)

    def _resolve_signature(self, node: Node) -> None:
        resolver = self._resolver
        allowed = {
            "flow": ["compensated"],
            "use": _USE_TRAITS,
            "effect": list(spelling.EFFECT_TRAITS),
        }
        traits = node["given"] = _traits(node, [*allowed.get(node["op"], ()), "input"])
        for param in node["params"]:
            param["type"] = resolver.type(param["annotation"])
        node["output"], node["input"] = map(resolver.type, (node["result"], traits.get("input")))
        if node["op"] == "use":
            return
        if node["op"] == "flow":
            outcome = traits.get("compensated")
            if "compensated" in traits and (outcome or {}).get("name") not in self._written["step"]:
                help = "write `with compensated: name`, and declare that component"
                raise Refusal("unknown-name", "`compensated` must name a step", help)
            self.definitions[node["key"]]["compensated"] = outcome and outcome["name"]
            return
        for param in node["params"]:
            param["default"] = param["default"] and resolver.convert(param["default"])
        params = [{"name": param["name"], "kind": param["kind"]} for param in node["params"]]
        effect = _safety(node["key"], traits) if node["op"] == "effect" else None
        self.steps[node["key"]] = {"params": params, "input": {}, "output": {}, "effect": effect}

    def _stub(self, node: Node) -> Node:
        traits = _traits(node, [*_USE_TRAITS, "input"])
        module, entry = text_of(node["module"]), traits.get("entry")
        revisions = {
            name: text_of(traits[name] or literal(None))
            for name in _USE_TRAITS[:2]
            if name in traits
        }
        if revisions.get("revision") == LATEST:
            del revisions["revision"]
        try:
            check_module_name(module)
            for revision in revisions.values():
                check_revision(revision)
        except UsageError as error:
            problem, _, help = str(error).rpartition("; ")
            raise Refusal("declaration", problem, help) from None
        return make.node(
            "use",
            at=node["at"],
            module=module,
            pin=revisions.get("revision"),
            revision=revisions.get("linked"),
            params=self._resolver.each(node["params"]),
            flow=entry and self._resolver.convert(entry),
        )

    def _data(self, node: Node) -> Node:
        traits = _traits(node, ["family", "fields", "values", "absent"])
        try:
            family = json_of(traits.pop("family", None) or literal("object"))
            values = traits.pop("values", None) or make.node("list")
            lists = {
                name: json_of(traits.get(name) or make.node("list"))
                for name in ("fields", "absent")
            }
            if family not in FAMILIES or values["op"] != "list":
                raise ValueError
        except ValueError:
            help = 'write it as in: data Row(family: "dataclass", fields: ["id"])'
            raise Refusal("declaration", f"{node['key']} is not described properly", help) from None
        bases, items = map(self._resolver.each, (node["bases"], values["items"]))
        described = {"family": family, "bases": bases, "values": list(map(_signed, items)), **lists}
        return make.node("data", name=node["name"], at=node["at"], **described)

    def _add_contracts(self) -> None:
        declared = {name: node["type"] for name, node in self._written["contract"].items()}
        contracts = Contracts(self.definitions, declared)

        def derived(where: Node, derive: Any, *args: Any) -> Any:
            with self._about(where):
                try:
                    return contracts.closed(derive(*args))
                except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                    help = "check what is in its brackets"
                    raise Refusal("contract", "this type makes no sense", help) from None

        for message, written in self._resolver.messages:
            message["contract"] = derived(written or {}, contracts.of, written)
        for node in self._source.statements:
            if node["op"] == "contract":
                derived(node["type"], contracts.of, node["type"])
            if node["op"] not in _HAVE_SIGNATURES:
                continue
            is_step = node["op"] in ("component", "effect")
            built = (self.steps if is_step else self.definitions)[node["key"]]
            types = [param["type"] for param in node["params"]]
            built["output"] = derived(node["output"] or node, contracts.of, node["output"])
            if node["input"]:
                built["input"] = derived(node["input"], contracts.of, node["input"])
                if not {"properties", "required"} <= (built["input"] or {}).keys():
                    help = "give it `properties` and `required`, keyed by parameter name"
                    self._resolver.refuse(node, Refusal("contract", "this is no input", help))
            elif all(derived(each, contracts.of, each) is not None for each in types if each):
                params = (node if is_step else built)["params"]
                built["input"] = derived(node, contracts.of_parameters, params, types)

    def _check(self) -> None:
        for name, definition in self.definitions.items():
            with self._about(definition):
                _check_waits(definition)
                assign_sites({name: definition})
        with self._about({}):
            for _, node, code, message, help, severity in checks.check(
                self.definitions, self.steps
            ):
                refusal = Refusal(code, message, spelling.in_flow_words(help))
                self._resolver.refuse(node, refusal, severity)


def _check_waits(definition: Node) -> None:
    """A wait that is passed around as a value would have no contract."""
    waits = [node["op"] for node in walk(definition) if node["op"] == "message" or _is_wait(node)]
    if waits.count("std") > waits.count("message"):
        raise Refusal("wait-type", "a wait must be called directly", "wrap it in a function")


def _is_wait(node: Node) -> bool:
    return node["op"] == "std" and node["name"] in spelling.WAITS


def _traits(node: Node, allowed: list[str]) -> dict[str, Node | None]:
    found: dict[str, Node | None] = {}
    for trait in node["traits"]:
        name = trait["name"]
        if name in ("retry", "timeout", "queue"):
            help = f"set {name}= on the Python step, or use `.options({name}: ...)` at one call"
            raise Refusal("declaration", f"{name} is not part of a declaration", help)
        if name not in allowed or name in found:
            problem = f"{name} is given twice" if name in found else f"{name} is not known here"
            raise Refusal("declaration", problem, "choose from " + ", ".join(allowed))
        if name in spelling.EFFECT_TRAITS and trait["value"] is not None:
            raise Refusal("declaration", f"{name} takes no value", "name it, or leave it out")
        found[name] = trait["value"]
    return found


def _safety(name: str, traits: dict[str, Node | None]) -> Node:
    safety = {"mutates": True, "release": "auto", **_PLAIN_EFFECT}
    safety.update(spelling.EFFECT_TRAITS[trait] for trait in traits if trait != "input")
    if safety["undo"] and (safety["irreversible"] or not safety["mutates"]):
        what = "irreversible" if safety["irreversible"] else "read_only"
        raise Refusal("declaration", f"{name} is {what}, so it cannot have an undo", "drop one")
    return safety


def _signed(node: Node) -> Node:
    """The values of an outside enum are literals, even the negative ones."""
    if node["op"] == "tuple":
        return node | {"items": list(map(_signed, node["items"]))}
    is_negative = node["op"] == "unary" and node["operator"] == "-"
    if is_negative and node["value"].get("type") in ("int", "float"):
        return literal(-value_of(node["value"]))
    return node


def _copied(value: Any) -> Any:
    """Unlike `copy.deepcopy`, it gives a node that occurs twice two copies."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value
