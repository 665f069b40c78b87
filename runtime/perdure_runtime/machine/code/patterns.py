"""The IR's patterns to Python's."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node
from perdure_runtime.machine.code.syntax import load


class Patterns:
    def __init__(
        self, expression: Callable[[Node], ast.expr], outside: Callable[[Node], str]
    ) -> None:
        self._expression = expression
        self._outside = outside

    def pattern(self, node: Node) -> Any:
        def each(key: str) -> list[Any]:
            return [self.pattern(inner) for inner in node[key]]

        match node["op"]:
            case "equals":
                value = node["value"]
                if value["op"] == "const" and value["type"] in ("none", "bool"):
                    return ast.MatchSingleton(value_of(value))
                return ast.MatchValue(self._dotted(value))
            case "sequence":
                return ast.MatchSequence(each("patterns"))
            case "mapping":
                return ast.MatchMapping(
                    list(map(self._dotted, node["keys"])), each("patterns"), node["name"]
                )
            case "instance":
                return ast.MatchClass(
                    self._dotted(node["type"]), each("patterns"), node["names"], each("named")
                )
            case "rest":
                return ast.MatchStar(node["name"])
            case "capture":
                return ast.MatchAs(node["pattern"] and self.pattern(node["pattern"]), node["name"])
        return ast.MatchOr(each("patterns"))

    def _dotted(self, node: Node) -> ast.expr:
        """A pattern takes a dotted name as a value, but a bare one as a capture."""
        if node["op"] in ("ref", "std", "step"):
            return ast.Attribute(load(".module"), self._outside(node), ast.Load())
        if node["op"] == "attr":
            return ast.Attribute(self._dotted(node["value"]), node["name"], ast.Load())
        return self._expression(node)
