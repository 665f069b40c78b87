"""Digests of whatever decides whether an effect happens, and with which arguments.

An effect can cross a site while both calls of it stay where they are: it is enough to move an item
from one loop's list to another's, or to change a limit that both guards read.
"""

from __future__ import annotations

from perdure_core.ir.nodes import CHILD_FIELDS, Node, children, walk
from perdure_core.ir.reading import listed, spelled
from perdure_runtime.evolution.migration.outline import Outline, own_nodes

#: The fields that decide whether, or how often, the other fields of their node run.
_DECIDERS = {
    "while": ("test",),
    "choose": ("test",),
    "for": ("source",),
    "handler": ("type",),
    "comprehension": ("clauses",),
}
_JUMPS = ("return", "raise", "break", "continue")


def deciders(node: Node) -> list[Node]:
    match node["op"]:
        case "if":
            return [branch["test"] for branch in node["branches"]]
        case "match":
            fields = [name for name in CHILD_FIELDS["case"] if name != "body"]
            cases = (part for case in node["cases"] for n in fields for part in listed(case[n]))
            return [node["subject"], *cases]
        case "logic":
            return list(node["values"][:-1])
    return [part for name in _DECIDERS.get(node["op"], ()) for part in listed(node[name])]


def _written(node: Node) -> list[Node]:
    """What a node assigns to, or calls a method of."""
    if node["op"] == "call":
        return [node["function"]["value"]] if node["function"]["op"] == "attr" else []
    return [node] if node["op"] == "bind" else node.get("targets") or listed(node.get("target"))


def _variables(*roots: Node) -> list[str]:
    return [node["name"] for node in walk(*roots) if node["op"] in ("name", "bind")]


class Causes:
    """For one stretch of a function: a whole body, or all that is on one side of a site."""

    def __init__(self, outline: Outline, roots: list[Node]) -> None:
        self._outline = outline
        self._variables: dict[str, int] = {}
        for root in roots * 2:  # a loop carries a value back to its start
            self._follow(root, 0)

    def of(self, *roots: Node) -> int:
        """Their text, the constants and helpers that they name, and how their variables are set."""
        named = [self._outline.digest(n["name"]) for n in walk(*roots) if n["op"] == "ref"]
        return hash((spelled(*roots), *named, *map(self._variables.get, _variables(*roots))))

    def of_jumps(self, *roots: Node) -> int:
        """What decides whether this code is left early."""
        tests = [
            test
            for node in own_nodes(*roots)
            if (found := deciders(node)) and any(each["op"] in _JUMPS for each in own_nodes(node))
            for test in found
        ]
        return self.of(*tests)

    def _follow(self, node: Node, guard: int) -> None:
        if found := deciders(node):
            guard = hash((guard, self.of(*found)))
        if names := _variables(*_written(node)):
            source = node["target"] if node["op"] in ("for", "with") else node
            self._variables |= dict.fromkeys(names, hash((guard, self.of(source))))
        for child in children(node):
            self._follow(child, guard)
