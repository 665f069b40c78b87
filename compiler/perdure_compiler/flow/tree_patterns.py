"""A `case` is written like the value that it matches, so it is parsed as one and converted."""

from __future__ import annotations

from perdure_compiler.flow.mistakes import Mistake
from perdure_compiler.flow.tree_expressions import placed
from perdure_core.ir.nodes import Node

_HELP = "a case takes a literal, a dotted name, a list, a map or Type(...); test the rest with `if`"


def _captured(node: Node) -> str | None:
    if node["op"] != "name":
        raise Mistake(node, "expected a name here", _HELP)
    return None if node["name"] == "_" else str(node["name"])


def _each(nodes: list[Node]) -> list[Node]:
    return [as_pattern(node) for node in nodes]


def as_pattern(node: Node) -> Node:
    match node:
        case {"op": "name"}:
            return placed("capture", node, name=_captured(node))
        case {"op": "bind", "name": name, "value": inner}:
            return placed("capture", node, name=name, pattern=as_pattern(inner))
        case {"op": "star", "value": name}:
            return placed("rest", node, name=_captured(name))
        case {"op": "list" | "tuple", "items": items}:
            return placed("sequence", node, patterns=_each(items))
        case {"op": "binary", "operator": "|", "left": left, "right": right}:
            first = as_pattern(left)
            is_chain = first["op"] == "alternatives" and not left.get("grouped")
            earlier = first["patterns"] if is_chain else [first]
            return placed("alternatives", node, patterns=[*earlier, as_pattern(right)])
        case {"op": "dict", "entries": entries}:
            rest = entries.pop()["value"] if entries and entries[-1]["key"] is None else None
            if all(entry["key"] for entry in entries):
                keys, values = ([entry[side] for entry in entries] for side in ("key", "value"))
                name = rest and _captured(rest)
                return placed("mapping", node, keys=keys, patterns=_each(values), name=name)
        case {"op": "call", "function": kind, "args": args, "keywords": keywords}:
            names, values = ([each[side] for each in keywords] for side in ("name", "value"))
            if all(names):
                parts = {"patterns": _each(args), "names": names, "named": _each(values)}
                return placed("instance", node, type=kind, **parts)
        case {"op": "const" | "attr" | "home" | "unary"} | {"op": "binary", "operator": "+" | "-"}:
            return placed("equals", node, value=node)
    raise Mistake(node, "expected a pattern here", _HELP)
