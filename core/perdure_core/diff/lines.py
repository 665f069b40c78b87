"""A definition as a flat list of lines: simple statements, and the headers of compound ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from perdure_core.ir.nodes import CHILD_FIELDS, FIELDS, Node
from perdure_core.ir.reading import without_stage

_BLOCKS = ("statement*", "member*", "branch*", "handler*", "case*")
#: Site ids follow from the code, and contracts and modules are compared on their own.
_IGNORED = ("site", "contract", "input", "output", "pin", "revision")
_SCALARS = {
    op: tuple(name for name in fields if name not in (*CHILD_FIELDS[op], *_IGNORED))
    for op, fields in FIELDS.items()
}
_INLINE = {
    op: tuple(name for name in names if FIELDS[op][name] not in _BLOCKS)
    for op, names in CHILD_FIELDS.items()
}
#: The nodes whose `name` is a variable.
NAMING = frozenset("name bind declare nonlocal handler capture rest mapping def param".split())


@dataclass(eq=False, slots=True)
class Line:
    #: The node's operation, or `if`, `elif`, `else` or `finally`.
    kind: str
    node: Node
    index: int
    depth: int
    #: The header that decides whether this line runs. For an `elif`, the branch before it.
    guard: Line | None
    #: The header that it is indented under.
    parent: Line | None
    #: The nodes written on this line, parents first.
    nodes: list[Node] = field(default_factory=list)
    #: Equal for lines that are written alike.
    key: tuple[Any, ...] = ()
    #: Equal for lines that await the same thing, wherever they put the result.
    action: tuple[Any, ...] = ()

    def named(self, op: str) -> list[str]:
        return [node["name"] for node in self.nodes if node["op"] == op]

    def headers(self) -> Iterator[Line]:
        """Those that it is indented under, from the innermost."""
        header = self.parent
        while header is not None:
            yield header
            header = header.parent

    @property
    def variables(self) -> list[str]:
        return [node["name"] for node in self.nodes if node["op"] in NAMING and node["name"]]

    @property
    def sites(self) -> list[Node]:
        return [node for node in self.nodes if node.get("site")]


def callee_of(call: Node) -> Node:
    """What a call calls, seen through `.options(...)` and `.stage`."""
    return without_stage(call["function"])


def last_name(node: Node) -> str:
    """That of an attribute or of a name from the standard library, and else nothing."""
    return str(node["name"]).rpartition(".")[2] if node["op"] in ("attr", "std") else ""


@dataclass(frozen=True)
class Names:
    """What lines are compared under: the other Plan's names, and the steps' declarations."""

    variables: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    steps: dict[str, Node] = field(default_factory=dict)


def _by_position(call: Node, steps: dict[str, Node]) -> Node:
    """`charge(order, amount=1)` as `charge(order, 1)`."""
    callee, args, keywords = callee_of(call), list(call["args"]), list(call["keywords"])
    if callee["op"] != "step" or any(arg["op"] == "star" for arg in args):
        return call
    for param in steps.get(callee["name"], {}).get("params", [])[len(args) :]:
        if not keywords or (param["kind"], param["name"]) != ("either", keywords[0]["name"]):
            break
        args.append(keywords.pop(0)["value"])
    return call | {"args": args, "keywords": keywords}


def _spell(root: Node, names: Names) -> tuple[list[Node], tuple[Any, ...]]:
    """The nodes of an expression or a header, and its key."""
    nodes: list[Node] = []
    key: list[Any] = []
    stack = [root]
    while stack:
        node = stack.pop()
        nodes.append(node)
        op = node["op"]
        key.append(op)
        if op == "call" and node["keywords"]:
            node = _by_position(node, names.steps)
        for name in _SCALARS[op]:
            value = node[name]
            if op == "ref":
                value = names.definitions.get(value, value)
            elif name == "name" and op in NAMING:
                value = names.variables.get(value, value)
            key.append(tuple(value) if type(value) is list else value)
        for name in reversed(_INLINE[op]):
            child = node[name]
            if type(child) is list:
                key.append(len(child))
                stack += reversed(child)
            else:
                key.append(child is None)  # or `[1:]` and `[:1]` would be spelled alike
                if child is not None:
                    stack.append(child)
    return nodes, (root.get("site") is None, *key)


def lines_of(definition: Node | None, names: Names) -> list[Line]:
    lines: list[Line] = []

    def add(kind: str, node: Node, parent: Line | None, guard: Line | None) -> Line:
        line = Line(kind, node, len(lines), parent.depth + 1 if parent else 0, guard, parent)
        if kind in ("else", "finally"):
            line.action = line.key = (kind,)
        elif (
            kind in ("do", "assign", "return") and node["value"] and node["value"]["op"] == "await"
        ):
            line.nodes, line.action = _spell(node["value"], names)
            targets = [_spell(target, names) for target in node.get("targets", ())]
            line.nodes[:0] = [each for nodes, _ in targets for each in nodes]
            line.key = (kind, *(key for _, key in targets), line.action)
        else:
            line.nodes, line.key = _spell(node, names)
            if kind == "def" and parent is None:  # a helper goes by its key in the Plan
                line.key = _spell(node | {"name": ""}, names)[1]
            line.action = line.key
        lines.append(line)
        return line

    def block(statements: Iterable[Node], header: Line | None) -> None:
        guard = header
        for node in statements:
            clauses: list[tuple[str, Node, list[Node]]]
            if node["op"] == "if":
                clauses = [
                    ("elif" if index else "if", branch, branch["body"])
                    for index, branch in enumerate(node["branches"])
                ]
            else:
                clauses = [(node["op"], node, node.get("body") or node.get("cases", []))]
            clauses += [("handler", each, each["body"]) for each in node.get("handlers", ())]
            for kind, name in (("else", "otherwise"), ("finally", "finally")):
                clauses += [(kind, node, node[name])] if node.get(name) else []
            if node["op"] != "case":
                guard = header
            for kind, clause, body in clauses:
                guard = add(kind, clause, header, guard)
                block(body, guard)

    block([definition] if definition else [], None)
    return lines
