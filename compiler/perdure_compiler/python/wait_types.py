"""The type that a wait names, worked out while the flow is compiled."""

from __future__ import annotations

import operator
import typing
from typing import TYPE_CHECKING, Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.names import UNKNOWN, Std
from perdure_core.ir.literals import value_of
from perdure_core.ir.nodes import Node

if TYPE_CHECKING:
    from perdure_compiler.python.bodies import Converter


def live_type(converter: Converter, node: Node) -> Any:
    try:
        found = _evaluate(converter, node)
    except (TypeError, AttributeError):
        found = UNKNOWN
    if found is UNKNOWN:
        raise Refusal(
            "wait-type",
            "the type of a wait must be known when the flow is compiled",
            "write the type itself, or use typing.Any",
        )
    return found


def _evaluate(converter: Converter, node: Node) -> Any:
    def part(inner: Node) -> Any:
        return live_type(converter, inner)

    try:
        meaning = converter.meaning(node)
    except Refusal:  # a class that a flow cannot use can still be a contract
        meaning, visible = None, converter.unit.scope.visible()
        if node["op"] == "name":
            if node["name"] not in visible:
                raise
            return visible[node["name"]]
    if meaning is not None:
        return meaning.live
    match node["op"]:
        case "const":
            return value_of(node)
        case "attr":
            return getattr(part(node["value"]), node["name"])
        case "index":
            return part(node["value"])[part(node["index"])]
        case "tuple":
            return tuple(map(part, node["items"]))
        case "unary" if node["operator"] == "-":
            return -part(node["value"])
        case "binary" if node["operator"] == "|":
            sides = part(node["left"]), part(node["right"])
            return operator.getitem(typing.cast(Any, typing.Union), sides)
        case "call" if isinstance(converter.meaning(node["function"]), Std):
            keywords = {each["name"]: part(each["value"]) for each in node["keywords"]}
            return part(node["function"])(*map(part, node["args"]), **keywords)
    return UNKNOWN
