"""A Plan as `.flow` text, which compiles to the same Plan."""

from __future__ import annotations

from collections.abc import Iterable

from perdure_compiler.flow import spelling
from perdure_compiler.flow.reach import reached_from
from perdure_compiler.flow.spelling import write_name
from perdure_compiler.printers.flow_expressions import FlowExpressions
from perdure_compiler.printers.types import step_parameters
from perdure_compiler.printers.writer import Clause, Lines, indented
from perdure_core.ir import make
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import GROUPS, Node, deep_recursion

_ORDER = ("constant", "data", "class", "contract", "step", "use", "def", "flow")
_HAVE_LINES = {*GROUPS["statement"], *GROUPS["member"], "branch", "handler", "case"}


class FlowPrinter(FlowExpressions):
    def plan(self) -> str:
        return self.declarations(self._kept())

    def declarations(self, last: Iterable[tuple[str, str]] = ()) -> str:
        definitions, steps = self.ir["definitions"], self.ir["steps"]
        parts = [(node["op"], self.definition(name)) for name, node in definitions.items()]
        parts += [("step", self.step(name)) for name in steps]
        parts += [
            ("contract", f"contract {write_name(name)} = {self.annotation(node)}")
            for name, node in self.types.undeclared.items()
        ]
        parts.sort(key=lambda part: _ORDER.index(part[0]))
        text, previous = "", ("", "\n")
        for kind, part in [*parts, *last]:
            together = kind == previous[0] and "\n" not in part + previous[1]
            text += ("" if together or not text else "\n") + part + "\n"
            previous = kind, part
        return text

    def definition(self, name: str) -> str:
        node = self.ir["definitions"][name]
        with deep_recursion(), self.within(node):
            return "\n".join(self.block([node | {"key": name}]))

    def step(self, name: str) -> str:
        step = self.ir["steps"][name]
        safety = step["effect"] or {}
        traits = [
            trait
            for trait, (key, value) in spelling.EFFECT_TRAITS.items()
            if safety.get(key) == value
        ]
        signature = self._signature(name, step_parameters(step), step, traits)
        return f"{'effect' if safety else 'component'} {signature}"

    def node(self, node: Node) -> str:
        """Any one node: an expression, a statement, a part of either, or a definition."""
        for name, definition in self.ir["definitions"].items():
            if definition is node:
                return self.definition(name)
        with deep_recursion(), self.within(node):
            if node["op"] in _HAVE_LINES or node["op"] in GROUPS["definition"]:
                return "\n".join(self.block([{"key": node.get("name") or "_", **node}]))
            return self.expression(node)

    def headline(self, node: Node) -> str:
        """A node without what is nested in it."""
        return self.node(node).partition("\n")[0].removesuffix(" {}").removesuffix(" {")

    def contract(self, contract: Node) -> str:
        return self.annotation(self.types.of_contract(contract))

    def _kept(self) -> list[tuple[str, str]]:
        definitions, steps = self.ir["definitions"], self.ir["steps"]
        names, used = reached_from([make.node("ref", name=self.ir["entry"])], definitions, steps)
        kept = [make.node("ref", name=name) for name in definitions if name not in names]
        kept += [make.node("step", name=name) for name in steps if name not in used]
        return [("keep", f"keep {self.listed(kept)}")] if kept else []

    # Declarations

    def _signature(
        self, name: str, params: list[Node], holder: Node, traits: list[str], origin: str = ""
    ) -> str:
        types = self.types.of_parameters(params, holder["input"])
        if types is None:
            whole = self.annotation({"op": "schema", "value": holder["input"]})
            traits = [*traits, f"input: {whole}"]
        typed = [
            param | {"type": self._stated(types[index]) if types else ""}
            for index, param in enumerate(params)
        ]
        result = self._stated(self.types.of_contract(holder["output"]))
        return (
            f"{write_name(name)}({self.parameters(typed)})"
            + f" -> {result}" * bool(result)
            + origin
            + f" with {', '.join(traits)}" * bool(traits)
        )

    def _stated(self, type: Node) -> str:
        return "" if type == make.std("typing.Any") else self.annotation(type)

    def _flow(self, node: Node) -> Lines:
        outcome = node["compensated"]
        traits = [f"compensated: {write_name(outcome)}"] if outcome else []
        signature = self._signature(node["key"], node["params"], node, traits)
        return self.compound((f"flow {signature}", self.block(node["body"])))

    def _use(self, node: Node) -> str:
        given = {
            "revision": node["pin"] and literal(node["pin"]),
            "linked": node["revision"] and literal(node["revision"]),
            "entry": node["flow"],
        }
        traits = [f"{name}: {self.expression(value)}" for name, value in given.items() if value]
        origin = f" from {self.expression(literal(node['module']))}"
        return f"use {self._signature(node['key'], node['params'], node, traits, origin)}"

    def _constant(self, node: Node) -> str:
        return f"const {write_name(node['key'])} = {self.expression(node['value'])}"

    def declared_as(self, node: Node) -> str:
        key: str = node.get("key") or node["name"]
        own = f" as {write_name(node['name'])}" if node["name"] != spelling.own_name(key) else ""
        return write_name(key) + own

    def _class(self, node: Node) -> Lines:
        is_plain = "key" in node and not node["decorators"] and not node["keywords"]
        for word, base in spelling.CLASS_WORDS.items() if is_plain else ():
            if node["bases"] == [make.std(base)]:
                return self.compound((f"{word} {self.declared_as(node)}", self.block(node["body"])))
        return super()._class(node)

    def _data(self, node: Node) -> str:
        lists = {name: list(map(literal, node[name])) for name in ("fields", "absent")}
        lists["values"] = node["values"]
        traits = {name: make.node("list", items=items) for name, items in lists.items() if items}
        call = make.call({}, *node["bases"], family=literal(node["family"]), **traits)
        return f"data {self.declared_as(node)}{self.arguments(call)}"

    # Statements

    def compound(self, *clauses: Clause) -> Lines:
        if len(clauses) == 1 and not clauses[0][1]:
            return [clauses[0][0] + " {}"]
        lines: Lines = []
        for header, body in clauses:
            lines += [f"{'} ' * bool(lines)}{header} {{", *indented(body)]
        return [*lines, "}"]

    def header(self, node: Node) -> str:
        match node:
            case {"op": "with", "site": str(), "target": None, "manager": manager}:
                traits = [each["name"] for each in manager.get("keywords", ())]
                flags = {name: literal(True) for name in traits if name in spelling.SCOPE_TRAITS}
                if manager == make.call(make.std("perdure.scope"), **flags):
                    return " ".join(["scope", *traits])
        return super().header(node)

    def _declare(self, node: Node) -> str:
        return f"{node['op']} {write_name(node['name'])}"

    _absent = _declare
