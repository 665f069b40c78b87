"""Short ways to build nodes."""

from __future__ import annotations

from typing import Any

from perdure_core.ir.literals import literal
from perdure_core.ir.nodes import FIELDS, Node


def node(op: str, /, **given: Any) -> Node:
    """Fields that are left out are empty lists, or null."""
    empty: Node = {field: [] if kind[-1] == "*" else None for field, kind in FIELDS[op].items()}
    return {"op": op, **empty, **given}


def name(identifier: str) -> Node:
    return {"op": "name", "name": identifier}


def std(dotted: str) -> Node:
    return {"op": "std", "name": dotted}


def param(identifier: str) -> Node:
    return node("param", name=identifier, kind="either")


def call(function: Node, /, *args: Node, **keywords: Node) -> Node:
    named = [node("keyword", name=key, value=value) for key, value in keywords.items()]
    return {"op": "call", "function": function, "args": list(args), "keywords": named}


def assign(identifier: str, value: Node) -> Node:
    return node("assign", targets=[name(identifier)], value=value)


def mapping(items: dict[str, Node]) -> Node:
    entries = [node("entry", key=literal(key), value=value) for key, value in items.items()]
    return node("dict", entries=entries)
