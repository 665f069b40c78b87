"""The value of a name that is assigned outside the flow."""

from __future__ import annotations

import enum
import logging
from typing import Any

from perdure_compiler.diagnostics import Refusal
from perdure_compiler.python.bodies import Converter
from perdure_compiler.python.names import Live, Written
from perdure_core.declared import Declared
from perdure_core.ir import make
from perdure_core.ir.bindings import target_names
from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import Node, walk


def value(converter: Converter, constant: Written) -> Node:
    node = constant.node
    if node["op"] == "type_param":
        return _type_variable(converter, node)
    if constant.is_table_of_steps:
        return _table(converter, constant.live)
    if constant.is_type_alias:
        return _alias(converter, node)
    if isinstance(constant.live, logging.Logger) and (logger := _logger(constant)):
        return logger
    names = [target["name"] for target in node.get("targets", ()) if target["op"] == "name"]
    if constant.name in names[1:]:  # `A = B = []` makes one list
        return converter.convert({"op": "name", "name": names[0], "at": node["at"]})
    return _assigned(node, constant.name, converter.convert(node["value"]))


def _logger(constant: Written) -> Node | None:
    """Only its name matters, however it was set up. Its module's name stays out of the Plan."""
    name, get_logger = constant.live.name, make.std("logging.getLogger")
    if not any(node.get("name") == "__name__" for node in walk(constant.node)):
        return make.call(get_logger, literal(name))
    return make.call(get_logger) if name == constant.scope.module_name else None


def _table(converter: Converter, live: Any) -> Node:
    builder, unit = converter.builder, converter.unit
    if isinstance(live, Declared):
        return builder.reference(Live(live), unit)
    if isinstance(live, enum.Enum):
        owner = builder.reference(builder.names.of_class(type(live)), unit)
        return {"op": "attr", "value": owner, "name": live.name}
    if isinstance(live, dict):
        entries = [
            {"op": "entry", "key": _table(converter, key), "value": _table(converter, item)}
            for key, item in live.items()
        ]
        return {"op": "dict", "entries": entries}
    if isinstance(live, list | tuple):
        return {"op": type(live).__name__, "items": [_table(converter, item) for item in live]}
    return literal(live)


def _type_variable(converter: Converter, param: Node) -> Node:
    """pydantic validates against a bound. It is left out if it could lead back to its class."""
    made = make.call(make.std("typing.TypeVar"), literal(param["name"]))
    names = [node for node in walk(*filter(None, [param["bound"]])) if node["op"] == "name"]
    try:
        meanings = [converter.meaning(name) for name in names]
    except Refusal:
        return made
    if any(isinstance(m, Written) and m.node.get("type_params") for m in meanings) or not names:
        return made
    bound = converter.convert(param["bound"])
    if bound["op"] == "tuple":
        return made | {"args": made["args"] + bound["items"]}
    return made | {"keywords": [{"op": "keyword", "name": "bound", "value": bound}]}


def _alias(converter: Converter, node: Node) -> Node:
    converter.type_params = node.get("type_params", [])
    declared = [param["name"] for param in converter.type_params]
    used = [part["name"] for part in walk(node["as_type"]) if part.get("name") in declared]
    if list(dict.fromkeys(used)) != declared:
        problem = "this alias does not use its type parameters in the order that it declares them"
        raise Refusal("unsupported", problem, "declare them in the order of their first use")
    return converter.convert(node["as_type"])


def _assigned(statement: Node, name: str, value: Node) -> Node:
    """The part of an assignment's value that one name gets."""
    for target in statement.get("targets", ()):
        if target["op"] != "name" and name in target_names(target):
            items = [item["name"] if item["op"] == "name" else None for item in target["items"]]
            if None in items:
                raise Refusal(
                    "not-constant", f"{name} comes from a nested assignment", "assign it on its own"
                )
            listed = {"op": "list", "items": [{"op": "star", "value": value}]}
            return {"op": "index", "value": listed, "index": literal(items.index(name))}
    return value
