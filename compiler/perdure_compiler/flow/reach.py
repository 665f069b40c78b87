"""What belongs in a Plan: all that its flow names, in code or in a contract."""

from __future__ import annotations

from collections.abc import Iterator

from perdure_compiler.flow.contracts import parts_of
from perdure_core.ir.allowlist import native
from perdure_core.ir.nodes import Node, walk


def contracts_in(node: Node) -> list[Node]:
    """Of a flow, a wait's message, or a step's declaration."""
    return [node[key] for key in ("input", "output", "contract") if key in node]


def reached_from(
    roots: list[Node], definitions: dict[str, Node], steps: dict[str, Node]
) -> tuple[set[str], set[str]]:
    """The names of the definitions, and of the steps."""
    reached: dict[str, set[str]] = {"ref": set(), "step": set()}
    waiting = [use for node in walk(*roots) for use in _uses(node)]
    while waiting:
        kind, name = waiting.pop()
        table = definitions if kind == "ref" else steps
        if name in table and name not in reached[kind]:
            reached[kind].add(name)
            nodes = walk(table[name]) if kind == "ref" else [table[name]]
            waiting += [use for node in nodes for use in _uses(node)]
    return reached["ref"], reached["step"]


def _uses(node: Node) -> Iterator[tuple[str, str]]:
    if node.get("op") in ("ref", "step"):
        yield node["op"], node["name"]
    if node.get("compensated"):
        yield "step", node["compensated"]
    for part in parts_of(contracts_in(node)):
        if isinstance(name := part.get("x-class"), str):
            yield from (("ref", name), ("ref", name.partition(".")[0]))


def is_exception(definition: Node, definitions: dict[str, Node]) -> bool:
    bases, seen = list(definition.get("bases", ())), set()
    while bases:
        base = bases.pop()
        if base["op"] == "std":
            found = native(base["name"])
            if isinstance(found, type) and issubclass(found, BaseException):
                return True
        elif base["op"] == "ref" and base["name"] not in seen:
            seen.add(base["name"])
            bases += definitions[base["name"]].get("bases", ())
    return False
